"""Reads from a suite's `inference.yml` what its graph takes, and what its outputs mean."""

import string
from collections.abc import Mapping
from typing import Any

from ...flavor import image_input, training_data, usage
from ...flavor.contents import Contents
from ...parsing.settings_file import section
from .picture_steps import images_of

_CLASSIFIERS = {
    "Topk": "multiclass",
    "ThreshOutput": "multiclass",
    "MultiLabelThreshOutput": "multilabel",
}
_OF_A_DETECTOR = {"image", "im_shape", "scale_factor"}
_OF_A_TEXT_DETECTOR = {
    "thresh",
    "max_candidates",
    "unclip_ratio",
    "use_dilation",
    "score_mode",
    "box_type",
}


class _Undecodable(Exception):
    """Its text continues "... because"."""


def label_names(text: str, delimiter: str | None = None) -> list[str] | None:
    """Each line of a label file has a name, which may follow its index."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = (line.split(delimiter, maxsplit=1) for line in lines)
    by_index = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    indexes = [str(index) for index in range(len(lines))]
    return ([by_index[i] for i in indexes] if by_index.keys() == set(indexes) else lines) or None


def _note_threshold(contents: Contents, threshold: object) -> None:
    if isinstance(threshold, float) and 0 <= threshold <= 1:
        contents.config["threshold"] = threshold


def _as_object_detector(contents: Contents, settings: Mapping[str, Any], names: Any) -> None:
    manifest, outputs = contents.manifest, contents.outputs
    gives_boxes = len(outputs) > 1 and outputs[1].dtype.startswith("int")
    gives_boxes = gives_boxes and len(outputs[0].shape) == 2 and len(outputs[1].shape) == 1
    # The width of a row is not declared by every graph.
    gives_boxes = gives_boxes and (outputs[0].shape[1] == 6 or 1 in outputs[0].free)
    is_plain = settings.get("metric") != "RBOX" and "tracker" not in settings
    if not (gives_boxes and is_plain and {s["name"] for s in manifest.inputs} <= _OF_A_DETECTOR):
        raise _Undecodable(f"the outputs of {settings.get('arch')} are not plain boxes.")
    manifest.decoder = {"kind": "boxes"}
    manifest.classes = names or training_data.class_names(settings.get("label_list"))
    _note_threshold(contents, settings.get("draw_threshold"))


def _as_ocr(contents: Contents, after: Mapping[str, Any], names: Any) -> None:
    name = str(after["name"]).removeprefix("Distillation")
    if name == "CTCLabelDecode" and len(contents.outputs) == 1:
        known = names or after.get("character_dict") or string.digits + string.ascii_lowercase
        characters = [*map(str, known), " "]  # the space is last, if the network has it
        contents.manifest.decoder = {
            "kind": "text",
            # As a list, a Chinese dictionary would make MLmodel slow to read.
            "characters": "".join(characters) if {*map(len, characters)} == {1} else characters,
            "right_to_left": bool(after.get("right_to_left")),
        }
    elif name == "DBPostProcess":
        settings = {key: value for key, value in after.items() if key in _OF_A_TEXT_DETECTOR}
        contents.manifest.decoder = {"kind": "polygons", "settings": settings}
        _note_threshold(contents, after.get("box_thresh", 0.6))
    elif name == "ClsPostProcess":
        usage.note_classes(contents, training_data.class_names(names), are_given=False)
    else:
        raise _Undecodable(f"PaddleOCR's {name} cannot be stored.")


def _as_classifier(contents: Contents, after: Mapping[str, Any], names: Any) -> None:
    for name, task in _CLASSIFIERS.items():
        if name in after:
            given, contents.config["task"] = section(after, name), task
            listed = given.get("label_list")
            if given.keys() & {"label_0", "label_1"}:
                listed = [given.get(f"label_{index}", str(index)) for index in (0, 1)]
            names = training_data.class_names(listed) or names
            _note_threshold(contents, given.get("threshold"))
    usage.note_classes(contents, names, are_given=False)


def describe(contents: Contents, settings: Mapping[str, Any], names: list[Any] | None) -> None:
    """Note what `settings` say in the manifest. `names` are the classes, or the characters."""
    manifest, after = contents.manifest, section(settings, "PostProcess")
    is_detector = "Preprocess" in settings
    takes_a_picture = [len(spec["shape"]) for spec in manifest.inputs] == [4]
    try:
        if is_detector:
            _as_object_detector(contents, settings, names)
        elif "name" in after:
            _as_ocr(contents, after, names)
        else:
            _as_classifier(contents, after, names)
    except _Undecodable as reason:
        manifest.images = {"refusal": str(reason)}
        return
    if is_detector or (takes_a_picture and {"PreProcess", "Deploy"} & settings.keys()):
        manifest.images = images_of(settings, manifest.picture_input["shape"][-1])
        manifest.by_row = not is_detector
    if takes_a_picture:
        manifest.largest_value = image_input.largest_value(manifest, None)


def default_to_results(contents: Contents) -> str | None:
    """Make `results` the model's default output. Returns what to tell the user if it has none."""
    manifest = contents.manifest
    images = manifest.images or {"refusal": "its preprocessing is not known."}
    if "refusal" in images:
        return f"The model takes and gives tensors, because {images['refusal']}"
    if not (manifest.decoder or manifest.activation or "task" in contents.config):
        return "The model takes pictures and gives tensors, because its outputs are not classes."
    contents.config["output"] = "results"
    return None
