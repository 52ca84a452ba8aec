"""Reads from a suite's `inference.yml` what its graph takes, and what its outputs mean."""

import string
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...model.facts import Description
from ...model.training_data import class_names
from ...parsing import section
from ...serving.graphs import Graph
from ...serving.tasks.text_lines import TextLines
from ...serving.tasks.text_regions import TextRegions
from .picture_steps import images_of

_KINDS = {
    "Topk": "multiclass",
    "ThreshOutput": "multiclass",
    "MultiLabelThreshOutput": "multilabel",
    "NormalizeFeatures": "embedding",
}
_OF_A_TEXT_DETECTOR = {
    "thresh",
    "max_candidates",
    "unclip_ratio",
    "use_dilation",
    "score_mode",
    "box_type",
}


def label_names(text: str, delimiter: str | None = None) -> list[str] | None:
    """Each line of a label file has a name, which may follow its index."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = (line.split(delimiter, maxsplit=1) for line in lines)
    by_index = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    indexes = [str(index) for index in range(len(lines))]
    return ([by_index[i] for i in indexes] if by_index.keys() == set(indexes) else lines) or None


def _threshold(given: object) -> dict[str, Any]:
    return {"threshold": given} if isinstance(given, float) and 0 <= given <= 1 else {}


def _undecodable(reason: str) -> Description:
    return Description("tensors", graph=Graph(images={"refusal": reason}))


def _of_object_detector(settings: Mapping[str, Any], names: Any) -> Description:
    if settings.get("metric") == "RBOX" or "tracker" in settings:
        return _undecodable(f"the outputs of {settings.get('arch')} are not plain boxes.")
    graph = Graph(classes=names or class_names(settings.get("label_list")))
    return Description("boxes", None, graph, _threshold(settings.get("draw_threshold")))


def _of_ocr(after: Mapping[str, Any], names: Any) -> Description:
    name = str(after["name"]).removeprefix("Distillation")
    if name == "CTCLabelDecode":
        known = names or after.get("character_dict") or string.digits + string.ascii_lowercase
        characters = [*map(str, known), " "]  # the space is last, if the network has it
        # As a list, a Chinese dictionary would make MLmodel slow to read.
        stored = "".join(characters) if {*map(len, characters)} == {1} else characters
        return Description(task=TextLines(stored, bool(after.get("right_to_left"))))
    if name == "DBPostProcess":
        task = TextRegions({key: v for key, v in after.items() if key in _OF_A_TEXT_DETECTOR})
        return Description(task=task, defaults=_threshold(after.get("box_thresh", 0.6)))
    if name == "ClsPostProcess":
        return Description("multiclass", graph=Graph(classes=class_names(names)))
    return _undecodable(f"PaddleOCR's {name} cannot be stored.")


def _of_classifier(after: Mapping[str, Any], names: Any) -> Description:
    name = next((name for name in reversed(_KINDS) if name in after), "")
    listed = (given := section(after, name)).get("label_list")
    if given.keys() & {"label_0", "label_1"}:
        listed = [given.get(f"label_{index}", str(index)) for index in (0, 1)]
    graph = Graph(classes=class_names(listed) or names)
    return Description(_KINDS.get(name, "auto"), None, graph, _threshold(given.get("threshold")))


def describe(settings: Mapping[str, Any], names: list[Any] | None) -> Description:
    """`names` are the classes, or the characters."""
    after, is_detector = section(settings, "PostProcess"), "Preprocess" in settings
    if is_detector:
        found = _of_object_detector(settings, names)
    else:
        found = (_of_ocr if "name" in after else _of_classifier)(after, names)
    if found.graph.images or not {"Preprocess", "PreProcess", "Deploy"} & settings.keys():
        return found
    graph = replace(found.graph, images=images_of(settings), by_row=not is_detector)
    return replace(found, graph=graph, is_suites=True)
