"""`save_model` and `log_model`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlflow
from mlflow.models import Model

import mlflow_paddle_autolog

from ..faults import Reporter
from ..options import Options, options_in_force
from ..serving.errors import refuse
from ..upstream import mlflow_models
from ..upstream.language_suites import generative_class
from .exports import trial
from .exports.files import NoExport, export_in
from .facts import NetworkFacts, facts_of
from .model_config import ready_for_saving
from .model_folder import whole_or_nothing
from .network_writer import Source
from .save_options import SaveOptions
from .writer import write_model

_AWAIT_REGISTRATION_SECONDS = 300

# The ids of the runs in which this process has autologged a model.
autologged_runs: set[str] = set()


def can_be_registered(model: Model, name: str | None, reporter: Reporter) -> bool:
    has_only_weights = (
        model.flavors.get(mlflow_paddle_autolog.FLAVOR_NAME, {}).get("kind") == "weights"
    )
    if name and has_only_weights:
        reporter.warn(f"The model is not registered as {name!r}, because it cannot predict.")
    return not has_only_weights


def _source(model: Any, reporter: Reporter | None = None) -> Source:
    """With a reporter, an export is also tried."""
    if not isinstance(model, (str, os.PathLike)):
        state = Source(model, NetworkFacts()).state
        return Source(model, facts_of(state.network, state.model) if state else NetworkFacts())
    if not (folder := Path(model)).is_dir():
        raise refuse(f"{str(model)!r} is neither a network nor a folder.")
    # Exports from a hub have a config.json too, and a language model may have one below it.
    is_pretrained = (folder / "config.json").exists() and not any(folder.glob("*.pdiparams"))
    try:
        if (export := None if is_pretrained else export_in(folder)) is None:
            return Source(folder, NetworkFacts())
        known = export.description(export.settings(), None, Reporter().warn)
        if reporter:
            trial.check(export.files, known, reporter)
    except NoExport as error:
        raise refuse(str(error)) from None
    return Source(export.files, NetworkFacts(known))


def log_written(
    source: Source,
    options: SaveOptions,
    reporter: Reporter,
    others: Mapping[str, Source] | None = None,
    **arguments: Any,
) -> Any:
    """Log what `write_model` makes, and return its `ModelInfo`. `arguments` are `Model.log`'s."""

    def save(path: str, mlflow_model: Model, **_: Any) -> None:
        with whole_or_nothing(path) as folder:
            write_model(
                folder, source, replace(options, mlflow_model=mlflow_model), reporter, others
            )

    flavor = SimpleNamespace(__name__=mlflow_paddle_autolog.__name__, save_model=save)
    return mlflow_models.log(flavor, {"artifact_path": None, **arguments})


def save_model(
    pd_model: Any,
    path: str | os.PathLike[str],
    training: bool = False,
    conda_env: Any = None,
    code_paths: list[str] | None = None,
    mlflow_model: Model | None = None,
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Any = None,
    extra_pip_requirements: Any = None,
    metadata: dict[str, Any] | None = None,
    extra_files: list[str] | None = None,
    *,
    model_config: Any = None,
    export_timeout: float | None = None,
    transform: Any = None,
    classes: Any = None,
    task: str | None = None,
    tokenizer: Any = None,
    export_onnx: bool = False,
    lora_weights: str = "with_base",
    **kwargs: Any,
) -> None:
    """Save a `paddle.Model` or a `paddle.nn.Layer` as an MLflow model in the folder `path`.

        mlflow.paddle.save_model(network, "model", input_example=x[:2])

    `pd_model` can also be a folder: an inference export of PaddleOCR, PaddleDetection,
    PaddleClas, PaddleSeg or PaddleX, or a language model that its suite has saved.
    The arguments that are not described here mean the same as in every other MLflow flavor.

    Args:
        training: Also save the weights and the optimizer, for `load_model(uri, model=...)`.
        input_example: A batch to export and check with, and to infer the signature from.
        signature: The signature that MLflow enforces. With `False`, the model has none.
        model_config: Defaults for predicting, such as `output`, `batch_size` and `device`.
        export_timeout: Stop the export after this many seconds, and save a pickle instead. The
            default is `autolog`'s option of the same name.
        transform: The evaluation transform, so that the model takes pictures.
        classes: The names of the classes, in the order of the network's outputs. If autologging
            saw the network train, this and `transform` default to those of its data sets.
        task: What the model does, such as "multilabel" or "embedding". By default, training or
            else the shape of the network's output decides.
        tokenizer: A tokenizer of PaddleNLP, PaddleFormers or the `tokenizers` library, so that the
            model takes text. `input_example` can then be text too. If autologging saw a Trainer
            train the network, it defaults to the Trainer's.
        export_onnx: Also save an ONNX graph. The model then serves on ONNX Runtime, without
            Paddle. It needs this package's extra `onnx`.
        lora_weights: What a language model stores after LoRA: the adapter "with_base", one "merged"
            model, or only the "adapter".
        **kwargs: These go to `paddle.jit.save`. An example is `input_spec`.
    """
    arguments = {k: v for k, v in locals().items() if k not in ("pd_model", "path", "kwargs")}
    kwargs.pop(mlflow_models.VALIDATING, None)
    options = SaveOptions.asked(arguments | kwargs, options_in_force() or Options())
    source = _source(pd_model, reporter := Reporter())
    with whole_or_nothing(path) as folder:
        write_model(folder, source, options, reporter)


def log_model(
    pd_model: Any,
    artifact_path: str | None = None,
    training: bool = False,
    conda_env: Any = None,
    code_paths: list[str] | None = None,
    registered_model_name: str | None = None,
    signature: Any = None,
    input_example: Any = None,
    await_registration_for: int = _AWAIT_REGISTRATION_SECONDS,
    pip_requirements: Any = None,
    extra_pip_requirements: Any = None,
    metadata: dict[str, Any] | None = None,
    extra_files: list[str] | None = None,
    name: str | None = None,
    params: dict[str, Any] | None = None,
    tags: dict[str, Any] | None = None,
    model_type: str | None = None,
    step: int = 0,
    model_id: str | None = None,
    **kwargs: Any,
) -> Any:
    """Log a model to the store, wait until it is there, and return its `ModelInfo`.

        info = mlflow.paddle.log_model(network, name="model", input_example=x[:2])

    It takes the arguments of `save_model`, and those that `log_model` has in every MLflow flavor.
    """
    arguments = {key: value for key, value in locals().items() if key != "kwargs"}
    ready_for_saving(Options(export_onnx=kwargs.get("export_onnx", False)))  # before it is created
    run, reporter = mlflow.active_run(), Reporter((options_in_force() or Options()).silent)
    if run and run.info.run_id in autologged_runs and (name or artifact_path) == "model":
        reporter.warn(
            "Autologging has logged a model named 'model' in this run already. `runs:/.../model` "
            "will now mean this one, while the training's metrics stay with the other. Choose "
            "another `name`, or call autolog(log_models=False)."
        )
    source = _source(pd_model)
    if isinstance(source.what, Path) or generative_class(source.network):
        from .language import lora

        arguments["params"] = lora.params_of(
            source.what if source.state is None else source.network
        ) | (params or {})
    elif SaveOptions(signature=signature, transform=kwargs.get("transform")).enforces_signature:
        kwargs.setdefault(mlflow_models.VALIDATING, True)  # our own checks do not try a signature
    is_fit = partial(can_be_registered, name=registered_model_name, reporter=reporter)
    with mlflow_models.registering_only(is_fit):
        return mlflow_models.log(mlflow_paddle_autolog, arguments | kwargs)
