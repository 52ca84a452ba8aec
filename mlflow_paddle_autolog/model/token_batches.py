"""The sequences of ids that a network has trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..export.sample import Sample

_MOST_IDS = 2**21


class TokenBatches:
    """Kept until saving, since only a tokenizer tells padding from text. They are never stored."""

    def __init__(self, ids: int, mask: int | None) -> None:
        """Their places among the network's inputs."""
        self._places, self._room = (ids, mask), _MOST_IDS
        self.batches: list[tuple[np.ndarray, np.ndarray | None]] = []
        self.widths: set[int] = set()  # of all batches, kept or not

    @classmethod
    def like(cls, sample: Sample) -> "TokenBatches | None":
        """None unless the network takes sequences of integers."""
        places = {name: at for at, name in enumerate(sample.names)}
        at = places.get("input_ids", 0)
        is_ids = (
            sample.arrays and sample.arrays[at].ndim == 2 and sample.arrays[at].dtype.kind == "i"
        )
        return cls(at, places.get("attention_mask")) if is_ids else None

    def see_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        self.widths.update(size for shape in shapes[self._places[0] :][:1] for size in shape[1:2])

    def see(self, arrays: Mapping[Any, np.ndarray]) -> None:
        ids, mask = map(arrays.get, self._places)
        if ids is not None and ids.ndim == 2 and 0 < ids.size <= self._room:
            self._room -= ids.size
            is_token = mask == 1 if mask is not None and mask.shape == ids.shape else None
            self.batches.append((ids.astype("int32"), is_token))
