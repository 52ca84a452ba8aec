"""`load_model`, for our models and for those that stock saved."""

from pathlib import Path
from typing import Any

import paddle
from mlflow.models import Model

from .. import FLAVOR_NAME
from ..internals import mlflow_models
from .runtime import predictor
from .runtime.graphs import open_graph
from .runtime.manifest import Manifest, require_trust
from .runtime.pickles import open_pickle
from .state import NAME_TABLE, Trainee, read_paddle_file

# Stock's models name `mlflow.paddle` as their pyfunc loader.
_load_pyfunc = predictor._load_pyfunc


def load_model(
    model_uri: str, model: Any = None, dst_path: str | None = None, **kwargs: Any
) -> Any:
    """Load a model as a layer that predicts, or into `model` to train on.

        network = mlflow.paddle.load_model("models:/digits@champion")

    Args:
        model: A `paddle.Model` to fill with the weights and optimizer state of a model that was
            saved with `training=True`. It is returned.
        dst_path: An existing folder to download into.
        kwargs: For `paddle.jit.load`; with `model`, `skip_mismatch` and `reset_optimizer`.
    """
    require_trust()
    folder = Path(mlflow_models.download(str(model_uri), dst_path))
    manifest = Manifest.read(folder)
    mlflow_models.add_code_to_path(folder, Model.load(str(folder)).flavors[FLAVOR_NAME])
    prefix = folder / manifest.pickled_model
    if model is not None:
        return _load_into(model, prefix, **kwargs)
    if manifest.kind == "pickle":
        return open_pickle(prefix)
    return open_graph(prefix, manifest.paddle_version, **kwargs)


def _load_into(
    model: Any, prefix: Path, skip_mismatch: bool = False, reset_optimizer: bool = False
) -> Any:
    if not isinstance(model, paddle.Model):
        raise TypeError(f"Invalid object type `{type(model)}`: `model` takes a `paddle.Model`.")
    if not prefix.with_suffix(".pdparams").exists():
        raise TypeError(
            "This model can't be loaded into `model`: it has no '.pdparams' file, because it was "
            "saved without `training=True`. Leave `model` out to get a layer that predicts."
        )
    weights = read_paddle_file(prefix.with_suffix(".pdparams"))
    trainee = Trainee.of(model)
    if skip_mismatch:
        own = trainee.copy_weights()
        unfit = {k: v for k, v in own.items() if k not in weights or weights[k].shape != v.shape}
        weights |= unfit
        reset_optimizer = reset_optimizer or bool(unfit)
    trainee.restore_weights(weights)
    if not reset_optimizer and (path := prefix.with_suffix(".pdopt")).exists():
        trainee.restore_optimizer(read_paddle_file(path), weights.get(NAME_TABLE, {}))
    if (path := prefix.with_suffix(".pdscaler")).exists():
        trainee.restore_scaler(read_paddle_file(path))
    return model
