"""`quantize`."""

import numbers
import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlflow
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from .. import __name__ as package
from ..faults import describe
from ..model import onnx_only
from ..serving.batches import takes_tokens
from ..serving.engine_choice import files_of
from ..serving.engines import Arrays
from ..serving.errors import mlflow_error, refuse
from ..serving.graphs import Graph
from ..serving.spec import ModelSpec
from ..upstream import mlflow_models
from . import int8, scoring
from .data.examples import Data, Example, in_chunks
from .progress import progress
from .run_log import run_for
from .served import ServedModel, served

_MOST_TO_CALIBRATE, _SHARE_TO_CALIBRATE = 128, 1 / 5
_LEAST_GAIN = 1.1  # in speed or in size
_LARGEST = 2**31


class FallsShort(MlflowException):
    """The int8 model is not good enough to be logged."""


class _Recorder:
    """Stands in for an engine, and saves what it is given."""

    def __init__(self, network: Any, folder: Path) -> None:
        self._engine, self._names, self._folder = network.engine, network.graph.input_names, folder
        self.files: list[Path] = []

    def run(self, arrays: Arrays) -> Arrays:
        self.files.append(self._folder / f"{id(self)}-{len(self.files)}.npz")
        named: Any = dict(zip(self._names, arrays, strict=True))
        np.savez(self.files[-1], **named)
        return self._engine.run(arrays)


@contextmanager
def _recorded(model: ServedModel, folder: Path) -> Iterator[dict[str, _Recorder]]:
    networks: Any = model.predictor.model.networks
    engines = {name: network.engine for name, network in networks.items()}
    try:
        for network in networks.values():
            network.engine = _Recorder(network, folder)
        yield {name: network.engine for name, network in networks.items()}
    finally:
        for name, engine in engines.items():
            networks[name].engine = engine


def _split(data: Data, total: int, count: int) -> tuple[Data, Data]:
    """So many rows from all over the data, and the others."""
    chosen = set(random.Random(0).sample(range(total), count))

    def part(is_chosen: bool, length: int) -> Data:
        def read() -> Iterator[Example]:
            return (each for at, each in enumerate(data.read()) if (at in chosen) is is_chosen)

        return replace(data, read=read, length=length)

    return part(True, count), part(False, total - count)


def _with_own_vectors(model: ServedModel, data: Data) -> Data:
    def read() -> Iterator[Example]:
        for chunk in in_chunks(data.read(), model.rows_at_once):
            before, vectors = model.seconds, model.all_answers(chunk, {"output": "raw"})
            model.seconds = before
            yield from (x._replace(label=v) for x, v in zip(chunk, vectors, strict=True))

    return replace(data, read=read, length=data.count())


def _calibrate(model: ServedModel, data: Data, scratch: Path) -> dict[str, list[Path]]:
    """The files of what each network is given, row by row, so that each takes little memory."""
    scorer = scoring.scorer_of(model)(model, data, 0, model)
    with _recorded(model, scratch) as recorders, progress("Calibrating", data.count()) as advance:
        for example in data.read():
            model.all_answers([scorer.prepared(example)], scorer.params)
            advance(1)
    return {name: recorder.files for name, recorder in recorders.items()}


def _int8_graphs(model: ServedModel, calibration: Data, scratch: Path) -> dict[str, Path]:
    floats = onnx_only.float_graphs(model.folder, model.spec, scratch)
    samples = _calibrate(model, calibration, scratch) if calibration.length else {}
    made = {}
    for name, source in floats.items():
        if sum(path.stat().st_size for path in source.parent.glob(f"{source.name}*")) >= _LARGEST:
            raise refuse("A network of 2 GB or more cannot be quantised.")
        if samples and not samples[name]:
            raise refuse(f"The rows for calibrating give the {name} nothing to do.")
        try:
            has_shrunk = int8.write(source, target := scratch / f"{name}.int8", samples.get(name))
        except Exception as error:  # its tools raise any class
            raise mlflow_error(
                f"ONNX Runtime cannot quantise {model.uri}. {describe(error)}"
            ) from error
        made[name] = target if has_shrunk else source
    if made == floats:
        raise FallsShort(f"{model.uri} has no layer that can be quantised.")
    return made


def _size(model: ServedModel) -> int:
    """Of the files from which it answers."""
    networks = model.predictor.model.networks.values()
    names = (name for x in networks for name in files_of(x.graph, x.engine.name == "onnx"))
    return sum(path.stat().st_size for name in names if (path := model.folder / name).is_file())


def _check_wishes(max_drop: Any, graphs: Sequence[Graph], uri: str) -> None:
    if not (isinstance(max_drop, numbers.Real) and float(max_drop) >= 0):
        raise refuse(f"`max_drop` takes a number of 0 or more, not {max_drop!r}.")
    if any(graph.kind == "onnx" for graph in graphs):
        raise refuse(f"{uri} is an int8 model already.")
    if any(graph.kind != "graph" for graph in graphs):
        raise refuse(f"{uri} has no exported graph, and so cannot be quantised.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "ml_dtypes"))):
        raise mlflow_error("`quantize` needs mlflow-paddle-autolog's extra `onnx`.")


def _judge(
    small: scoring.Scored, large: scoring.Scored, max_drop: float
) -> tuple[dict[str, float], str]:
    ours, theirs = small.scorer.model, large.scorer.model
    drop, speedup = large.score - small.score, theirs.seconds / ours.seconds
    figures = {"drop": drop, "speedup": speedup, "size_ratio": _size(ours) / _size(theirs)}
    sentence = (
        f"On {small.rows:,} rows, the int8 model's {small.main} is {small.score:.4g} against "
        f"{large.score:.4g}. It is {speedup:.2f}x as fast, and has "
        f"{figures['size_ratio']:.0%} of the size."
    )
    if not drop <= max_drop + 1e-12:
        raise FallsShort(f"{sentence} It is not logged, since `max_drop` is {max_drop:g}.")
    if max(speedup, 1 / figures["size_ratio"]) < _LEAST_GAIN:
        raise FallsShort(f"{sentence} It is not logged, since it is neither faster nor smaller.")
    return figures | {f"float_{large.main}": large.score}, sentence


def _spec_of(model: ServedModel, by_call: bool) -> ModelSpec:
    """The int8 model's, with the settings under which it is scored."""
    task, own = model.predictor.task, model.spec.defaults
    config = {key: model.config[key] for key in (*task.head.settings, *task.settings, "task")}
    config["engine"] = "auto"
    config["output"] = own.get("output", config["output"])  # as its signature has it
    if by_call and model.graph.by_row:
        config["batch_size"] = 1  # or a row's answer would depend on the rows beside it
    networks = {name: each.graph for name, each in model.predictor.model.networks.items()}
    return ModelSpec(networks, task, own | config, paddle_version=model.spec.paddle_version)


def _log(
    small: scoring.Scored,
    original: ServedModel,
    data: Data,
    figures: dict[str, float],
    sentence: str,
    name: str,
    registered_name: str | None,
) -> Any:
    origin = {"uri": original.uri, "model_id": original.described.model_id}
    record = {"made_from": origin, small.main: small.score, **figures, "summary": sentence}

    def save(path: str, mlflow_model: Model, **_: Any) -> None:
        onnx_only.copy(
            small.scorer.model.folder, Path(path), mlflow_model, {"quantization": record}
        )

    with run_for(original, "quantize") as log:
        tags = {"paddle.quantized_from": original.uri}
        arguments = {"artifact_path": None, "name": name, "run_id": log.id}
        # Or MLflow would make it in the experiment that is named now, apart from its run.
        arguments["model_id"] = mlflow_models.new_logged_model(log.client, log.run, name, tags)
        flavor = SimpleNamespace(__name__=package, save_model=save)
        info = mlflow_models.log(flavor, arguments)
        dataset, _ = log.scores(small, data, arguments["model_id"])
        log.metrics(figures, arguments["model_id"], dataset)
        log.describe({}, sentence)
    if registered_name:  # only now, so that no version is without its scores
        info.registered_model_version = mlflow.register_model(
            info.model_uri, registered_name
        ).version
    return info


def quantize(
    model_uri: str,
    data: Any,
    *,
    max_drop: float = 0.01,
    name: str = "int8",
    registered_model_name: str | None = None,
    model_config: Any = None,
    targets: str | Sequence[str] | None = None,
    data_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Make an int8 ONNX model of a model, log it if it is good enough, and return its `ModelInfo`.

        info = mlflow.paddle.quantize("models:/flowers@champion", "validation")

    It is calibrated on some rows of the data, and scored beside the original on the others. If its
    main score drops too far, or it is neither faster nor smaller, nothing is logged, and an
    `MlflowException` gives the figures. It needs this package's extra `onnx`.

    Args:
        model_uri: A model URI such as `models:/flowers@champion`, or the path of a saved model.
        data: Labelled data, in any form that `evaluate` takes. A model that embeds needs no labels.
        max_drop: By how much the main score may be lower than the original's.
        name: The name of the logged model.
        registered_model_name: Also register it under this name.
        model_config: Settings for predicting. Both models are scored with them, and the new one
            keeps them.
        targets: As for `evaluate`.
        data_dir: As for `evaluate`.
    """
    for given, signs in ((name, "/:.%\"'"), (registered_model_name or "a", "/:")):
        if not given or set(given) & set(signs):  # which MLflow would say only after the work
            raise refuse(f"{given!r} is no name for this model. It may have none of {signs}")
    with ExitStack() as closing:
        # With its own number of threads, on which the gain in speed depends.
        model = closing.enter_context(served(model_uri, model_config, on_all_cores=False))
        _check_wishes(max_drop, list(model.spec.networks.values()), model.uri)
        embeds = "embedding" in model.task.name
        examples = scoring.read_for(model, data, targets, data_dir, labelled=not embeds)
        examples = _with_own_vectors(model, examples) if embeds else examples
        if (total := scoring.count_checked([model], examples)) < 2:
            raise refuse("`quantize` needs rows to calibrate on, and others to score on.")
        # The ranges of a text network's values differ too much from text to text to be fixed.
        by_call = takes_tokens(model.graph.inputs)
        count = 0 if by_call else min(max(int(total * _SHARE_TO_CALIBRATE), 1), _MOST_TO_CALIBRATE)
        calibration, others = _split(examples, total, count)
        scratch = Path(
            closing.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )
        graphs = _int8_graphs(model, calibration, scratch)
        onnx_only.write(folder := scratch / "model", model.folder, _spec_of(model, by_call), graphs)
        smaller = ServedModel(folder, "The int8 model", {}, on_all_cores=False)
        first = scoring.scorer_of(model)(model, others, 0, model)
        warm_up = [first.prepared(next(others.read()))]
        for each in (smaller, model):
            each.all_answers(warm_up, first.params)
            each.seconds = 0
        small, large = scoring.score([smaller, model], others, 0, total - count)
        figures, sentence = _judge(small, large, max_drop)
        return _log(
            small,
            model,
            others,
            figures | {"calibration_rows": count},
            sentence,
            name,
            registered_model_name,
        )
