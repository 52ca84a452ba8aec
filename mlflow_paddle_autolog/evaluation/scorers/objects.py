"""A detector, and an instance segmenter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...reports import coco
from ...reports.findings import Findings, NoReport, weakest
from ...reports.objects import WorstObjects
from ...serving.config import is_count
from ..data.examples import BadExample, Example, naming
from .base import Scorer, as_numbers, as_value


def _with_area(box: Sequence[float], index: int) -> dict[str, Any]:
    left, top, right, bottom = box
    sides = [right - left, bottom - top]
    return {"bbox": [left, top, *sides], "area": sides[0] * sides[1], "category_id": index}


def _mask_of(given: Any, size: Sequence[int]) -> dict[str, Any]:
    if isinstance(given, list):  # pycocotools would take two points for a box
        given = [as_numbers(each, "a polygon").ravel().tolist() for each in given]
        given = [each for each in given if len(each) > 4] or {
            "size": size,
            "counts": [size[0] * size[1]],
        }
    try:
        mask = coco.as_rle(given, *size)
    except Exception as error:  # the library raises that very class
        raise BadExample(f"a segmentation cannot be read ({error!r})") from None
    if list(mask["size"]) != list(size):
        raise BadExample(f"a segmentation has the size {mask['size']}, and the picture {size}")
    return mask


def _check_size(picture: Any, listed: Sequence[int] | None) -> None:
    """Its orientation may have swapped the sides."""
    if listed and isinstance(picture, Path):
        with Image.open(picture) as image:
            if sorted(image.size) != sorted(listed):
                sides = "{} x {} pixels, and is listed with {} x {}".format(
                    *image.size, *listed[::-1]
                )
                raise BadExample(f"{picture} has {sides}")


class Objects(Scorer):
    tasks, needs, class_score = ("boxes", "instances"), ("pycocotools",), "ap"
    params = {"output": "results", "threshold": 0.0, "mask_format": "rle"}  # noqa: RUF012
    label_names = (["boxes", "labels"],)

    def begin(self) -> None:
        self._boxes, self._drawn = coco.CocoScores("bbox"), WorstObjects(self.worst)
        self._masks = coco.CocoScores("segm") if self.model.task.name == "instances" else None
        self._have_masks: set[bool] = set()  # of the objects that were read

    def _annotation(self, given: dict[str, Any]) -> dict[str, Any]:
        if (box := as_numbers(given.get("bbox"), "a `bbox`")).shape != (4,):
            raise BadExample(f"a `bbox` has four numbers, not {box.size}")
        self._have_masks.add(bool(given.get("segmentation")))
        if len(self._have_masks) > 1 and self.model.task.name == "instances":
            raise BadExample("some objects have a `segmentation`, and others have none")
        area = as_numbers(given.get("area") or box[2] * box[3], "an `area`").sum()
        found = {
            "bbox": box.tolist(),
            "area": area,
            "iscrowd": int(given.get("iscrowd") in (1, "1")),
        }
        return given | found | {"category_id": self.classes.index(given["category_id"])}

    def truth(self, label: Any) -> Any:
        if isinstance(label, dict) and "objects" in label:
            return list(map(self._annotation, label["objects"])), label["size"] if all(
                map(is_count, label["size"])
            ) else None
        given = (
            {str(k).lower(): as_value(v) for k, v in label.items()}
            if isinstance(label, dict)
            else {}
        )
        if not {"boxes", "labels"} <= given.keys():
            is_voc = str(label).strip().lower().endswith(".xml")
            raise BadExample(
                "a detector is scored on COCO's JSON, or on a table with `boxes` and `labels`"
                + ". PaddleDetection's tools/x2coco.py converts VOC's files" * is_voc
            )
        boxes, names = as_numbers(given["boxes"], "`boxes`"), np.ravel(given["labels"]).tolist()
        if boxes.size != 4 * len(names):
            raise BadExample("`boxes` needs a left, top, right and bottom for each of `labels`")
        if ((boxes := boxes.reshape(-1, 4))[:, 2:] < boxes[:, :2]).any():
            raise BadExample("a box ends before it begins. It has a left, top, right and bottom")
        return list(map(self._annotation, map(_with_area, boxes.tolist(), names))), None

    def _add_masks(self, true: list[Any], size: Any, found: list[Any]) -> Any:
        """Returns the picture's size, if its objects have masks."""
        from pycocotools import mask

        if False in self._have_masks:
            self._masks = None
        if self._masks is None:
            return None
        drawn = found[0]["segmentation"]["size"] if found else None
        if (true and not size) or (drawn and size and drawn != size):
            raise BadExample(f"its `height` and `width` are {size}, and the model's masks' {drawn}")
        size = size or drawn or [1, 1]
        true = [each | {"segmentation": _mask_of(each["segmentation"], size)} for each in true]
        self._masks.add(true, [x | {"area": mask.area(x["segmentation"])} for x in found], size)
        return size

    def add(self, examples: Sequence[Example], truths: list[Any], answers: list[Any]) -> None:
        for example, (true, size), record in zip(examples, truths, answers, strict=True):
            found = list(
                map(_with_area, record["boxes"], self.classes.placed(record["class_ids"]).tolist())
            )
            for at, each in enumerate(found):
                each["score"] = record["scores"][at]
                each |= {"segmentation": record["masks"][at]} if "masks" in record else {}
            self._boxes.add(true, found)
            with naming(example.place):
                _check_size(example.input, size)
                size = self._add_masks(true, size, found)
            if self.worst.limit:
                both = coco.as_objects(true, size), coco.as_objects(found, size)
                names, canvas = (
                    self.classes.names or self.data.classes or (),
                    partial(self.canvas, example),
                )
                scored = both[1]._replace(scores=record["scores"])
                self._drawn.add(both[0], scored, names, self.model.config["threshold"], canvas)

    def blocks(self) -> np.ndarray:
        return np.array([[mean, 1] for mean in (self._masks or self._boxes).by_fold()])

    def findings(self) -> Findings:
        metrics, by_class = self._boxes.figures()
        if not metrics:
            raise NoReport
        known = dict(enumerate(self.classes.names or self.data.classes or ()))
        names = [str(known.get(at, at)) for at in by_class]
        table: dict[str, Any] = {"class": names, "ap": list(by_class.values())}
        self.main = "mask_map" if self._masks else "map"
        if self._masks:
            of_masks, by_class = self._masks.figures()
            metrics |= {f"mask_{name}": value for name, value in of_masks.items()}
            table["mask_ap"] = list(by_class.values())
        found = Findings(metrics, {"per_class.csv": table})
        note = f"mean {metrics['map']:.3f}"
        found.charts["ap.png"] = weakest("AP of each class's boxes", names, table["ap"], note)
        self._drawn.add_samples(found)
        return found
