"""A regressor, and a model that embeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...reports.findings import Findings, ratio
from ...reports.regression import RegressionScores
from ...serving.errors import refuse
from ..data.examples import Example
from .base import USUAL_LABELS, Scorer, as_numbers, as_value


class Numbers(Scorer):
    tasks, params, main = ("regression",), {"output": "raw"}, "r2"

    def begin(self) -> None:
        self._tally: RegressionScores | None = None

    def truth(self, label: Any) -> Any:
        given = as_value(label)
        return as_numbers(
            list(given.values()) if isinstance(given, dict) else given, "a label"
        ).ravel()

    def arrays(self, examples: Sequence[Example], truths: Any, answers: Any) -> tuple[Any, Any]:
        scored = self.model.graph.scored
        rows = [np.ravel([*a.values()][scored] if isinstance(a, Mapping) else a) for a in answers]
        for example, truth, row in zip(examples, truths, rows, strict=True):
            if len(truth) != len(row):
                raise refuse(
                    f"{example.place}: its label has {len(truth)} numbers, and the model gives "
                    f"{len(row)}. `targets` can name several columns."
                )
            if not np.isfinite(row).all():
                raise refuse(f"{example.place}: the network gives a number that is not finite.")
        return np.array(truths), np.array(rows, float)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        true, found = self.arrays(examples, truths, answers)
        self._tally = self._tally or RegressionScores(true.shape[1], self.worst)
        self._tally.add(found, true, self.shown(examples))
        self.count((true - found) ** 2)

    def score_of(self, sums: np.ndarray) -> np.ndarray:
        assert self._tally
        return -(sums * ratio(np.ones(sums.shape[1]), self._tally.variances, 1.0)).mean(axis=1)

    def obstacle(self, other: Any) -> str | None:
        is_constant = self._tally and not (self._tally.variances > 0).all()
        return "r2 needs labels that differ from row to row" if is_constant else None

    def findings(self) -> Findings:
        assert self._tally
        return self._tally.findings(None)


class Vectors(Numbers):
    """The right answer is another model's vector."""

    tasks, main = ("embedding", "llm/v1/embeddings"), "cosine"  # type: ignore[assignment]
    label_names = (["embedding"], *USUAL_LABELS)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        true, found = self.arrays(examples, truths, answers)
        lengths = np.linalg.norm(true, axis=1) * np.linalg.norm(found, axis=1)
        cosines = np.where(
            lengths > 0, ratio((true * found).sum(1), lengths), (true == found).all(1)
        )
        self.count(np.column_stack([cosines, np.ones(len(true))]))

    def score_of(self, sums: np.ndarray) -> np.ndarray:
        return Scorer.score_of(self, sums)

    def findings(self) -> Findings:
        return Findings({self.main: float(self.score_of(self.blocks().sum(0, keepdims=True))[0])})
