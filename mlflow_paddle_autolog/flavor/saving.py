"""`save_model` and `log_model`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import paddle
from mlflow.models import Model

import mlflow_paddle_autolog

from ..faults import Reporter
from ..internals import mlflow_models, paddle_core
from ..options import Options, options_in_force
from . import image_input, samples, signatures, training_data, usage
from .contents import Contents
from .exporter.messages import Output
from .model_config import read_config, ready_for_saving
from .model_folder import Environment, whole_or_nothing, write_package
from .network_writer import NetworkWriter
from .runtime.config import checked_config
from .runtime.engines import Arrays
from .runtime.predictor import Predictor
from .state import Trainee

_AWAIT_REGISTRATION_SECONDS = 300

# The ids of the runs in which this process has autologged a model.
autologged_runs: set[str] = set()


def _without_tensors(example: Any, pd_model: Any) -> Any:
    """MLflow stores arrays and dictionaries of them; Paddle users hold tensors and tuples."""
    if isinstance(example, paddle.Tensor):
        return paddle_core.own_rows(example)
    if isinstance(example, Mapping):
        return {key: _without_tensors(value, pd_model) for key, value in example.items()}
    if isinstance(example, (list, tuple)) and example and all(hasattr(x, "shape") for x in example):
        network = Trainee.of(pd_model).network
        if isinstance(example, tuple) or len(example) == len(samples.default_names(network)):
            names = samples.default_names(network, len(example))
            arrays = [_without_tensors(part, pd_model) for part in example]
            return arrays[0] if len(arrays) == 1 else dict(zip(names, arrays, strict=True))
    return example


class _Blanks:
    """Answers with zeros that are shaped as the network's outputs, to infer a signature from."""

    name = "blanks"

    def __init__(self, outputs: list[Output]) -> None:
        self._outputs = outputs

    def raw_model(self) -> None:
        return None

    def run(self, arrays: Arrays) -> Arrays:
        return [np.zeros(output.shape, output.dtype) for output in self._outputs]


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
    export_onnx: bool = False,
    **kwargs: Any,
) -> None:
    """Save a `paddle.Model` or a `paddle.nn.Layer` as an MLflow model in the folder `path`.

        mlflow.paddle.save_model(network, "model", input_example=x[:2])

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
        export_onnx: Also save an ONNX graph. The model then serves on ONNX Runtime, without
            Paddle. It needs this package's extra `onnx`.
        **kwargs: These go to `paddle.jit.save`. An example is `input_spec`.
    """
    mlflow_models.validate_env_arguments(conda_env, pip_requirements, extra_pip_requirements)
    environment = Environment(
        conda_env, pip_requirements, extra_pip_requirements, code_paths, extra_files, model_config
    )
    timeout = checked_timeout(export_timeout, options_in_force() or Options())
    writer = NetworkWriter(pd_model, Reporter(), timeout, training, options=kwargs)
    writer.transform, writer.classes = transform, usage.checked_classes(classes)
    writer.export_onnx = checked_export_onnx(export_onnx)
    with whole_or_nothing(path) as folder:
        write_explicit(
            folder, writer, mlflow_model, signature, input_example, metadata, environment
        )


def checked_timeout(given: float | None, options: Options) -> float:
    return (options if given is None else Options(export_timeout=given)).export_timeout


def checked_export_onnx(given: bool) -> bool:
    return ready_for_saving(Options(export_onnx=given)).export_onnx


def write_explicit(
    folder: Path,
    writer: NetworkWriter,
    model: Model | None,
    signature: Any,
    input_example: Any,
    metadata: dict[str, Any] | None,
    environment: Environment,
) -> Contents:
    """Write a model that the user asked for, described by what they passed."""
    model = model or Model()
    read_config(environment.model_config)  # a mistake shows before the export
    data = training_data.of(writer.network)
    example = image_input.example_as_tensor(input_example, writer.network, data, writer.transform)
    example = _without_tensors(example, writer.source)
    saved_example = mlflow_models.save_example(model, example, folder)
    writer.example = saved_example.inference_data if saved_example else example
    given = signature or model.signature
    writer.input_schema = given.inputs if given else None
    contents = writer(folder)
    if given:
        model.signature = given
    elif signature is None and saved_example and contents.outputs:
        engine = _Blanks(contents.outputs)
        predictor = Predictor(contents.manifest, engine, checked_config({"batch_size": 2**62}))
        model.signature = mlflow_models.infer_from_example(saved_example, predictor)
        # Any other model has just the signature that stock infers.
        if model.signature and (contents.manifest.classes or writer.transform):
            model.signature = signatures.with_output_param(model.signature)
    elif signature is None and writer.has_trained:
        model.signature = signatures.signature_of(contents)
    if metadata is not None:
        model.metadata = metadata
    is_enforced = bool(given) and writer.transform is None  # or MLflow would refuse a picture
    warn = writer.reporter.warn
    write_package(folder, contents, model, environment, is_enforced=is_enforced, warn=warn)
    return contents


def write_autologged(
    folder: Path,
    write_contents: Callable[[Path], Contents],
    *,
    with_signature: bool,
    with_example: bool,
    warn: Callable[[str], None],
    environment: Environment,
) -> Contents:
    """Write a model that is described by the batch that it trained on."""
    contents = write_contents(folder)
    model = Model()
    if with_example and contents.sample:
        example = contents.sample.as_model_input() if contents.example is None else contents.example
        mlflow_models.save_example(model, example, folder)
    if with_signature:
        model.signature = signatures.signature_of(contents)
    write_package(folder, contents, model, environment, is_enforced=False, warn=warn)
    return contents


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
    checked_export_onnx(kwargs.get("export_onnx", False))  # before the store has a model
    run = mlflow.active_run()
    if run and run.info.run_id in autologged_runs and (name or artifact_path) == "model":
        Reporter((options_in_force() or Options()).silent).warn(
            "Autologging has logged a model named 'model' in this run already. `runs:/.../model` "
            "will now mean this one, while the training's metrics stay with the other. Choose "
            "another `name`, or call autolog(log_models=False)."
        )
    return mlflow_models.log(mlflow_paddle_autolog, arguments | kwargs)
