"""Makes a suite's file of pretrained weights from a logged model, or from a run's checkpoint."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..credentials import mask_credentials
from ..serving.errors import refuse
from ..serving.spec import require_trust
from . import loading
from .downloads import fetched
from .exports.plain_pickles import read_weights
from .facts import Origin
from .state import write_paddle_file

Weights = Mapping[str, np.ndarray]


def _fetched(uri: str, network: Any) -> tuple[Weights, Origin]:
    require_trust()
    with fetched(uri, None) as download:
        if ((path := download.folder) / "MLmodel").exists():
            saved = loading.saved_in(download, uri)
            return loading.weights_of(saved, network), saved.origin
        if (file := path / "model.pdparams" if path.is_dir() else path).is_file():
            return read_weights(file), Origin(mask_credentials(uri), None, None)
    raise refuse("It is neither a model nor a checkpoint with a `.pdparams` file.")


def _fitting(saved: Weights, network: Any, takes_parts: bool) -> Weights:
    """All of them, or those of one part: a backbone's, or those of a distillation's student."""
    own = {(key, tuple(value.shape)) for key, value in network.state_dict().items()}
    if takes_parts:
        ends = [(k[at + 1 :], shape) for k, shape in own for at in range(len(k)) if k[at] == "."]
        uses = Counter(end for end, _ in ends)  # `weight` alone would fit any layer
        own |= {each for each in ends if uses[each[0]] == 1}

    def under(prefix: str) -> Weights:
        return {key[len(prefix) :]: array for key, array in saved.items() if key.startswith(prefix)}

    def count(prefix: str) -> int:
        return sum((key, array.shape) in own for key, array in under(prefix).items())

    parts = sorted({key.partition(".")[0] + "." for key in saved})  # "Student" before "Teacher"
    if not count(best := "" if count("") else max(parts, key=count, default="")):
        raise refuse(f"None of its weights fits the network, a {type(network).__name__}.")
    return under(best)


def write_weights_for(network: Any, uri: str, file: Path, *, takes_parts: bool) -> None:
    """A training of `network` then lists that model as an input."""
    try:
        weights, origin = _fetched(uri, network)
        write_paddle_file(_fitting(weights, network, takes_parts), file)
    except MlflowException as error:
        raise refuse(f"Cannot start from {mask_credentials(uri)}. {error.message}") from None
    loading.note_origin(network, origin)
