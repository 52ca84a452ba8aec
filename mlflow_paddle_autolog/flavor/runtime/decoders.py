"""Reads the outputs of a text recogniser, a text detector or an object detector."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from . import text_detection
from .batches import Batch
from .config import Config
from .engines import Arrays
from .errors import refuse
from .geometry import Trail
from .manifest import Manifest

Record = dict[str, Any]

# In a line that is written from right to left, these still run from left to right.
_LEFT_TO_RIGHT = re.compile(r"[a-zA-Z0-9 :*./%+-]+|.")
# The field of a record that `output="labels"` gives.
_LABELS = {"text": "text", "boxes": "labels"}


def _lines(batch: Batch, manifest: Manifest, _: Config) -> Iterator[Record]:
    """Greedy CTC decoding: repeats are merged, and class 0 is the blank."""
    settings = manifest.decoder or {}
    for chances in batch.outputs[0]:
        best = chances.argmax(axis=1)
        kept = (best != 0) & (np.diff(best, prepend=0) != 0)
        text = "".join(settings["characters"][index - 1] for index in best[kept])
        if settings.get("right_to_left"):
            text = "".join(reversed(_LEFT_TO_RIGHT.findall(text)))
        yield {"text": text, "score": float(chances.max(axis=1)[kept].mean()) if text else 0.0}


def _regions(batch: Batch, manifest: Manifest, config: Config) -> Iterator[Record]:
    settings = {**(manifest.decoder or {})["settings"], "box_thresh": config["threshold"]}
    for row, chances in enumerate(batch.outputs[0]):
        size = batch.trails[row][0][:2] if batch.trails else chances.shape[1:]
        polygons, scores = text_detection.polygons(chances, size, settings)
        yield {"polygons": polygons, "scores": scores}


def _objects(batch: Batch, manifest: Manifest, config: Config) -> Iterator[Record]:
    """Each row of the first output is a class, a score and a box; the second counts them."""
    rows, counts = batch.outputs[:2]
    rows = rows if rows.shape[1:] == (6,) else np.empty((0, 6))  # as some say that there are none
    for row, found in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
        found = found[(found[:, 0] >= 0) & (found[:, 1] > config["threshold"])]
        if batch.trails:
            height, width, _ = batch.trails[row][0]
            found[:, 2:] = found[:, 2:].clip(0, [width, height] * 2)
        found = found[(found[:, 4:] > found[:, 2:4]).all(axis=1)]
        found = found[np.argsort(-found[:, 1], kind="stable")]
        ids, names = found[:, 0].astype(int).tolist(), dict(enumerate(manifest.classes or ()))
        yield {
            "boxes": found[:, 2:].tolist(),
            "labels": [names.get(index, str(index)) for index in ids],
            "class_ids": ids,
            "scores": found[:, 1].tolist(),
        }


_DECODERS = {"text": _lines, "polygons": _regions, "boxes": _objects}


def finds_objects(manifest: Manifest) -> bool:
    return (manifest.decoder or {}).get("kind") == "boxes"


def inputs_for(pictures: np.ndarray, trails: list[Trail], manifest: Manifest) -> Arrays:
    """A detector is also told how large each picture was before padding, and by what it grew."""
    if len(manifest.inputs) == 1:
        return [pictures]
    before = np.array([trail[0][:2] for trail in trails], "float32")
    pads = ([change for change in trail if change.corner] for trail in trails)
    after = np.array([each[0][:2] if each else pictures.shape[2:] for each in pads], "float32")
    named = {"image": pictures, "im_shape": after, "scale_factor": after / before}
    return [named[spec["name"]] for spec in manifest.inputs]


def decode(run: Iterable[Batch], manifest: Manifest, config: Config) -> Any:
    kind, output = (manifest.decoder or {})["kind"], config["output"]
    if output != "results" and (output != "labels" or kind not in _LABELS):
        raise refuse(f"This model gives {kind}, not {output}. Ask for output='results' or 'raw'.")
    records: list[Record] = []
    for batch in run:
        if np.isnan(batch.outputs[0]).any():
            raise refuse(f"The network gives NaN in the batch that begins at row {len(records)}.")
        records += _DECODERS[kind](batch, manifest, config)
    return records if output == "results" else [record[_LABELS[kind]] for record in records]
