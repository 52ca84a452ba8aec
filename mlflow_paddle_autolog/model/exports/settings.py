"""Reads from a suite's `inference.yml` what its graph takes, and what its outputs mean."""

import string
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...parsing import label_names, section
from ...serving.graphs import Graph
from ...serving.tasks.series_windows import SeriesWindows
from ...serving.tasks.text_lines import TextLines
from ...serving.tasks.text_regions import TextRegions
from ..facts import Description
from ..training_data import class_names
from . import detectors
from .meanings import threshold_of, undecodable
from .picture_steps import images_of

_KINDS = {
    "Topk": "multiclass",
    "ThreshOutput": "multiclass",
    "MultiLabelThreshOutput": "multilabel",
    "NormalizeFeatures": "embedding",
}
_OF_A_TEXT_DETECTOR = {
    "thresh",
    "unclip_ratio",
    "use_dilation",
    "score_mode",
    "box_type",
}


def names_in(text: str, settings: Mapping[str, Any]) -> list[str] | None:
    """Those of `label_dict.txt`. A recogniser's is a dictionary, in which a space is a letter."""
    if "CTCLabelDecode" not in str((after := section(settings, "PostProcess")).get("name")):
        return label_names(text)
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return None if after.get("character_dict") else lines


def _of_ocr(settings: Mapping[str, Any], names: Any) -> Description:
    after = settings["PostProcess"]
    name = str(after["name"]).removeprefix("Distillation")
    if name == "CTCLabelDecode":
        known = names or after.get("character_dict") or string.digits + string.ascii_lowercase
        characters = [*map(str, known), " "]  # the space is last, if the network has it
        # As a list, a Chinese dictionary would make MLmodel slow to read.
        stored = "".join(characters) if {*map(len, characters)} == {1} else characters
        is_arabic = "arabic" in str(section(settings, "Global").get("model_name"))
        return Description(task=TextLines(stored, bool(after.get("right_to_left", is_arabic))))
    if name == "DBPostProcess":
        task = TextRegions({key: v for key, v in after.items() if key in _OF_A_TEXT_DETECTOR})
        return Description(task=task, defaults=threshold_of(after.get("box_thresh", 0.6)))
    if name == "ClsPostProcess":
        listed = names or after.get("label_list") or ["0", "180"]  # the suite's default
        return Description("multiclass", graph=Graph(classes=class_names(listed)))
    return undecodable(f"PaddleOCR's {name} cannot be stored.")


def _of_classifier(after: Mapping[str, Any], names: Any) -> Description:
    name = next((name for name in reversed(_KINDS) if name in after), "")
    listed = (given := section(after, name)).get("label_list")
    if given.keys() & {"label_0", "label_1"}:
        listed = [given.get(f"label_{index}", str(index)) for index in (0, 1)]
    graph = Graph(classes=class_names(listed) or names)
    return Description(_KINDS.get(name, "auto"), None, graph, threshold_of(given.get("threshold")))


def _series_reader(settings: Mapping[str, Any], has_scaler: bool) -> SeriesWindows | None:
    """How raw rows become the inputs of a time-series classifier."""
    info, shapes = section(settings, "info_params"), section(settings, "input_data")
    if set(shapes) != {"features", "pad_mask"} or not info.get("target_cols"):
        return None
    if settings.get("scale") and not has_scaler:
        return None
    keys, length = (info.get("group_id"), info.get("time_col")), shapes["pad_mask"][-1]
    scaler = "scaler.pkl" if settings.get("scale") else None
    return SeriesWindows(list(info["target_cols"]), *keys, length, scaler)


def describe(
    settings: Mapping[str, Any], names: list[Any] | None, *, has_scaler: bool = False
) -> Description:
    """`names` are the classes, or the characters."""
    if "Preprocess" in settings:
        return detectors.describe(settings, names)
    if "Deploy" in settings:
        ending = section(settings, "Deploy").get("output_op")
        graph = Graph(classes=names, activation="softmax" if ending == "softmax" else None)
        found = Description("segmentation", graph=graph)
    elif "name" in section(settings, "PostProcess"):
        found = _of_ocr(settings, names)
    else:
        found = _of_classifier(section(settings, "PostProcess"), names)
    if found.graph.images or not {"PreProcess", "Deploy"} & settings.keys():
        return replace(found, task=found.task or _series_reader(settings, has_scaler))
    graph = replace(found.graph, images=images_of(settings), by_row=True)
    return replace(found, graph=graph, is_suites=True)
