"""Calls the exporters of PaddleOCR, PaddleDetection and PaddleClas, as their own tools do.

Each runs in an exporter process of its own, since each changes global state.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import paddle

from ..patching import Patch
from .paddle_core import tensors_for


def as_dict(value: Any, kind: Callable[..., Any] = dict) -> Any:
    """A deep copy of nested settings, with `kind` for each dictionary."""
    if isinstance(value, Mapping):
        return kind({key: as_dict(item, kind) for key, item in value.items()})
    return [as_dict(item, kind) for item in value] if isinstance(value, list) else value


def metrics_of(detection_trainer: Any) -> list[Any]:
    return detection_trainer._metrics


def _fill(network: Any, weights: Path) -> None:
    """The suites' own loaders pass over weights that do not fit, and export random ones."""
    saved = paddle.load(str(weights))
    wanted = tensors_for(network, saved)
    for key, value in wanted.items():
        if key not in saved or saved[key].shape != value.shape:
            raise ValueError(f"the network of its settings has a weight {key!r} that is not saved")
    network.set_state_dict({key: saved[key].astype(value.dtype) for key, value in wanted.items()})


def paddleocr(config: dict[str, Any], weights: Path, folder: Path) -> None:
    exporter = import_module("ppocr.utils.export_model")
    config["Global"]["export_with_pir"] = paddle.framework.use_pir_api()
    for network in config["Architecture"].get("Models", {}).values():
        network.pop("pretrained", None)  # only the training process can read a model's URI
    with Patch(exporter, "load_model", lambda _, __, network, **___: _fill(network, weights)):
        exporter.export(config, None, str(folder))


def paddledet(given: tuple[dict[str, Any], list[str]], weights: Path, folder: Path) -> None:
    config, modules = given
    engine, workspace = import_module("ppdet.engine"), import_module("ppdet.core.workspace")
    for name in modules:
        import_module(name)
    if slim := config.get("slim_type"):
        raise ValueError(f"the network was changed for {slim}; use tools/export_model.py")
    config |= {"use_gpu": False, "amp": False, "use_vdl": False, "uniform_output_enabled": False}
    config["save_dir"] = str(folder)
    whole = {"post_process": True, "nms": True, "benchmark": False}
    config["export"] = {**config.get("export", {}), **whole}
    trainer = engine.Trainer(workspace.merge_config(config), mode="test")
    _fill(trainer.model, weights)
    trainer.export(str(folder))


def _without_pretrained(value: Any) -> None:
    """Or building the network would download them."""
    if isinstance(value, dict):
        value.update({key: None for key in ("pretrained", "pretrained_list") if value.get(key)})
        value.update({"pretrained": False} if "pretrained" in value else {})
    for item in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        _without_pretrained(item)


def paddleclas(config: dict[str, Any], weights: Path, folder: Path) -> None:
    _without_pretrained(config["Arch"])
    if "use_sync_bn" in config["Arch"]:
        config["Arch"]["use_sync_bn"] = False
    config.pop("AMP", None)
    config["Global"] |= dict.fromkeys(("output_dir", "save_inference_dir"), str(folder))
    config["Global"] |= dict.fromkeys(("to_static", "export_for_fd", "use_dali"), False)
    config["Global"] |= {"device": "cpu", "pretrained_model": None}
    settings = as_dict(config, import_module("ppcls.utils.config").AttrDict)
    engine = import_module("ppcls.engine.engine").Engine(settings, mode="export")
    _fill(engine.model, weights)
    engine.export()
