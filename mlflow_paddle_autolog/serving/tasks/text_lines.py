"""The text in a picture of one line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..batches import Batch
from ..config import Config
from ..graphs import Graph
from .records import Decoding, Record

# In a line that is written from right to left, these still run from left to right.
_LEFT_TO_RIGHT = re.compile(r"[a-zA-Z0-9 :*./%+-]+|.")


@dataclass(frozen=True)
class TextLines(Decoding):
    name, label = "text-lines", "text"
    example: ClassVar[Record] = {"text": "", "score": 0.0}

    characters: Sequence[str]
    right_to_left: bool = False

    def misfit(self, graph: Graph) -> str | None:
        if graph.outputs[1:]:
            return "the network has several outputs"
        # It also has the blank, and may lack the space.
        count, known = (graph.scores["shape"] or [-1])[-1], len(self.characters)
        if count in (-1, known, known + 1):
            return None
        return f"the network has {count:,} classes, and its dictionary {known - 1:,} characters"

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        """Greedy CTC decoding: repeats are merged, and class 0 is the blank."""
        for chances in batch.outputs[0]:
            best = chances.argmax(axis=1)
            kept = (best != 0) & (np.diff(best, prepend=0) != 0)
            text = "".join(self.characters[index - 1] for index in best[kept])
            if self.right_to_left:
                text = "".join(reversed(_LEFT_TO_RIGHT.findall(text)))
            yield {"text": text, "score": float(chances.max(axis=1)[kept].mean()) if text else 0.0}
