"""Turns the preprocessing that a suite's `inference.yml` describes into a model's own steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...parsing import section
from ...serving.transforms import Step, interpolation_named, to_channels_first

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_KNOWN_METHODS = {"nearest", "bilinear", "bicubic", "lanczos", "area", "box"}
_WIDEST_LINE = 3200  # as in PaddleX


def height_and_width(given: Any) -> list[int]:
    """PaddleClas and PaddleSeg write the width first."""
    width, height = [given] * 2 if isinstance(given, int) else given
    return [int(height), int(width)]


def resize(method: str, backend: str = "cv2", **size: Any) -> Step:
    if (method := interpolation_named(method)) not in _KNOWN_METHODS:
        raise ValueError(f"the interpolation {method!r}")
    library = {"cv2": "opencv", "pil": "pillow"}[backend]
    return {"op": "resize", "library": library, "interpolation": method, **size}


def normalize(given: Mapping[str, Any], scale: Any = 1 / 255) -> list[Step]:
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
        yield resize("linear", line_height=height, widths=[width, max(width, widest)])
    else:
        yield resize("linear", size=[height, width])
    yield from normalize({"mean": 0.5, "std": 0.5})
    yield {"op": "pad", "least_width": width, "fill": 0}


def _uses_pillow(decoding: Mapping[str, Any]) -> bool:
    return str(decoding.get("backend")).lower() == "pil"


def _of_classifier_or_ocr(settings: Mapping[str, Any]) -> Iterator[Step]:
    for name, given in named_operations(settings["PreProcess"]["transform_ops"]):
        if name == "DecodeImage":
            is_rgb = given.get("to_rgb", True) if given.get("to_np", True) else _uses_pillow(given)
            # PaddleOCR leaves OpenCV's order for any other spelling.
            if given.get("img_mode", "RGB") not in ("RGB", "GRAY") or not is_rgb:
                yield {"op": "reverse_last_axis"}
        elif name == "ResizeImage":
            short = given.get("resize_short")
            size = (
                {"short_side": int(short)} if short else {"size": height_and_width(given["size"])}
            )
            method, backend = given.get("interpolation") or "linear", given.get("backend", "cv2")
            yield resize(method, backend.lower(), **size)
        elif name == "CropImage":
            yield {
                "op": "center_crop",
                "size": height_and_width(given.get("size", 224)),
                "rounding": "down",
            }
        elif name == "NormalizeImage" and given.get("order") != "chw":
            yield from normalize({**IMAGENET, **given}, given.get("scale") or 1 / 255)
        elif name in ("RecResizeImg", "SVTRRecResizeImg"):
            yield from _of_line(given, _WIDEST_LINE)
        elif name == "ClsResizeImg":
            yield from _of_line(given, given["image_shape"][2])
        elif name == "DetResizeForTest":
            yield {"op": "text_resize", "library": "opencv", "settings": dict(given)}
        elif not (name in ("ToCHWImage", "KeepKeys") or name.endswith("LabelEncode")):
            raise ValueError(f"the step {name}")


def _of_segmenter(settings: Mapping[str, Any]) -> Iterator[Step]:
    # PaddleX, whose exports have a name, resizes bytes, and has defaults of its own.
    is_paddlex = "model_name" in section(settings, "Global")
    yield from [] if is_paddlex else [{"op": "divide", "by": 1}]
    for given in settings["Deploy"]["transforms"]:
        if (name := given["type"]) == "Resize":
            kind = "within" if given.get("keep_ratio", is_paddlex) else "size"
            size: Any = {kind: height_and_width(given.get("target_size", 512))}
            unit = given.get("size_divisor", 32 if is_paddlex else None)
            yield resize(given.get("interp", "linear"), **size, multiple_of=unit)
        elif name == "ResizeByShort" and "max_size" not in given:
            yield resize("linear", short_side=int(given["short_size"]))
        elif name == "ResizeByLong":
            yield resize("linear", long_side=[int(given["long_size"])] * 2)
        elif name == "LimitLong":
            limits = [given.get("min_long") or 1, given.get("max_long") or 2**31]
            yield resize("linear", long_side=list(map(int, limits)))
        elif name == "Padding":
            fill = float(given.get("im_padding_value", 127.5))
            yield {"op": "pad", "size": height_and_width(given["target_size"]), "fill": fill}
        elif name == "Normalize":
            yield from normalize({"mean": 0.5, "std": 0.5, **given})
        else:
            raise ValueError(f"the step {name}")


def _reading(decoding: Mapping[str, Any]) -> dict[str, Any]:
    if _uses_pillow(decoding):
        return {"library": "pillow", "mode": "RGB", "kinds": {"other": "plain"}}
    as_stored = {"upright": False} if decoding.get("ignore_orientation") else {}
    return {"library": "opencv", "mode": "RGB", **as_stored}


def stored(make_steps: Callable[[], Iterable[Step]], reading: Any = None) -> dict[str, Any]:
    """The `images` of a `Graph`: the steps, or why there are none."""
    try:
        return {"reading": reading or _reading({}), "steps": [*make_steps(), to_channels_first()]}
    except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError) as error:
        what = error if isinstance(error, ValueError) else f"settings ({error!r})"
        return {"refusal": f"its inference.yml has {what}, which cannot be stored."}


def images_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For the settings of a classifier, a segmenter or a network of PaddleOCR."""
    if "PreProcess" not in settings:
        return stored(lambda: _of_segmenter(settings))
    if "refusal" in (images := stored(lambda: _of_classifier_or_ocr(settings))):
        return images
    operations = dict(named_operations(settings["PreProcess"]["transform_ops"]))
    return images | {"reading": _reading(operations.get("DecodeImage", {}))}
