"""The checkpoint format: one zip file of NumPy arrays and a JSON index, with no pickle in it."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..upstream import paddle_core
from .state import TrainState

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.zip"
_INDEX = "index.json"
_ARRAY = "__array__"


def _optimizer_state(trainee: TrainState) -> dict[str, Any]:
    state: dict[str, Any] = {"optimizer": trainee.optimizer_state()}
    if trainee.optimizer is not None:
        state["learning_rate"] = paddle_core.learning_rate(trainee.optimizer)
    return state


def write(path: Path, trainee: TrainState, position: Mapping[str, Any], weights_only: bool) -> None:
    # Version 2 adds only `optimizers`, so a file without them stays one that version 1 reads.
    state: dict[str, Any] = {"format_version": 1, **position, "weights": trainee.weights()}
    if not weights_only:
        state.update(
            _optimizer_state(trainee),
            parameter_names=trainee.parameter_names(),
            scaler=trainee.scaler_state(),
            random=paddle_core.portable_random_states(),
        )
        if several := trainee.by_optimizer():
            state["optimizers"] = {name: _optimizer_state(each) for name, each in several.items()}
            state["format_version"] = FORMAT_VERSION

    with zipfile.ZipFile(path, "w") as archive:

        def store_array(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, paddle_core.to_numpy(value), allow_pickle=False)
            return {_ARRAY: name}

        archive.writestr(_INDEX, json.dumps(state, default=store_array))


def read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            index = archive.read(_INDEX)
            if (version := json.loads(index)["format_version"]) > FORMAT_VERSION:
                raise MlflowException(
                    f"{path.name} has checkpoint format version {version}, and this release reads "
                    f"up to version {FORMAT_VERSION}. Upgrade mlflow-paddle-autolog."
                )

            def load_array(item: dict[str, Any]) -> Any:
                if _ARRAY not in item:
                    return item
                with archive.open(item[_ARRAY]) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            return json.loads(index, object_hook=load_array)
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise MlflowException(f"The checkpoint {path} is truncated or damaged: {error}") from None


def restore(state: Mapping[str, Any], trainee: TrainState) -> None:
    saved, several = state.get("optimizers", {}), trainee.by_optimizer()
    wants_optimizer = (trainee.optimizer is not None or several) and "optimizer" in state
    if wants_optimizer and saved.keys() != several.keys():
        raise MlflowException.invalid_parameter_value(
            f"The checkpoint is of {list(saved) or 'one optimizer'}, and `optimizer` is "
            f"{list(several) or 'one'}. Pass the optimizers as they were passed to the Tracker."
        )
    trainee.restore_weights(state["weights"])
    if not wants_optimizer:
        return
    for each, own in [(several[name], saved[name]) for name in saved] or [(trainee, state)]:
        each.restore_optimizer(own["optimizer"], state["parameter_names"])
        rate = own.get("learning_rate")
        is_constant = paddle_core.scheduler_of(each.optimizer) is None
        if is_constant and rate not in (None, paddle_core.learning_rate(each.optimizer)):
            each.optimizer.set_lr(rate)
    trainee.restore_scaler(state["scaler"])
    if state["random"]:
        paddle_core.restore_portable_random_states(state["random"])
