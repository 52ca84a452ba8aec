"""A classifier, with one label for each row or with several."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...reports.classification import OneLabel, SeveralLabels
from ...reports.confusion import MOST_CLASSES
from ...reports.findings import Findings
from ...serving.errors import refuse
from ...serving.tasks.multiclass import Multiclass
from ..data.examples import BadExample, Example
from .base import Scorer, as_value


class OneClass(Scorer):
    tasks: ClassVar[tuple[str, ...]] = ("multiclass",)
    takes_class_folders, main = True, "accuracy"

    def begin(self) -> None:
        self._has_chosen = "int" in str(self.model.graph.scores["dtype"])  # in the network
        self.params = {"output": "labels" if self._has_chosen else "probabilities"}
        self.tally: Any = None

    def truth(self, label: Any) -> Any:
        is_name = isinstance(label, str) and self.classes.has(label)
        if isinstance(label := label if is_name else as_value(label), list):
            if len(flat := np.ravel(np.array(label, object)).tolist()) == 1:
                return self.classes.index(flat[0])
            if flat.count(1) != 1 or flat.count(0) != len(flat) - 1:
                raise BadExample(f"its label, {repr(label)[:60]}, is not one class")
            return self.classes.position(flat.index(1))
        return self.classes.index(label)

    def probabilities(self, examples: Sequence[Example], truths: Any, answers: Any) -> np.ndarray:
        """In the model's own order."""
        if self._has_chosen:
            own = {name: at for at, name in enumerate(self.model.graph.classes or ())}
            if not own:
                raise refuse(
                    "The network gives no scores, and has no `classes`. Log it with those."
                )
            answers = np.eye(len(own), dtype="float32")[[own[name] for name in answers]]
        scores = np.array(answers)
        if (count := max(scores.shape[1], len(self.classes.names))) > MOST_CLASSES:
            raise refuse(f"The model has {count:,} classes, and up to {MOST_CLASSES:,} are scored.")
        for example, truth, row in zip(examples, truths, scores, strict=True):
            if np.isnan(row).any():
                raise refuse(f"{example.place}: the network gives NaN.")
            if (highest := np.max(truth, initial=0)) >= count:
                raise refuse(
                    f"{example.place}: there is no class {highest}; the model has {count:,}, "
                    "counted from 0. For a regressor, set `task` in model_config."
                )
        return scores

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        own = self.probabilities(examples, truths, answers)
        config = self.model.config | {"output": "labels"}
        chosen = self.classes.placed(Multiclass().choose(own, np.arange(own.shape[1]), config))
        scores = self.classes.spread(own).astype("float64")
        self.tally = self.tally or OneLabel(scores.shape[1], self.worst, None)
        self.tally.add(scores, labels := np.array(truths), self.shown(examples), chosen)
        self.count(np.column_stack([chosen == labels, np.ones(len(labels))]))

    def findings(self) -> Findings:
        found = self.tally.findings(self.classes.names or self.data.classes)
        if self._has_chosen:
            areas = ("roc_auc", "average_precision")
            found.metrics = {k: v for k, v in found.metrics.items() if not k.startswith(areas)}
            found.charts.pop("curves.png", None)
            for name in areas:
                del found.tables["per_class.csv"][name]
        return found


class SeveralClasses(OneClass):
    tasks, takes_class_folders, main = ("multilabel",), False, "f1_micro"

    def begin(self) -> None:
        super().begin()
        known = self.data.classes or self.classes.names
        self._width = len(known) if known else (self.model.graph.scores["shape"] or [0])[-1]
        self._forms: set[bool] = set()  # whether the rows that are numbers have been flags

    def _of_columns(self, cells: dict[str, Any]) -> list[int]:
        named = list(filter(self.classes.has, cells))
        if len(cells) != self._width > 0 or 0 < len(named) < len(cells):
            raise BadExample(f"`targets` has {list(cells)[:20]}, and not a column for each class")
        return self._of_flags(list(cells.values()), named or None)

    def truth(self, label: Any) -> Any:
        if self.classes.has(column := self.data.found.get("targets", "")):
            return self._of_columns({column: label})
        if isinstance(label, str) and self.classes.has(label):
            return [self.classes.index(label)]
        if isinstance(label := as_value(label), dict):
            return self._of_columns(label)
        if label is None or label != label:  # an empty cell
            return []
        if isinstance(label, str):
            label = [each for each in re.split(r"[,;|]", label) if each.strip()]
            label = label[0].split() if len(label) == 1 else label
        given = np.ravel(np.array(label, object)).tolist()
        are_numbers = given and all(_flag(each) is not None for each in given)
        are_flags = bool(are_numbers and len(given) == self._width)
        if are_numbers and self._width <= 2:  # only then can a list of classes look like flags
            self._forms.add(are_flags)
        if len(self._forms) > 1:
            raise BadExample(
                "some rows list classes, and some look like a 0 or 1 for each. Give names"
            )
        return self._of_flags(given, None) if are_flags else list(map(self.classes.index, given))

    def _of_flags(self, flags: list[Any], names: list[str] | None) -> list[int]:
        if None in (known := list(map(_flag, flags))):
            raise BadExample(f"{flags[known.index(None)]!r} is neither 0 nor 1")
        chosen = [at for at, is_set in enumerate(known) if is_set]
        return [
            self.classes.index(names[at]) if names else self.classes.position(at) for at in chosen
        ]

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        scores = self.classes.spread(self.probabilities(examples, truths, answers))
        has, threshold = np.zeros(scores.shape, bool), self.model.config["threshold"]
        for row, truth in zip(has, truths, strict=True):
            row[truth] = True
        self.tally = self.tally or SeveralLabels(scores.shape[1], self.worst, threshold)
        self.tally.add(scores, has * 1.0, self.shown(examples))
        gets = scores > threshold
        self.count(np.column_stack([2 * (has & gets).sum(1), has.sum(1) + gets.sum(1)]))


def _flag(cell: Any) -> bool | None:
    text = str(cell).strip().lower().removesuffix(".0")
    return {"0": False, "false": False, "1": True, "true": True}.get(text)
