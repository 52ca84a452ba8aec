"""Translates the transforms of `paddle.vision` and of PaddleSeg into steps for a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..serving.transforms import Step, interpolation_named, to_channels_first

_OF_PADDLE = "paddle.vision.transforms.transforms"
_OF_PADDLESEG = "paddleseg.transforms.transforms"
# They keep a picture's size, and an evaluation does without them.
_AUGMENTATIONS = {
    *("RandomHorizontalFlip", "RandomVerticalFlip", "RandomRotation", "RandomAffine"),
    *("RandomPerspective", "RandomErasing", "ColorJitter", "BrightnessTransform"),
    *("ContrastTransform", "SaturationTransform", "HueTransform"),
    *("RandomNoise", "RandomBlur", "RandomDistort"),
}


class UnsupportedTransform(Exception):
    """The model cannot do what the transform does. The text follows the word "because"."""


def _name_in(module: str, transform: Any) -> str | None:
    """Not for a subclass, which may do anything."""
    return type(transform).__name__ if type(transform).__module__ == module else None


def is_of_paddleseg(transform: Any) -> bool:
    return _name_in(_OF_PADDLESEG, transform) == "Compose"


def _parts(transform: Any) -> list[Any] | None:
    is_compose = is_of_paddleseg(transform) or _name_in(_OF_PADDLE, transform) == "Compose"
    return list(transform.transforms) if is_compose else None


def _is_augmentation(transform: Any) -> bool:
    name = _name_in(_OF_PADDLE, transform) or _name_in(_OF_PADDLESEG, transform)
    resizes = getattr(transform, "expand", False) or hasattr(transform, "size")
    return name in _AUGMENTATIONS and not resizes


def drop_augmentation(compose: Any) -> list[str]:
    """Remove the random parts from a `Compose`, and return their names."""
    if (parts := _parts(compose)) is None:
        return []
    compose.transforms = [part for part in parts if not _is_augmentation(part)]
    dropped = [type(part).__name__ for part in parts if _is_augmentation(part)]
    return dropped + [name for part in compose.transforms for name in drop_augmentation(part)]


def _leaves(transform: Any) -> Iterator[Any]:
    if (parts := _parts(transform)) is None:
        yield transform
    else:
        yield from (leaf for part in parts for leaf in _leaves(part))


def _numbers(values: Any) -> Any:
    return np.asarray(values).tolist()


@dataclass
class _Vision:
    """Paddle's transforms do one thing to a PIL image, and others to an array and a tensor."""

    library: str  # that holds the picture now: pillow, opencv or paddle
    channels_first: bool = False

    def _geometry(self, op: str, **settings: Any) -> list[Step]:
        return [{"op": op, **settings, **({"channels_first": True} if self.channels_first else {})}]

    def resize(self, given: Any) -> list[Step]:
        size = {"short_side": given.size, "rounding": "down"} if isinstance(given.size, int) else {}
        size = size or {"size": _numbers(given.size)}
        return self._geometry(
            "resize", **size, library=self.library, interpolation=given.interpolation
        )

    def center_crop(self, given: Any) -> list[Step]:
        return self._geometry("center_crop", size=_numbers(given.size))

    def pad(self, given: Any) -> list[Step]:
        sides = np.resize(given.padding, 4).tolist()
        return self._geometry(
            "pad", sides=sides, fill=_numbers(given.fill), mode=given.padding_mode
        )

    def grayscale(self, given: Any) -> list[Step]:
        return [{"op": "grayscale", "library": self.library, "channels": given.num_output_channels}]

    def to_tensor(self, given: Any) -> list[Step]:
        self.library, self.channels_first = "paddle", given.data_format == "CHW"
        return [{"op": "transpose", "order": [2, 0, 1] if self.channels_first else [0, 1, 2]}]

    def transpose(self, given: Any) -> list[Step]:
        self.library = "opencv" if self.library == "pillow" else self.library
        return [{"op": "transpose", "order": _numbers(given.order)}]

    def normalize(self, given: Any) -> list[Step]:
        reverses = given.to_rgb and self.library != "paddle"
        self.library = "opencv" if self.library == "pillow" else self.library
        step = {"op": "normalize", "mean": _numbers(given.mean), "std": _numbers(given.std)}
        step["channels_first"] = given.data_format == "CHW"
        return [{"op": "reverse_last_axis"}] * reverses + [step]


_METHODS: dict[str | None, Callable[[_Vision, Any], list[Step]]] = {
    "Resize": _Vision.resize,
    "CenterCrop": _Vision.center_crop,
    "Pad": _Vision.pad,
    "Grayscale": _Vision.grayscale,
    "ToTensor": _Vision.to_tensor,
    "Transpose": _Vision.transpose,
    "Normalize": _Vision.normalize,
}


def _unknown(transform: Any) -> UnsupportedTransform:
    name = getattr(transform, "__name__", type(transform).__name__)
    is_random = "Random" in name or name.endswith("Scaling") or name in _AUGMENTATIONS
    return UnsupportedTransform(
        f"its transform has the random step {name}, and no evaluation transform was found"
        if is_random
        else f"its transform has the step {name}, which is not among those that can be stored"
    )


def _of_paddleseg(given: Any) -> list[Step]:
    resize: Step = {"op": "resize", "library": "opencv", "interpolation": "bilinear"}
    match _name_in(_OF_PADDLESEG, given):
        case "Resize" if given.interp != "RANDOM":
            method = interpolation_named(given.interp)
            size = {"within" if given.keep_ratio else "size": _numbers(given.target_size)[::-1]}
            return [resize | size | {"interpolation": method, "multiple_of": given.size_divisor}]
        case "ResizeByShort" if given.max_size >= 1e9:
            return [resize | {"short_side": given.short_size}]
        case "ResizeByLong":
            return [resize | {"long_side": [given.long_size] * 2}]
        case "LimitLong":
            return [resize | {"long_side": [given.min_long or 1, given.max_long or 2**31]}]
        case "Padding":
            size = _numbers(given.target_size)[::-1]
            return [{"op": "pad", "size": size, "fill": given.im_padding_value}]
        case "Normalize":
            mean, std = _numbers(given.mean), _numbers(given.std)
            normalize = {"op": "normalize", "mean": mean, "std": std, "channels_first": False}
            return [{"op": "divide", "by": 255}, normalize]
    raise _unknown(given)


def steps_of(transform: Any, form: str) -> list[Step]:
    """`form` is that of the pictures that it is given: image, uint8, float32 or path."""
    are_bytes = form in ("image", "uint8")
    steps: list[Step] = [] if are_bytes else [{"op": "divide", "by": 1}]
    if is_of_paddleseg(transform):
        found = [step for leaf in _leaves(transform) for step in _of_paddleseg(leaf)]
        return [*steps, *found, to_channels_first()]
    state = _Vision("pillow" if form == "image" else "opencv")
    for leaf in _leaves(transform):
        if (name := _name_in(_OF_PADDLE, leaf)) not in _METHODS:
            raise _unknown(leaf)
        steps += _METHODS[name](state, leaf)
        if name == "ToTensor" and are_bytes:
            steps.append({"op": "divide", "by": 255})
        are_bytes = are_bytes and name not in ("ToTensor", "Normalize")
    return steps
