"""Finds entities in a sequence of tags such as `B-PER`. The model and the report both ask here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_OUTSIDE = "O"
# BILOU's last and unit, and BMES's middle, are BIOES under other letters.
_PLACES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_FORMS = (
    re.compile(r"(?P<place>[BIMELSU])[-_](?P<label>.+)", re.S),
    re.compile(r"(?P<label>.+)[-_](?P<place>[BIMELSU])", re.S),
    re.compile(r"(?P<place>[BIMELSU])(?P<label>)"),
)


class Tag(NamedTuple):
    place: str  # B, I, E, S or O
    label: str


class Entity(NamedTuple):
    label: str
    start: int
    end: int  # past its last tag


def _placed(names: Sequence[object]) -> list[re.Match[str] | None] | None:
    """By the form that most of them have. None if they are plain names, as parts of speech are."""
    readings = [[form.fullmatch(str(name)) for name in names] for form in _FORMS]
    found = max(readings, key=lambda matches: sum(map(bool, matches)))
    places = {_PLACES[match["place"]] for match in found if match}
    return found if places & {"B", "I"} and 2 * sum(map(bool, found)) >= len(names) else None


def are_tags(names: Sequence[object]) -> bool:
    return _placed(names) is not None


def tags_of(names: Sequence[object]) -> list[Tag]:
    """A name that tells no place in an entity makes one of each word."""
    return [
        Tag(_PLACES[match["place"]], match["label"] or "_")
        if match
        else Tag(_OUTSIDE if name == _OUTSIDE else "S", str(name))
        for name, match in zip(names, _placed(names) or [None] * len(names), strict=True)
    ]


def entities_in(tags: Iterable[Tag]) -> Iterator[Entity]:
    """As in CoNLL's evaluation, an entity may lack its `B` or its `E`."""
    start, last = 0, Tag(_OUTSIDE, "")
    for at, tag in enumerate([*tags, last]):
        if not (last.place in "BI" and tag.place in "IE" and tag.label == last.label):
            if last.place != _OUTSIDE:
                yield Entity(last.label, start, at)
            start = at
        last = tag
