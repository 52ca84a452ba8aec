"""Turns the preprocessing that a suite's `inference.yml` describes into a model's own steps."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...serving.transforms import Step, interpolation_named, to_channels_first

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_KNOWN_METHODS = {"nearest", "bilinear", "bicubic", "lanczos", "area", "box"}
_BY_OPENCVS_NUMBER = ("nearest", "bilinear", "bicubic", "area", "lanczos")
_WIDEST_LINE = 3200  # as in PaddleX
# How PaddleOCR and PaddleX deploy a text detector whose settings name no size.
_PAGE_SIZE = {"limit_side_len": 960, "limit_type": "max"}


def _size(given: Any) -> list[int]:
    """PaddleClas and PaddleSeg write the width first."""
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


def named_operations(operations: list[Mapping[str, Any]]) -> list[tuple[str, Mapping[str, Any]]]:
    return [(name, given or {}) for each in operations for name, given in each.items()]


def _of_line(given: Mapping[str, Any], widest: int) -> Iterator[Step]:
    _, height, width = map(int, given["image_shape"])
    if given.get("padding", True):
        yield _resize("linear", line_height=height, widths=[width, max(width, widest)])
    else:
        yield _resize("linear", size=[height, width])
    yield from _normalize({"mean": 0.5, "std": 0.5})
    yield {"op": "pad", "least_width": width, "fill": 0}


def _uses_pillow(decoding: Mapping[str, Any]) -> bool:
    return str(decoding.get("backend")).lower() == "pil"


def _of_classifier_or_ocr(settings: Mapping[str, Any]) -> Iterator[Step]:
    for name, given in named_operations(settings["PreProcess"]["transform_ops"]):
        if name == "DecodeImage":
            is_rgb = given.get("to_rgb", True) if given.get("to_np", True) else _uses_pillow(given)
            if given.get("img_mode") == "BGR" or not is_rgb:
                yield {"op": "reverse_last_axis"}
        elif name == "ResizeImage":
            short = given.get("resize_short")
            size = {"short_side": int(short)} if short else {"size": _size(given["size"])}
            method, backend = given.get("interpolation") or "linear", given.get("backend", "cv2")
            yield _resize(method, backend.lower(), **size)
        elif name == "CropImage":
            yield {"op": "center_crop", "size": _size(given.get("size", 224)), "rounding": "down"}
        elif name == "NormalizeImage" and given.get("order") != "chw":
            yield from _normalize({**_IMAGENET, **given}, given.get("scale") or 1 / 255)
        elif name in ("RecResizeImg", "SVTRRecResizeImg"):
            yield from _of_line(given, _WIDEST_LINE)
        elif name == "ClsResizeImg":
            yield from _of_line(given, given["image_shape"][2])
        elif name == "DetResizeForTest":
            limits = dict(given or _PAGE_SIZE)
            yield {"op": "text_resize", "library": "paddlex", "settings": limits}
        elif not (name in ("ToCHWImage", "KeepKeys") or name.endswith("LabelEncode")):
            raise ValueError(f"the step {name}")


def _of_detector(operations: list[Mapping[str, Any]]) -> Iterator[Step]:
    for given in operations:
        if (name := given["type"]) == "Resize":
            kind = "within" if given.get("keep_ratio", True) else "size"
            size: Any = {kind: _size(given["target_size"])[::-1]}
            yield _resize(_BY_OPENCVS_NUMBER[given.get("interp", 1)], **size)
        elif name == "NormalizeImage":
            is_shifted = given.get("norm_type", "mean_std") == "mean_std"
            shift = {**_IMAGENET, **given} if is_shifted else {"mean": 0, "std": 1}
            yield from _normalize(shift, 1 / 255 if given.get("is_scale", True) else 1)
        elif name == "Pad":
            fill = np.array(given.get("fill_value", 127.5), float).tolist()
            yield {"op": "divide", "by": 1}  # so that the fill is not rounded
            yield {"op": "pad", "size": _size(given["size"])[::-1], "fill": fill}
        elif name == "PadStride":
            yield {"op": "pad", "multiple_of": max(given["stride"], 1), "fill": 0}
        elif name != "Permute":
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


def _reading(decoding: Mapping[str, Any]) -> dict[str, Any]:
    if _uses_pillow(decoding):
        return {"library": "pillow", "mode": "RGB", "kinds": {"other": "plain"}}
    as_stored = {"upright": False} if decoding.get("ignore_orientation") else {}
    return {"library": "opencv", "mode": "RGB", **as_stored}


def images_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The `images` of a `Graph`: the steps, or why there are none."""
    reading = _reading({})
    try:
        if "PreProcess" in settings:
            steps = list(_of_classifier_or_ocr(settings))
            operations = dict(named_operations(settings["PreProcess"]["transform_ops"]))
            reading = _reading(operations.get("DecodeImage", {}))
        elif "Preprocess" in settings:
            steps = list(_of_detector(settings["Preprocess"]))
        else:
            steps = list(_of_segmenter(settings["Deploy"]["transforms"]))
    except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError) as error:
        what = error if isinstance(error, ValueError) else f"settings ({error!r})"
        return {"refusal": f"its inference.yml has {what}, which cannot be stored."}
    return {"reading": reading, "steps": [*steps, to_channels_first()]}
