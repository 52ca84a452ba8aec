"""The joints of the one person that fills a picture, as PaddleDetection's top-down networks see."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from .. import geometry, pictures
from ..batches import Batch
from ..config import Config
from ..graphs import Graph
from .boxes import Boxes, record_of
from .records import Decoding, Record


def _refined(heat: np.ndarray, x: int, y: int) -> np.ndarray:
    """The peak between the pixels: a Newton step on the logarithm of the smoothed map (DARK)."""
    peak = np.array([x, y], "float64")
    if not (1 < x < heat.shape[1] - 2 and 1 < y < heat.shape[0] - 2):
        return peak
    cv2 = pictures.opencv()
    smooth = cv2.GaussianBlur(heat.astype("float64"), (3, 3), 0, borderType=cv2.BORDER_CONSTANT)
    smooth = smooth.astype("float32")
    near = smooth[y - 2 : y + 3, x - 2 : x + 3] * (heat.max() / (smooth.max() or 1))
    down, across = np.gradient(np.log(np.maximum(near, 1e-10)).astype("float64"))
    curvature = np.array([[each[2, 2] for each in np.gradient(s)[::-1]] for s in (across, down)])
    if not np.linalg.det(curvature):
        return peak
    return peak - np.linalg.solve(curvature, [across[2, 2], down[2, 2]])


class Keypoints(Decoding):
    name, label = "keypoints", "keypoints"
    example: ClassVar[Record] = {**Boxes.example, "keypoints": [[[0.0]]]}
    fits_whole: ClassVar[bool] = False  # as in `geometry.centred`

    def misfit(self, graph: Graph) -> str | None:
        is_map = len(graph.scores["shape"] or ()) == 4 and "float" in graph.scores["dtype"]
        return None if is_map else "the network gives no map for each joint"

    def people(self, batch: Batch, row: int) -> tuple[np.ndarray, np.ndarray]:
        """For each person and joint x, y and a score, in the maps' pixels; and each one's score."""
        joints = []
        for heat in batch.outputs[0][row]:
            y, x = divmod(int(heat.argmax()), heat.shape[1]) if heat.max() > 0 else (0, 0)
            joints.append([*_refined(heat, x, y), heat.max()])
        return np.array([joints]), np.array([joints])[..., 2].mean(axis=1)

    def records(self, batch: Batch, graph: Graph, config: Config) -> Iterator[Record]:
        for row in range(batch.shape[0]):
            people, scores = self.people(batch, row)
            order = np.argsort(-scores, kind="stable")
            order = order[np.maximum(scores[order], 0) >= config["threshold"]]
            people, maps = people[order], batch.outputs[0].shape[2:]
            size = batch.histories[row][0][:2] if batch.histories else batch.shape[2:]
            # The suite measures from a whole pixel, also where the picture was laid by a half.
            laid = geometry.centred(size, maps, fits_whole=self.fits_whole, on_a_pixel=True)
            people[..., :2] = (people[..., :2] - laid[:, 2]) / laid[0, 0]
            seen = [p[p[:, 2] > 0, :2] if (p[:, 2] > 0).any() else p[:, :2] for p in people]
            boxes = np.reshape([[*each.min(axis=0), *each.max(axis=0)] for each in seen], (-1, 4))
            rows = np.column_stack([np.zeros(len(order)), scores[order], boxes])
            yield record_of(rows, graph, size) | {"keypoints": people.tolist()}
