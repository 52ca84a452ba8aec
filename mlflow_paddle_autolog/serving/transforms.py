"""Applies an evaluation transform that is stored as data: a list of steps, each with its `op`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from . import geometry
from .geometry import Change, GeometryHistory
from .pictures import BadPicture, check_size, opencv

Step = dict[str, Any]
LONGEST_SIDE = 4000  # of a text detector's input, as in PaddleOCR 3

_IN_OPENCV = {"bilinear": "LINEAR", "bicubic": "CUBIC", "lanczos": "LANCZOS4"}


def interpolation_named(name: str) -> str:
    """A step's name for a method, which the suites name as OpenCV does."""
    ours = {theirs: ours for ours, theirs in _IN_OPENCV.items()}
    return ours.get(name.upper(), name.lower())


def to_channels_first() -> Step:
    return {"op": "transpose", "order": [2, 0, 1]}


def _new_size(step: Step, height: int, width: int) -> list[int]:
    short, long = sorted((height, width))
    if "size" in step:
        size = list(step["size"])
    elif "line_height" in step:  # a line of text keeps its proportions, within two widths
        least, most = step["widths"]
        natural = step["line_height"] * (width / height)
        size = [step["line_height"], min(math.ceil(natural), max(int(natural), least), most)]
    elif step.get("rounding") == "down":
        size = [int(step["short_side"] * side / short) for side in (height, width)]
    else:
        if "short_side" in step:
            scale = step["short_side"] / short
        elif "long_side" in step:  # its least and its most
            scale = float(np.clip(long, *step["long_side"])) / long
        else:
            scale = min(min(step["within"]) / short, max(step["within"]) / long)
        size = [round(side * scale) for side in (height, width)]
    unit = step.get("multiple_of") or 1
    return [math.ceil(side / unit) * unit for side in size]


def _resize(array: np.ndarray, step: Step, max_pixels: int) -> tuple[np.ndarray, None]:
    height, width = _new_size(step, *array.shape[:2])
    check_size(height, width, max_pixels, "would be resized to")
    method = step["interpolation"]
    if step["library"] == "pillow":
        resized = np.asarray(
            Image.fromarray(array).resize((width, height), Image.Resampling[method.upper()])
        )
    elif step["library"] == "opencv":
        flag = getattr(cv2 := opencv(), f"INTER_{_IN_OPENCV.get(method, method.upper())}")
        # Copying a view with reversed channels would take longer than resizing it.
        order = -1 if array.ndim == 3 and array.strides[2] < 0 else 1
        stored = np.ascontiguousarray(array[..., ::order])
        resized = cv2.resize(stored, (width, height), interpolation=flag)
        resized = resized.reshape(height, width, *array.shape[2:])[..., ::order]
    else:
        resized = {"bilinear": geometry.bilinear}.get(method, geometry.nearest)(
            array, height, width
        )
    return resized.reshape(height, width, *array.shape[2:]), None


def _page_size(given: Mapping[str, Any], height: int, width: int) -> list[int]:
    """`given` are the settings of PaddleOCR's DetResizeForTest."""
    if "image_shape" in given:
        size = list(given["image_shape"])
        kept = math.ceil(width * size[0] / height / 32) * 32
        return [size[0], kept] if given.get("keep_ratio") else size
    short, long = sorted((height, width))
    if "resize_long" in given and "limit_side_len" not in given:
        scale = given["resize_long"] / long
        return [math.ceil(max(int(side * scale), 1) / 128) * 128 for side in (height, width)]
    limit = given.get("limit_side_len", 736)
    scales = {
        "min": max(limit / short, 1),
        "max": min(limit / long, 1),
        "resize_long": limit / long,
    }
    size = [int(side * scales[given.get("limit_type", "min")]) for side in (height, width)]
    if (shrinking := given.get("max_side_limit", LONGEST_SIDE) / max(size)) < 1:
        size = [int(side * shrinking) for side in size]
    return [max(round(side / 32), 1) * 32 for side in size]


def _text_resize(array: np.ndarray, step: Step, max_pixels: int) -> tuple[np.ndarray, None]:
    size = _page_size(step["settings"], *array.shape[:2])
    plain = {"size": size, "library": "opencv", "interpolation": "bilinear"}
    return _resize(array, plain, max_pixels)


def _warp(array: np.ndarray, step: Step, max_pixels: int) -> tuple[np.ndarray, None]:
    """For keypoints, whose task undoes it by itself."""
    is_whole, given = "short_side" in step, array.shape[:2]
    if is_whole:
        grown = [math.ceil(step["short_side"] / min(given) * side / 64) * 64 for side in given]
        grown[int(given[1] < given[0])] = step["short_side"]
    height, width = size = grown if is_whole else step["size"]
    check_size(height, width, max_pixels, "would be resized to")
    matrix = geometry.centred(given, size, fits_whole=is_whole, on_a_pixel=is_whole)
    return opencv().warpAffine(np.ascontiguousarray(array), matrix, (width, height)), None


def _center_crop(array: np.ndarray, step: Step, _: int) -> tuple[np.ndarray, tuple[int, int]]:
    whole: Any = math.floor if step.get("rounding") == "down" else round
    height, width = step["size"]
    top, left = whole((array.shape[0] - height) / 2), whole((array.shape[1] - width) / 2)
    return geometry.window(array, top, left, height, width, 0), (top, left)


def _pad(array: np.ndarray, step: Step, _: int) -> tuple[np.ndarray, tuple[int, int]]:
    height, width = array.shape[:2]
    if "size" in step:
        left, top, right, bottom = 0, 0, step["size"][1] - width, step["size"][0] - height
        if min(right, bottom) < 0:
            raise BadPicture(f"is larger than {step['size'][::-1]}, the size that it is padded to")
    elif "least_width" in step:
        left, top, right, bottom = 0, 0, max(step["least_width"] - width, 0), 0
    elif "multiple_of" in step:
        left, top, right, bottom = 0, 0, -width % step["multiple_of"], -height % step["multiple_of"]
    else:
        left, top, right, bottom = step["sides"]
    if step.get("mode", "constant") == "constant":
        size = height + top + bottom, width + left + right
        return geometry.window(array, -top, -left, *size, step["fill"]), (-top, -left)
    widths = [(top, bottom), (left, right), (0, 0)][: array.ndim]
    return np.pad(array, widths, step["mode"]), (-top, -left)


def _with_channels(array: np.ndarray) -> np.ndarray:
    return array[..., np.newaxis] if array.ndim == 2 else array


def _grayscale(array: np.ndarray, step: Step) -> np.ndarray:
    if step["library"] == "pillow":
        grey = np.asarray(Image.fromarray(array).convert("L"))
    else:
        cv2 = opencv()
        grey = cv2.cvtColor(np.ascontiguousarray(array), cv2.COLOR_RGB2GRAY)[..., np.newaxis]
    return grey if step["channels"] == 1 else _with_channels(grey).repeat(3, axis=2)


def _divide(array: np.ndarray, step: Step) -> np.ndarray:
    if step["by"] == 1 or array.ndim != 3 or array.shape[2] > 4:
        return array.astype("float32") / np.float32(step["by"])
    # Stored channel by channel, it is normalised several times as fast.
    planes = array.transpose(2, 0, 1).astype("float32", order="C")
    return np.divide(planes, np.float32(step["by"]), out=planes).transpose(1, 2, 0)


def _normalize(array: np.ndarray, step: Step) -> np.ndarray:
    shape = (-1, 1, 1) if step["channels_first"] else (1, 1, -1)
    mean, std = (np.array(step[name], "float32").reshape(shape) for name in ("mean", "std"))
    centred = array - mean
    return np.divide(centred, std, out=centred if std.size <= mean.size else None)


_OF_GEOMETRY: dict[str, Callable[[np.ndarray, Step, int], tuple[np.ndarray, Any]]] = {
    "resize": _resize,
    "center_crop": _center_crop,
    "pad": _pad,
    "warp": _warp,
    "text_resize": _text_resize,
}
_OF_VALUES: dict[str, Callable[[np.ndarray, Step], np.ndarray]] = {
    "divide": _divide,
    "grayscale": _grayscale,
    "normalize": _normalize,
    "reverse_last_axis": lambda array, step: array[..., ::-1],
    "transpose": lambda array, step: _with_channels(array).transpose(step["order"]),
}


def padded_like(steps: Sequence[Step], height: int, width: int) -> list[Step]:
    """A recogniser's steps, which now pad each line to the width that a line of this size gets."""
    widths = [_new_size(step, height, width)[1] for step in steps if "line_height" in step]
    return [
        step | {"least_width": max([step["least_width"], *widths])}
        if "least_width" in step
        else step
        for step in steps
    ]


def apply(
    steps: Sequence[Step], array: np.ndarray, max_pixels: int
) -> tuple[np.ndarray, GeometryHistory]:
    """Return the network's input for a decoded picture, and how its geometry was changed."""
    history, unchanged = [], [Change(array.shape[0], array.shape[1])]
    for step in steps:
        if step["op"] in _OF_VALUES:
            array = _OF_VALUES[step["op"]](array, step)
            continue
        before = array.transpose(1, 2, 0) if step.get("channels_first") else array
        after, corner = _OF_GEOMETRY[step["op"]](before, step, max_pixels)
        array = after.transpose(2, 0, 1) if step.get("channels_first") else after
        history.append(Change(before.shape[0], before.shape[1], corner))
    return array, history or unchanged
