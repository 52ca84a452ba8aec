"""Reads from PaddleDetection's settings what its graph takes, and what its outputs mean."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...serving.graphs import Graph
from ...serving.transforms import Step
from ..facts import Description
from ..training_data import class_names
from .meanings import threshold_of, undecodable
from .picture_steps import IMAGENET, height_and_width, normalize, resize, stored

_BY_OPENCVS_NUMBER = ("nearest", "bilinear", "bicubic", "area", "lanczos")
_KINDS = {"SOLOv2": "instances", "HRNet": "keypoints", "HigherHRNet": "grouped-keypoints"}


def _steps(operations: list[Mapping[str, Any]]) -> Iterator[Step]:
    for given in operations:
        if (name := given["type"]) == "Resize":
            kind = "within" if given.get("keep_ratio", True) else "size"
            size: Any = {kind: height_and_width(given["target_size"])[::-1]}
            yield resize(_BY_OPENCVS_NUMBER[given.get("interp", 1)], **size)
        elif name == "NormalizeImage":
            is_shifted = given.get("norm_type", "mean_std") == "mean_std"
            shift = {**IMAGENET, **given} if is_shifted else {"mean": 0, "std": 1}
            yield from normalize(shift, 1 / 255 if given.get("is_scale", True) else 1)
        elif name == "Pad":
            fill = np.array(given.get("fill_value", 127.5), float).tolist()
            yield {"op": "divide", "by": 1}  # so that the fill is not rounded
            yield {"op": "pad", "size": height_and_width(given["size"])[::-1], "fill": fill}
        elif name == "PadStride":
            yield {"op": "pad", "multiple_of": max(given["stride"], 1), "fill": 0}
        elif name == "TopDownEvalAffine" and not given.get("use_udp"):
            yield {"op": "warp", "library": "opencv", "size": height_and_width(given["trainsize"])}
        elif name == "EvalAffine":
            yield {"op": "warp", "library": "opencv", "short_side": int(given["size"])}
        elif name != "Permute":
            raise ValueError(f"the step {name}")


def describe(settings: Mapping[str, Any], names: list[Any] | None) -> Description:
    if settings.get("metric") == "RBOX" or "tracker" in settings:
        return undecodable(f"the outputs of {settings.get('arch')} are not plain boxes.")
    graph = Graph(
        classes=names or class_names(settings.get("label_list")),
        images=stored(lambda: _steps(settings["Preprocess"])),
    )
    kind = "instances" if settings.get("mask") else _KINDS.get(str(settings.get("arch")), "boxes")
    # The suite returns every pose, and its threshold is for drawing the joints.
    defaults = threshold_of(0.0 if "keypoints" in kind else settings.get("draw_threshold"))
    return Description(kind, None, graph, defaults, is_suites=True)
