"""`load_model` and `load_weights`, for our models and for those that stock saved."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import paddle
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from .. import FLAVOR_NAME
from ..credentials import mask_credentials
from ..faults import logger
from ..parsing import section
from ..serving import pickles, predictor
from ..serving.graphs import open_graph
from ..serving.paddle_engines import PlainEngine
from ..serving.pickles import open_pickle
from ..serving.snapshot import Snapshot
from ..serving.spec import ModelSpec, read_spec, require_trust
from ..serving.tasks import CHOICES
from ..upstream import paddle_core
from . import pretrained, weights_index
from .downloads import Download, add_code_to_path, fetched
from .facts import Description, Origin, facts_of
from .state import NAME_TABLE, TrainState, assign, read_paddle_file

_MOST_NAMED = 10
Network = TypeVar("Network")

# Stock's models name `mlflow.paddle` as their pyfunc loader.
_load_pyfunc = predictor._load_pyfunc


def _mismatches(own: Mapping[str, Any], saved: Mapping[str, np.ndarray]) -> dict[str, str]:
    found = {}
    first_keys: dict[int, str] = {}
    for key, tensor in own.items():
        shape = list(tensor.shape)
        if key not in saved:
            found[key] = f"{key!r} {shape} is not in the model"
        elif (other := list(saved[key].shape)) != shape:
            found[key] = f"{key!r} is {shape} here and {other} in the model"
        elif (first := first_keys.setdefault(id(tensor), key)) != key and (
            saved[first].tobytes() != saved[key].tobytes()
        ):
            found[key] = f"{key!r} is tied to {first!r} here, and differs from it in the model"
    extra = {key: list(array.shape) for key, array in saved.items() if key not in own}
    return found | {key: f"{key!r} {shape} is only in the model" for key, shape in extra.items()}


def fill_network(trainee: TrainState, saved: Mapping[str, np.ndarray], skip_mismatch: bool) -> str:
    """Returns, in words, what it skipped. If it raises, the network is as it was."""
    own = trainee.weights_for(saved)
    mismatches = _mismatches(own, saved)
    told = "; ".join(list(mismatches.values())[:_MOST_NAMED])
    told += f"; and {more} more" if (more := len(mismatches) - _MOST_NAMED) > 0 else ""
    fitting = [key for key in own if key not in mismatches]
    if mismatches and not (skip_mismatch and fitting):
        advice = " For a new head, pass skip_mismatch=True." if fitting else " None of them fits."
        raise MlflowException.invalid_parameter_value(
            f"The model's weights do not fit this network: {told}.{advice}"
        )
    for key in fitting:
        assign(own[key], saved[key])
    return told


class _Saved(NamedTuple):
    prefix: Path
    spec: ModelSpec
    flavors: dict[str, Any]
    origin: Origin
    download: Download


def saved_in(download: Download, model_uri: str) -> _Saved:
    folder = download.folder
    spec, described = read_spec(folder), Model.load(str(folder))
    if spec.graph.kind == "onnx":
        made_from = section(described.metadata, "quantization", "made_from")
        raise MlflowException(
            "This int8 model has no Paddle network. mlflow.pyfunc.load_model runs it, and the "
            f"network is in the model that it was made from, {made_from.get('uri')}."
        )
    lasting = None if download.is_temporary else folder
    origin = Origin(mask_credentials(model_uri), described.model_id, lasting)
    return _Saved(folder / spec.graph.pickled_model, spec, described.flavors, origin, download)


@contextmanager
def _fetched(model_uri: str, dst_path: str | None) -> Iterator[_Saved]:
    require_trust()
    with fetched(str(model_uri), dst_path) as download:
        yield saved_in(download, str(model_uri))


def note_origin(network: paddle.nn.Layer, origin: Origin) -> None:
    for layer in network.sublayers(include_self=True):
        facts_of(layer).origin = origin


def _description(spec: ModelSpec, folder: Path) -> Description:
    """So that a model which is loaded and saved again does what it did."""
    _, *others = spec.networks.items()
    files = [*spec.task.files(), *(str(Path(graph.pickled_model).parent) for _, graph in others)]
    files += [name for name in pretrained.FOLDERS if name not in files and (folder / name).is_dir()]
    return Description(
        spec.defaults.get("task", "auto"),
        None if spec.task.name in CHOICES else spec.task,
        spec.graph,
        {k: v for k, v in spec.defaults.items() if k not in ("device", "threads", "engine")},
        Snapshot(folder, files).write if files else None,
        dict(others),
        (Model.load(str(folder)).metadata or {}) if others else {},
    )


def weights_of(saved: _Saved, network: Any) -> Mapping[str, np.ndarray]:
    if saved.spec.graph.pretrained:
        from .language.loading import weights_for

        return weights_for(network, saved.download.folder, saved.spec)
    if (path := saved.prefix.with_suffix(".pdparams")).exists():
        weights = read_paddle_file(path)
        return {key: value for key, value in weights.items() if isinstance(value, np.ndarray)}
    if weights_index.INDEX in saved.spec.files:
        return weights_index.read(saved.prefix.parent)
    maker = {0: "MLflow's own mlflow.paddle saved it", 1: "it has model format 1"}
    why = maker.get(saved.spec.format_version, "it was made from an exported graph")
    raise MlflowException(
        f"The weights of this model cannot be matched to a network's: {why}, and so it has only "
        "a graph, in which they have lost their keys. If its run has checkpoints, use "
        "load_checkpoint. Otherwise log the network again; load_model still opens this model."
    )


def load_weights(
    model: Network, model_uri: str, skip_mismatch: bool = False, *, dst_path: str | None = None
) -> Network:
    """Fill your own network or `paddle.Model` with the weights of a model, and return it.

        network = mlflow.paddle.load_weights(MyNetwork(), "models:/digits@champion")

    If you then train the network, its run lists that model as an input. An int8 model is refused.

    Args:
        model: The `paddle.nn.Layer` or `paddle.Model` to fill.
        model_uri: A model URI such as `models:/digits/1`, or the path of a saved model.
        skip_mismatch: Keep your own value for each weight that the saved model lacks or has in
            another shape, as for a new head. Otherwise that is an error, and nothing is changed.
        dst_path: An existing folder to download into.
    """
    trainee = TrainState.of(model)
    with _fetched(model_uri, dst_path) as saved:
        skipped = fill_network(trainee, weights_of(saved, trainee.network), skip_mismatch)
    if skipped:
        logger.info("load_weights skipped these: %s.", skipped)
    note_origin(trainee.network, saved.origin)
    return model


def load_model(
    model_uri: str, model: Any = None, dst_path: str | None = None, **kwargs: Any
) -> Any:
    """Load a model as a layer that predicts, or load it into `model` to train it further.

        network = mlflow.paddle.load_model("models:/digits@champion")

    An int8 model has no network for Paddle, and loads only as a pyfunc.

    Args:
        model_uri: A model URI such as `models:/digits/1`, or the path of a saved model.
        model: A `paddle.Model` to fill with the weights and optimizer state of a model that was
            saved with `training=True`. It is returned.
        dst_path: An existing folder to download into.
        **kwargs: These go to `paddle.jit.load`. If you give `model`, you can instead pass
            `skip_mismatch` and `reset_optimizer`, as to `paddle.Model.load`. For a language model
            they go to its `from_pretrained`, and `base_model` says where an adapter's base is.
    """
    with _fetched(model_uri, dst_path) as (prefix, spec, flavors, origin, download):
        add_code_to_path(download, flavors[FLAVOR_NAME])
        if model is not None:
            loaded = _load_into(model, prefix, **kwargs)
        elif spec.graph.pretrained:
            from .language.loading import network_in

            loaded = network_in(download.folder, spec, **kwargs)
        elif spec.graph.kind == "pickle":
            loaded, graph = open_pickle(prefix), spec.graph
            pickles.check_probe(graph, PlainEngine(loaded, graph.inputs, graph.by_keyword).run)
        else:
            loaded = open_graph(prefix, spec.paddle_version, **kwargs)
            if download.is_temporary:  # the graph may be saved again, and has lost its keys
                origin = replace(origin, folder=weights_index.keys_in(download.folder))
        if model is None and not spec.graph.pretrained:
            facts_of(loaded).known = _description(spec, download.folder)
    note_origin(TrainState.of(loaded).network, origin)
    return loaded


def _load_into(
    model: Any, prefix: Path, skip_mismatch: bool = False, reset_optimizer: bool = False
) -> Any:
    if not isinstance(model, paddle.Model):
        raise TypeError(
            f"Invalid object type `{type(model)}`: `model` takes a `paddle.Model`. "
            "To fill a layer, call mlflow.paddle.load_weights(layer, uri)."
        )
    if not prefix.with_suffix(".pdparams").exists():
        raise TypeError(
            "This model can't be loaded into `model`: it has no '.pdparams' file, because it was "
            "saved without `training=True`. Call mlflow.paddle.load_weights(model, uri) to fill it "
            "with the weights, or leave `model` out to get a layer that predicts."
        )
    weights = read_paddle_file(prefix.with_suffix(".pdparams"))
    trainee = TrainState.of(model)
    if skip_mismatch:
        own = {k: paddle_core.to_numpy(v) for k, v in trainee.weights_for(weights).items()}
        unfit = {k: v for k, v in own.items() if k not in weights or weights[k].shape != v.shape}
        weights |= unfit
        reset_optimizer = reset_optimizer or bool(unfit)
    trainee.restore_weights(weights)
    if not reset_optimizer and (path := prefix.with_suffix(".pdopt")).exists():
        trainee.restore_optimizer(read_paddle_file(path), weights.get(NAME_TABLE, {}))
    if (path := prefix.with_suffix(".pdscaler")).exists():
        trainee.restore_scaler(read_paddle_file(path))
    return model
