"""Runs a network on sequences of any lengths, so that no answer depends on its neighbours."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from mlflow.exceptions import MlflowException

from ..batches import unpadded
from ..config import Config
from ..engines import Arrays, agree
from ..errors import refuse
from ..graphs import Spec
from ..networks import Network
from .tokenizer import Row

_ROLES = {
    "ids": r"input_ids",
    "mask": r"((attention|attn|input|src)_)?masks?",
    "types": r"(token_type|segment|seg|sent)s?(_ids?)?|type_ids?",
    "positions": r"pos(itions?)?(_ids?)?",
    "lengths": r"((seq|sequence|text|valid)_)?len(gth)?s?",
}
_TOKENS_IN_A_BATCH = 1024  # a larger one outgrows a CPU's cache, and is no faster
_SPARE_TOKENS = 32  # of padding, which cost about what a further call does
_PROBE_PADDING = 16


def roles_of(names: Sequence[str]) -> list[str | None]:
    """What each input is made of. The first has the ids, unless one is named as the suites' is."""
    found = [next((k for k, v in _ROLES.items() if re.fullmatch(v, n)), None) for n in names]
    return found if "ids" in found or not found else ["ids", *found[1:]]


def obstacle(specs: Sequence[Spec]) -> str | None:
    """Why a text cannot fill these inputs, in words that follow "because"."""
    for spec, role in zip(specs, roles_of([spec["name"] for spec in specs]), strict=True):
        axes, shape = 1 if role == "lengths" else 2, spec["shape"]
        if role is None or (shape is not None and len(shape) != axes):
            return f"no tokenizer makes its input {spec['name']!r}, of shape {shape}"
    return None


def fixed_width(specs: Sequence[Spec]) -> int:
    """The one length that a graph takes, or 0."""
    return max([0, *((spec["shape"] or [-1])[-1] for spec in specs)])


def padded(
    rows: Sequence[Row], specs: Sequence[Spec], width: int, value: int | None, side: str
) -> tuple[Arrays, np.ndarray]:
    """The network's inputs, and which of their places hold a token."""
    lengths = np.array([len(row.ids) for row in rows])
    positions = np.arange(width) - (width - lengths[:, None]) * (side == "left")
    mask = (positions >= 0) & (positions < lengths[:, None])
    ids, types = np.full(mask.shape, value or 0), np.zeros(mask.shape, "int64")
    ids[mask] = [token for row in rows for token in row.ids]
    types[mask] = [kind for row in rows for kind in row.types]
    made = dict(zip(_ROLES, (ids, mask, types, positions * mask, lengths), strict=True))
    roles = zip(specs, roles_of([spec["name"] for spec in specs]), strict=True)
    return [made[str(role)].astype(spec["dtype"] or "int64") for spec, role in roles], mask


class TextNetwork:
    def __init__(
        self, network: Network, config: Config, probe: Row, limit: int | None, trained_width: int
    ) -> None:
        """`trained_width` is that of all training batches, or 0 if they were as wide as needed."""
        self._network, self._config, self._probe = network, config, probe
        self._fixed, self._trained_width = fixed_width(network.graph.inputs), trained_width
        self.limit = self._fixed or limit

    def _run(self, rows: Sequence[Row], width: int) -> list[Arrays]:
        graph, config = self._network.graph, self._config
        arrays, mask = padded(rows, graph.inputs, width, config["pad_value"], config["pad_side"])
        outputs = self._network.run(arrays)
        if any(array.shape[:1] != (len(rows),) for array in outputs):
            raise refuse("The network does not give one result for each text. Send token ids.")
        return unpadded(outputs, mask, graph)

    @cached_property
    def _ignores_padding(self) -> bool:
        """Not so with absolute positions behind left padding, or with a mean over all places."""
        length = len(self._probe.ids)
        width = min(length + _PROBE_PADDING, self.limit or length + _PROBE_PADDING)
        if self._fixed or width <= length:
            return False
        try:
            [alone], [among_padding] = (self._run([self._probe], n) for n in (length, width))
        except MlflowException:
            return False
        return agree(among_padding, alone, "twin")

    def _batches(self, lengths: list[int]) -> Iterator[tuple[list[int], int]]:
        """The places of rows of about one length, and the width that they get."""
        least = 0 if self._ignores_padding else self._fixed or self._trained_width
        size = self._config["batch_size"] if self._network.graph.by_row else 1
        places: list[int] = []
        width = padding = 0
        for place in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
            needed = max(lengths[place], least)
            padding += width - needed
            if size == "auto":
                is_full = (len(places) + 1) * width > _TOKENS_IN_A_BATCH or padding > _SPARE_TOKENS
            else:
                is_full = len(places) == size
            if places and (is_full or (padding and not self._ignores_padding)):
                yield places, width
                places = []
            if not places:
                width, padding = needed, 0
            places.append(place)
        if places:
            yield places, width

    def outputs(self, rows: Sequence[Row]) -> Iterator[tuple[int, Arrays]]:
        """The place of each row and its outputs, without padding, from the longest row down."""
        for places, width in self._batches([len(row.ids) for row in rows]):
            yield from zip(places, self._run([rows[at] for at in places], width), strict=True)
