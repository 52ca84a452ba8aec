"""A token classifier, whose entities are right if their type and both their ends are."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ...reports.entities import EntityScores
from ...reports.findings import Findings
from ...serving.config import is_integer
from ...serving.errors import refuse
from ...serving.text.tags import Entity, entities_in, tags_of
from ..data.examples import BadExample, Example
from .base import USUAL_LABELS, Scorer, as_value
from .class_names import ClassNames


def _parts(cell: Any) -> list[Any]:
    """PaddleNLP's files have the character 2 between them."""
    if isinstance(cell, str) and not cell.lstrip().startswith(('["', "[{", "[[", "[]")):
        return cell.split("\2") if "\2" in cell else cell.split()
    if not isinstance(cell := as_value(cell), list):
        raise BadExample(f"{repr(cell)[:60]} is no list of words, of tags or of entities")
    return cell


def _listed(text: str, entities: set[Entity]) -> str:
    in_order = sorted(entities, key=lambda each: each.start)
    return ", ".join(f"{text[start:end]} ({label})" for label, start, end in in_order)


class Entities(Scorer):
    tasks, main = ("token-classification",), "f1"
    label_names = (["entities"], ["ner_tags"], ["tags"], *USUAL_LABELS)

    def begin(self) -> None:
        if not (names := self.model.graph.classes):
            raise refuse("The model does not know the names of its tags. Log it with `classes`.")
        self._classes = ClassNames(names, self.leader.graph.classes, self.data)
        self._tags = tags_of(self._classes.names)
        self._types = {tag.label for tag in self._tags if tag.place != "O"}
        self._tally = EntityScores(names, self.worst, None)

    def _span(self, text: str, given: Any) -> Entity:
        if isinstance(given, dict):  # as the model answers, or as doccano exports
            keys = (("start", "start_offset"), ("end", "end_offset"), ("label", "type"))
            given = [given.get(key, given.get(other)) for key, other in keys]
        start, end, label = given if len(given) == 3 else (0, 0, "")
        if not (is_integer(start) and is_integer(end) and 0 <= start < end <= len(text)):
            raise BadExample(
                f"{given} is no start, end and label within its {len(text)} characters"
            )
        if str(label) not in self._types:
            raise BadExample(
                f"the model has no entity {label!r}. It has {sorted(self._types)[:20]}"
            )
        inside = text[start:end]  # the model's begin and end with no space
        start += len(inside) - len(inside.lstrip())
        return Entity(label, start, start + len(inside.strip()))

    def prepared(self, example: Example) -> Example:
        given, labels = example.input, _parts(example.label)
        if isinstance(given, dict):
            named = {str(key).lower(): cell for key, cell in given.items()}
            keys = [*map(str.lower, self.model.wanted.columns), "text", "tokens", "words"]
            if labels and not isinstance(labels[0], (dict, list)):
                keys = ["tokens", "words", *keys]
            given = next((named[key] for key in keys if key in named), None)
        if given is None:
            raise BadExample("it has neither `text` nor `tokens`")
        if isinstance(given, str) and all(isinstance(each, (dict, list)) for each in labels):
            return example._replace(input=given, label={self._span(given, x) for x in labels})
        if len(words := list(map(str, _parts(given)))) != len(labels):
            raise BadExample(f"it has {len(words)} words and {len(labels)} tags")
        gap = "" if self.model.config["by_character"] else " "
        starts = [0, *accumulate(len(word + gap) for word in words)]
        found = entities_in(self._tags[self._classes.index(each)] for each in labels)
        spans = {Entity(label, starts[a], starts[b] - len(gap)) for label, a, b in found}
        return example._replace(input=gap.join(words), label=spans)

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        found = [{Entity(x["label"], x["start"], x["end"]) for x in r["entities"]} for r in answers]
        pairs = list(zip(found, truths, strict=True))
        for ours, true in pairs:
            self._tally.count(ours, true)
        self.count([[2 * len(ours & true), len(ours) + len(true)] for ours, true in pairs])
        self.worst.offer(
            np.array([len(ours ^ true) for ours, true in pairs]),
            self.shown(examples),
            lambda i: {
                "label": _listed(examples[i].input, truths[i]),
                "prediction": _listed(examples[i].input, found[i]),
            },
        )

    def findings(self) -> Findings:
        return self._tally.findings(None)
