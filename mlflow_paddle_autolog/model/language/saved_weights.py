"""Reads the weights that a suite has saved, on one rank or on many, and uses no collective."""

import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import paddle

from ...serving.language import shards
from ...serving.language.opening import ADAPTER_STEM, STEM
from ...serving.language.weights import Weight, Weights, numpy_type
from ...upstream import paddle_checkpoints
from ...upstream.paddle_checkpoints import Piece
from . import layouts
from .layouts import Unfit


class _Spill:
    """A pickle can only be read whole. Its arrays wait in a nameless file, and not in memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115  (the weights keep it)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def _read(self, offset: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        with self._lock:
            self._file.seek(offset)
            return np.fromfile(self._file, numpy_type(dtype), int(np.prod(shape))).reshape(shape)

    def keep(self, arrays: Mapping[str, Any]) -> Weights:
        kept = {}
        for key, array in arrays.items():
            if isinstance(array, np.ndarray):
                shape, dtype, *_ = Weight.of(array)
                kept[key] = Weight(
                    shape, dtype, partial(self._read, self._file.tell(), shape, dtype)
                )
                self._file.write(np.ravel(array).view("uint8").data)
        self._file.flush()
        return kept


def _unpickled(file: Path) -> Weights:
    return _Spill().keep(paddle.load(str(file), return_numpy=True))


def pickled(folder: Path, stem: str) -> dict[str, Weights]:
    """Those of its .pdparams files, by their rank of tensor parallelism. That is "" without it."""
    found: defaultdict[str, Weights] = defaultdict(dict)
    for file in sorted(folder.glob(f"{stem}*.pdparams")):
        found["".join(re.findall(r"tp\d+", file.name))] |= _unpickled(file)
    return found


def flex(folder: Path) -> Weights:
    """Empty unless the files of all ranks are there."""
    tensors = list(paddle_checkpoints.saved_pieces(folder))
    names = {piece.source[0] for _, _, pieces in tensors for piece in pieces}
    if not all((folder / name).is_file() for name in names):
        return {}
    parts = {(name, key): each for name in names for key, each in _unpickled(folder / name).items()}
    return {key: layouts.assembled(shape, pieces, parts) for key, shape, pieces in tensors}


def _joined(ranks: list[Weights], network: Any) -> Weights:
    """By the suite's own rules for each weight. The others are the same on every rank."""
    if len(ranks) != (count := getattr(network.config, "tensor_parallel_degree", len(ranks))):
        raise Unfit(f"the checkpoint has the files of {len(ranks)} ranks, and not of {count}")
    joins = network.get_tensor_parallel_convert_actions(network.config, list(ranks[0]), False, True)
    spill, found = _Spill(), dict(ranks[0])
    for key in joins.keys() & found.keys():
        found |= spill.keep({key: joins[key]([rank[key].read() for rank in ranks])})
    return found


def of_checkpoint(folder: Path, network: Any, *, is_transposed: bool) -> Weights:
    """A Trainer's, under the keys of `network`. After LoRA they may be only the adapter's."""
    if found := flex(folder / "model_state"):
        return found
    if found := shards.read(folder, STEM) | shards.read(folder, ADAPTER_STEM):
        names = "|".join(getattr(network, "transpose_weight_keys", None) or ())
        for key, weight in found.items() if is_transposed and names else ():
            if re.search(rf"(^|\.)({names})\.weight$", key) and len(weight.shape) == 2:
                whole = tuple(slice(0, size) for size in weight.shape)
                piece = Piece(key, whole, whole[::-1], [1, 0])
                found[key] = layouts.assembled(weight.shape[::-1], [piece], {key: weight})
        return found
    ranks = list((pickled(folder, "model") or pickled(folder, "lora_model")).values())
    return _joined(ranks, network) if ranks[1:] else next(iter(ranks), {})
