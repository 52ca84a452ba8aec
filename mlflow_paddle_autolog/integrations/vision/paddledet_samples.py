"""Reads the objects that were found, and the true ones, out of PaddleDetection's evaluation."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...reports import coco
from ...reports.findings import as_array
from ...reports.objects import Objects, WorstObjects
from ...reports.samples import SamplesOnly, WorstRows
from ...upstream.callers import nearest_caller

_THRESHOLD = 0.5  # from which the suite draws an object


def _canvas(path: str) -> tuple[np.ndarray, None]:
    with Image.open(path) as image:
        return np.asarray((ImageOps.exif_transpose(image) or image).convert("RGB")), None


def _from_corner(masks: np.ndarray, size: tuple[int, int], at: int) -> np.ndarray:
    """A batch's masks are padded to its largest picture."""
    return masks[at, : size[0], : size[1]]


class DetectionSamples:
    """Those of one evaluation. Rotated boxes and keypoints give none."""

    def __init__(self, limit: int) -> None:
        self._worst = WorstObjects(WorstRows(limit))
        self.report = SamplesOnly(self._worst)
        self._records: dict[int, Any] = {}
        self._annotations: dict[int, list[Any]] = defaultdict(list)

    def _read(self, dataset: Any) -> None:
        self._records = {record["im_id"].item(): record for record in dataset.roidbs}
        self._names = sorted(dataset.cname2cid, key=dataset.cname2cid.get)
        # An evaluation's records have no objects where COCO's tools will read the file.
        if classes := getattr(dataset, "catid2clsid", None):
            for each in json.loads(Path(dataset.get_anno()).read_bytes()).get("annotations", ()):
                own = each | {"category_id": classes[each["category_id"]]}
                self._annotations[each["image_id"]].append(own)

    def _truth(self, picture: int, size: tuple[int, int] | None) -> Objects:
        if picture in self._annotations or "gt_bbox" not in (record := self._records[picture]):
            return coco.as_objects(self._annotations.get(picture, []), size)
        hard = np.ravel(record.get("difficult", ())).astype(bool).tolist()
        return Objects(record["gt_bbox"], record["gt_class"].ravel().tolist(), None, hard)

    def add_callers_batch(self) -> None:
        loop = nearest_caller(lambda frame: {"outs", "loader"} <= set(frame.f_code.co_varnames))
        data, outputs = (loop.f_locals.get(name) if loop else None for name in ("data", "outs"))
        if not (loop and isinstance(data, Mapping) and isinstance(outputs, Mapping)):
            return
        if not {"bbox", "bbox_num"} <= outputs.keys() or outputs["bbox"].shape[-1] > 6:
            return
        if not self._records:
            self._read(loop.f_locals["loader"].dataset)
        rows, counts = as_array(outputs["bbox"]), as_array(outputs["bbox_num"]).ravel()
        rows = rows if rows.shape[1:] == (6,) else np.empty((0, 6))  # as some say there are none
        masks = as_array(outputs["mask"]) if "mask" in outputs else None
        pictures = as_array(data["im_id"]).ravel().tolist()
        for picture, end, count in zip(pictures, counts.cumsum(), counts, strict=True):
            record, own = self._records[picture], rows[end - count : end]
            size = None if masks is None else (int(record["h"]), int(record["w"]))
            found = Objects(own[:, 2:], own[:, 0].tolist(), (own[:, 1] * (own[:, 0] >= 0)).tolist())
            if masks is not None and size:
                found = found._replace(mask=partial(_from_corner, masks[end - count : end], size))
            self._worst.worst.places = [Path(path := record["im_file"]).name]
            true = self._truth(picture, size)
            self._worst.add(true, found, self._names, _THRESHOLD, partial(_canvas, path))
