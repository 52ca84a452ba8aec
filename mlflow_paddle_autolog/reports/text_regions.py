"""The report of a text detector or a page reader. Regions are matched as in PaddleOCR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .findings import Findings, NoReport
from .marks import Canvas, Mark, WorstMarks
from .samples import WorstRows
from .text_lines import likeness

_LEAST_OVERLAP = 0.5


class Region(NamedTuple):
    points: Any
    text: str = ""
    is_ignored: bool = False  # as illegible text is, with whatever is found in it
    page: int = 0


def _matched(true: Sequence[Region], found: Sequence[Region]) -> tuple[dict[int, int], Any, Any]:
    """The place in `found` by that in `true`, and for both whether each region counts."""
    import shapely

    ours, theirs = (
        np.array([shapely.Polygon(each.points) for each in regions], object)
        for regions in (true, found)
    )
    is_true, is_found = shapely.is_valid(ours), shapely.is_valid(theirs)  # none crosses itself
    near = shapely.STRtree(theirs).query(ours).T.tolist() if len(ours) else []
    pairs = [
        (one, other, ours[one].intersection(theirs[other]).area)
        for one, other in sorted(near)
        if is_true[one] and is_found[other] and true[one].page == found[other].page
    ]
    is_true &= np.array([not each.is_ignored for each in true], bool)
    for one, other, shared in pairs:
        if true[one].is_ignored and shared > _LEAST_OVERLAP * theirs[other].area:
            is_found[other] = False
    matches: dict[int, int] = {}
    taken = set()
    for one, other, shared in pairs:
        is_free = is_true[one] and is_found[other] and one not in matches and other not in taken
        if is_free and shared > _LEAST_OVERLAP * (ours[one].area + theirs[other].area - shared):
            matches[one] = other
            taken.add(other)
    return matches, is_true, is_found


def _marks(regions: Sequence[Region], counts: Any, right: set[int], shows: bool) -> list[Mark]:
    return [
        Mark(each.points, each.text * shows, at in right if counts[at] else None)
        for at, each in enumerate(regions)
    ]


class RegionScores(WorstMarks):
    def __init__(self, worst: WorstRows, *, reads: bool = False) -> None:
        """If the model `reads`, a region is right only with the right text."""
        super().__init__(worst)
        self._reads, self._sums = reads, np.zeros(5)

    def add(self, true: Sequence[Region], found: Sequence[Region], canvas: Canvas) -> list[int]:
        """Returns how many regions are right, how many were found, and how many there are."""
        matches, is_true, is_found = _matched(true, found)
        alike = {
            one: likeness(found[other].text, true[one].text) if self._reads else 1
            for one, other in matches.items()
        }
        right = {one for one in matches if alike[one] == 1}
        counts = [len(right), int(is_found.sum()), int(is_true.sum())]
        self._sums += [*counts, len(matches), sum(alike.values())]
        if self.worst.limit:
            both = (true, is_true, right), (found, is_found, {matches[one] for one in right})
            # The canvas has the first page.
            labelled, predicted = (
                [m for m, r in zip(_marks(*each, self._reads), each[0], strict=True) if not r.page]
                for each in both
            )
            self.offer(labelled, predicted, canvas)
        return counts

    def findings(self, classes: Sequence[Any] | None = None) -> Findings:
        right, found, true, matched, alike = self._sums.tolist()
        if not true:
            raise NoReport
        scores = {"hmean": 2 * right / (found + true), "precision": right / max(found, 1)}
        scores["recall"] = right / true
        if self._reads:
            scores["detection_hmean"] = 2 * matched / (found + true)
            scores["norm_edit_dis"] = alike / (found + true - matched)
        self.add_samples(findings := Findings(scores))
        return findings
