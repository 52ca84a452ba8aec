"""Opens a stored language model with its suite's own classes."""

import importlib
import json
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import mlflow_error, refuse
from ..graphs import short_reason
from ..text.tokenizer import SuiteTokenizer
from . import shards
from .weights import Weights, cast, digest, weights_of

FOLDER, ADAPTER = "pretrained", "adapter"
STEM, ADAPTER_STEM = "model", "peft_model"
GENERATION_FILE, LORA_FILE = "generation_config.json", "lora_config.json"
# `Graph.pretrained`: suite, class_name, dtype, context; perhaps tokenizer, lora_weights, base.
Stored = Mapping[str, Any]
_OF_A_GPU = {
    **dict.fromkeys(["fuse_rms_norm", "fuse_swiglu", "fuse_rope", "apply_rope_fusion"], False),
    **dict.fromkeys(["use_flash_attention", "use_fused_rms_norm", "use_fused_rope"], False),
    "_attn_implementation": "eager",
}


def suite_module(stored: Stored, name: str) -> Any:
    try:
        return importlib.import_module(f"{stored['suite']}.{name}")
    except ImportError as error:
        raise mlflow_error(
            f"This language model needs {stored['suite']} ({error}). Install what its "
            "requirements.txt names."
        ) from None


def open_tokenizer(folder: Path, stored: Stored) -> Any:
    """None if the model has none."""
    given = stored.get("tokenizer")
    return given and SuiteTokenizer.open(folder / FOLDER, **given).own


def generation_config(stored: Stored, settings: Mapping[str, Any]) -> Any:
    with warnings.catch_warnings():  # of settings for sampling, which a request may yet ask for
        warnings.simplefilter("ignore")
        return suite_module(stored, "generation").GenerationConfig(**settings)


def _from_pretrained(kind: Any, source: str, **options: Any) -> Any:
    """A folder is opened through links, since the suites write into it."""
    if not Path(source).is_dir():
        return kind.from_pretrained(source, **options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as links:
        for file in Path(source).absolute().iterdir():
            if file.suffix != ".metadata":
                Path(links, file.name).symlink_to(file)
        return kind.from_pretrained(links, **options)


def require_base(stored: Stored, own: Weights, adapter: Weights, name: str) -> None:
    """`own` are the weights of the network that the adapter is about to be put on."""
    frozen = {key: weight for key, weight in own.items() if key not in adapter}
    if (found := digest(frozen, stored["dtype"])) != stored["base"]["digest"]:
        raise refuse(
            f"The adapter was trained on other weights than those of {name}: their digest is "
            f"{found[:19]}, and that of its base, {stored['base']['name']}, is "
            f"{stored['base']['digest'][:19]}."
        )


def _open_base(kind: Any, stored: Stored, name: str, adapter: Weights, **options: Any) -> Any:
    try:
        network = _from_pretrained(kind, name, **options)
    except Exception as error:  # each hub has its own kinds
        raise refuse(
            f"This model is only an adapter, and its base {name!r} cannot be opened "
            f"({short_reason(error)}). Give its folder or name as `base_model` in model_config."
        ) from None
    tensors = network.state_dict()
    require_base(stored, own := weights_of(tensors), adapter, name)
    for key, weight in own.items():  # training saw the base in its own precision
        if weight.dtype != stored["dtype"] and weight.dtype.startswith("float"):
            tensors[key].set_value(cast(cast(weight.read(), stored["dtype"]), weight.dtype))
    return network


def _with_adapter(network: Any, folder: Path, stored: Stored, adapter: Weights, dtype: str) -> Any:
    peft = suite_module(stored, "peft")
    settings = peft.LoRAConfig.from_pretrained(str(folder))
    settings.dtype = dtype
    adapted = peft.LoRAModel(network, settings)
    own = weights_of(tensors := network.state_dict())
    if unfit := (adapter.keys() - own.keys()) | {
        k for k in own if "lora_" in k and k not in adapter
    }:
        raise mlflow_error(f"The adapter does not fit this version of its base, at {min(unfit)}.")
    for key, weight in adapter.items():
        tensors[key].set_value(cast(weight.read(), own[key].dtype))
    return adapted


def open_network(
    folder: Path, stored: Stored, base_model: str | None = None, **options: Any
) -> Any:
    """In evaluation mode, on the current device. `options` go to `from_pretrained`."""
    import paddle

    kind = getattr(suite_module(stored, "transformers"), stored["class_name"])
    config = kind.config_class.from_pretrained(str(folder / FOLDER))
    if is_on_cpu := paddle.get_device() == "cpu":  # which has neither these nor half precision
        for name, value in _OF_A_GPU.items():
            if name == "fuse_rms_norm" or hasattr(config, name):
                setattr(config, name, value)
    options = {"config": config, "dtype": "float32" if is_on_cpu else stored["dtype"], **options}
    adapter = shards.read(folder / ADAPTER, ADAPTER_STEM)
    if base := stored.get("base"):
        options = base["options"] | options
        network = _open_base(kind, stored, base_model or base["name"], adapter, **options)
    else:
        network = _from_pretrained(kind, str(folder / FOLDER), **options)
    settings = json.loads((folder / FOLDER / GENERATION_FILE).read_bytes())
    network.generation_config = generation_config(stored, settings)  # PaddleFormers overlooks it
    if adapter:
        network = _with_adapter(network, folder / ADAPTER, stored, adapter, options["dtype"])
    network.eval()
    return network
