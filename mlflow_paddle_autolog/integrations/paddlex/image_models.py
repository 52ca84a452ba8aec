"""Reads from `inference.yml` how one of PaddleX's image models takes pictures and names classes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...flavor import image_input, training_data, usage
from ...flavor.contents import Contents
from ...flavor.runtime.transforms import Step, interpolation_named, to_channels_first

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_KNOWN_METHODS = {"nearest", "bilinear", "bicubic", "lanczos", "area", "box"}


def _size(given: Any) -> list[int]:
    """PaddleX writes the width first."""
    width, height = [given] * 2 if isinstance(given, int) else given
    return [int(height), int(width)]


def _resize(method: str, backend: str = "cv2", **size: Any) -> Step:
    if (method := interpolation_named(method)) not in _KNOWN_METHODS:
        raise ValueError(f"the interpolation {method!r}")
    library = {"cv2": "opencv", "pil": "pillow"}[backend]
    return {"op": "resize", "library": library, "interpolation": method, **size}


def _normalize(given: Mapping[str, Any], scale: Any = 1 / 255) -> list[Step]:
    above, _, below = str(scale).partition("/")  # it may be written as 1.0/255.0
    mean, std = (np.array(given[name], float).ravel().tolist() for name in ("mean", "std"))
    return [
        {"op": "divide", "by": float(below or 1) / float(above)},
        {"op": "normalize", "mean": mean, "std": std, "channels_first": False},
    ]


def _of_classifier(operations: list[Mapping[str, Any]]) -> Iterator[Step]:
    for name, given in (pair for each in operations for pair in each.items()):
        given = given or {}
        if name == "ResizeImage":
            short = given.get("resize_short")
            size = {"short_side": int(short)} if short else {"size": _size(given["size"])}
            yield _resize(given.get("interpolation", "linear"), given.get("backend", "cv2"), **size)
        elif name == "CropImage":
            yield {"op": "center_crop", "size": _size(given.get("size", 224)), "rounding": "down"}
        elif name == "NormalizeImage" and given.get("order") != "chw":
            yield from _normalize(_IMAGENET | given, given.get("scale") or 1 / 255)
        elif name != "ToCHWImage":
            raise ValueError(f"the step {name}")


def _of_segmenter(operations: list[Mapping[str, Any]]) -> Iterator[Step]:
    for given in operations:
        if given["type"] == "Resize":
            kind = "within" if given.get("keep_ratio", True) else "size"
            size = {kind: _size(given["target_size"]), "multiple_of": given.get("size_divisor", 32)}
            yield _resize(given.get("interp", "linear"), **size)
        elif given["type"] == "Normalize":
            yield from _normalize({"mean": 0.5, "std": 0.5, **given})
        else:
            raise ValueError(f"the step {given['type']}")


def _images(settings: Mapping[str, Any]) -> dict[str, Any]:
    try:
        if "PreProcess" in settings:
            steps = list(_of_classifier(settings["PreProcess"]["transform_ops"]))
        else:
            steps = list(_of_segmenter(settings["Deploy"]["transforms"]))
    except (ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError) as error:
        what = error if isinstance(error, ValueError) else f"settings ({error!r})"
        return {"refusal": f"its inference.yml has {what}, which cannot be stored."}
    reading = {"library": "opencv", "mode": "RGB"}
    return {"reading": reading, "steps": [*steps, to_channels_first()]}


def _label_names(text: str) -> list[str] | None:
    """Each line of `label_dict.txt` has a name, which may follow its index."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = [line.split(maxsplit=1) for line in lines]
    is_numbered = all(pair[0] == str(n) and len(pair) == 2 for n, pair in enumerate(pairs))
    return ([pair[1] for pair in pairs] if is_numbered else lines) or None


def describe(contents: Contents, settings: Mapping[str, Any], label_file: str) -> None:
    """`label_file` is the text of `label_dict.txt`, which any kind of model may have."""
    manifest, names = contents.manifest, None
    takes_a_picture = [len(spec["shape"]) for spec in manifest.inputs] == [4]
    if takes_a_picture and {"PreProcess", "Deploy"} & settings.keys():
        manifest.images, manifest.by_row = _images(settings), True
        manifest.largest_value = image_input.largest_value(manifest, None)
    after = settings.get("PostProcess")
    for name in ("Topk", "MultiLabelThreshOutput"):
        if isinstance(after, Mapping) and isinstance(given := after.get(name), Mapping):
            names = training_data.class_names(given.get("label_list"))
            contents.config["task"] = "multiclass" if name == "Topk" else "multilabel"
            if isinstance(threshold := given.get("threshold"), float) and 0 <= threshold <= 1:
                contents.config["threshold"] = threshold
    usage.note_classes(contents, names or _label_names(label_file), are_given=False)
