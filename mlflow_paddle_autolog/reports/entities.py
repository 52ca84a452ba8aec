"""The report of a token classifier. An entity is right if its type and both its ends are."""

from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from ..serving.text.tags import Entity, entities_in, tags_of
from .confusion import class_scores, macro_averages
from .findings import Findings, NoReport, weakest
from .samples import Inputs, WorstRows


class EntityScores:
    def __init__(self, classes: Sequence[Any], worst: WorstRows, ignored: int | None) -> None:
        self._names, self._tags = list(map(str, classes)), tags_of(classes)
        self._worst, self._ignored = worst, ignored
        self._counts: list[Counter[str]] = [Counter(), Counter(), Counter()]  # right, found, true
        self._tokens = self._right_tokens = 0

    def add(self, scores: np.ndarray, labels: np.ndarray, inputs: Inputs) -> None:
        if labels.size != scores[..., 0].size or labels.dtype.kind not in "iu":
            raise NoReport
        labels, predictions = labels.reshape(scores.shape[:2]), scores.argmax(axis=2)
        counts = (labels >= 0) & (labels < len(self._tags)) & (labels != self._ignored)
        if not np.isfinite(scores.max(axis=2)[counts]).all():
            raise NoReport
        self._tokens += int(counts.sum())
        self._right_tokens += int((labels == predictions)[counts].sum())
        mistakes = np.zeros(len(labels))
        for row, kept in enumerate(counts):
            found, true = (
                set(entities_in(map(self._tags.__getitem__, each[row][kept].tolist())))
                for each in (predictions, labels)
            )
            self.count(found, true)
            mistakes[row] = len(found ^ true)
        if self._worst.limit:
            both = {"label": labels, "prediction": predictions}
            self._worst.offer(
                np.where(counts.any(axis=1), mistakes, -np.inf),
                inputs,
                lambda i: {
                    k: " ".join(self._names[n] for n in v[i][counts[i]]) for k, v in both.items()
                },
            )

    def count(self, found: Set[Entity], true: Set[Entity]) -> None:
        for counter, entities in zip(self._counts, (found & true, found, true), strict=True):
            counter.update(entity.label for entity in entities)

    def findings(self, classes: Sequence[Any] | None) -> Findings:
        names = sorted(self._counts[1] | self._counts[2])
        totals = np.array([[counter[name] for name in names] for counter in self._counts])
        if not totals[2].any():
            raise NoReport
        scores, overall = class_scores(*totals), class_scores(*totals.sum(axis=1, keepdims=True))
        found = Findings({name: overall[name][0] for name in ("f1", "precision", "recall")})
        found.metrics |= macro_averages(scores, among=np.full(len(names), True))
        found.metrics["f1_weighted"] = float(np.average(scores["f1"], weights=totals[2]))
        if self._tokens:
            found.metrics["accuracy"] = self._right_tokens / self._tokens
        found.tables["per_class.csv"] = {"class": names, **scores}
        note = f"{totals[2].sum():,} entities, F1 {found.metrics['f1']:.3f}"
        found.charts["f1.png"] = weakest("F1 by entity type", names, scores["f1"], note)
        self._worst.describe(found)
        return found
