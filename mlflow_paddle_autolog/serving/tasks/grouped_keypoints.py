"""The joints of everyone in a picture. HigherHRNet tags each, and like tags are one person."""

from dataclasses import dataclass, field

import numpy as np

from ..batches import Batch
from ..graphs import Graph
from .keypoints import Keypoints

# As in PaddleDetection's own deployment.
_LEAST_HEAT, _FARTHEST_TAG = 0.2, 1.0


@dataclass
class _Person:
    joints: dict[int, tuple[int, float]] = field(default_factory=dict)  # a flat place, and a score
    tags: list[np.ndarray] = field(default_factory=list)

    @property
    def tag(self) -> np.ndarray:
        return np.mean(self.tags, axis=0)


def _matched(tags: np.ndarray, heats: np.ndarray, people: list[_Person]) -> dict[int, _Person]:
    """Whose each of one joint's peaks is. Where tags are about as near, the hotter peak wins."""
    from scipy.optimize import linear_sum_assignment

    distances = np.linalg.norm(tags[:, None] - [each.tag for each in people], axis=2)
    costs = distances.round() * 100 - heats[:, None]
    # Ties are common. With a free column for each surplus peak, they fall as in the suite.
    costs = np.pad(costs, [(0, 0), (0, max(len(tags) - len(people), 0))])
    pairs = (
        pair for pair in zip(*linear_sum_assignment(costs), strict=True) if pair[1] < len(people)
    )
    return {peak: people[at] for peak, at in pairs if distances[peak, at] < _FARTHEST_TAG}


def _grouped(tags: np.ndarray, heats: np.ndarray, places: np.ndarray) -> list[_Person]:
    people: dict[float, _Person] = {}  # by the tag that each began with
    for joint, is_peak in enumerate(heats > _LEAST_HEAT):
        found, scores = places[joint, is_peak], heats[joint, is_peak]
        own, known = tags[joint, found], list(people.values())[: len(is_peak)]
        owners = _matched(own, scores, known) if known and found.size else {}
        for peak, tag in enumerate(own):
            person = owners.get(peak) or people.setdefault(float(tag[0]), _Person())
            person.joints[joint] = found[peak], scores[peak]
            person.tags.append(tag)
    return list(people.values())


def _point(heat: np.ndarray, place: int) -> list[float]:
    """A quarter of a pixel from its middle, towards the hotter neighbour."""
    y, x = divmod(int(place), heat.shape[1])

    def along(line: np.ndarray, at: int) -> float:
        return at + (0.75 if line[min(at + 1, len(line) - 1)] > line[max(at - 1, 0)] else 0.25)

    return [along(heat[y], x), along(heat[:, x], y)]


class GroupedKeypoints(Keypoints):
    name, fits_whole = "grouped-keypoints", True

    def misfit(self, graph: Graph) -> str | None:
        is_known = [len(spec["shape"] or ()) for spec in graph.outputs] == [4, 5, 3, 3]
        return None if is_known else "the network gives no maps of joints and of their tags"

    def requirements(self, graph: Graph) -> list[str]:
        return [*super().requirements(graph), "scipy"]

    def people(self, batch: Batch, row: int) -> tuple[np.ndarray, np.ndarray]:
        maps, tags, heats, places = (output[row] for output in batch.outputs)
        tags = tags.reshape(len(maps), maps[0].size, -1)
        people = _grouped(tags, heats, places)
        points = np.zeros((len(people), len(maps), 3))
        for person, own in zip(people, points, strict=True):
            for joint, heat in enumerate(maps):
                if (peak := person.joints.get(joint)) is None:  # it may be weak, but well tagged
                    fit = heat.ravel() - np.linalg.norm(tags[joint] - person.tag, axis=1).round()
                    peak = int(fit.argmax()), fit.max()
                if peak[1] > 0:
                    own[joint] = *_point(heat, peak[0]), peak[1]
        sums = [sum(score for _, score in person.joints.values()) for person in people]
        return points, np.array(sums, "float64") / len(maps)
