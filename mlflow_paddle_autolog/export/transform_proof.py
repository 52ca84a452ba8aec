"""Stores a transform as steps, and proves on several pictures that they give what it gives."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from PIL import Image

from ..serving import pictures, transforms
from ..serving.geometry import row_fits
from ..serving.pickles import read_pickle
from ..upstream.paddle_core import to_numpy
from . import first_sample, transform_steps
from .first_sample import NO_LIMIT, PictureSource
from .job_environment import as_in_training_process, opening
from .messages import NetworkCopy, StoredTransform
from .transform_steps import UnsupportedTransform

# Wide, tall and small, with sides that are odd and even, so that any rounding shows.
_SIZES = ((300, 421), (391, 278), (37, 54))


def _probes(source: PictureSource, shape: Sequence[int] | None) -> Iterator[Any]:
    if source.real is not None:
        yield source.real
    sides = tuple(side for side in shape or () if side > 4)
    for height, width in [*_SIZES, *[sides] * (len(sides) == 2)]:
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), "uint8")
        Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
        yield file.getvalue()


def _users_result(transform: Any, source: PictureSource, picture: Any) -> np.ndarray:
    if source.form == "path":
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "picture.bmp")).write_bytes(picture)
            return transform({"img": str(path)})["img"]
    pixels = pictures.decode(picture, source.reading, NO_LIMIT)
    given = Image.fromarray(pixels) if source.form == "image" else pixels.astype(source.form)
    return to_numpy(transform(given))


def _proved_steps(transform: Any, source: PictureSource, shape: Sequence[int] | None) -> list[Any]:
    steps = transform_steps.steps_of(transform, source.form)
    made: list[tuple[int, ...]] = []
    has_fitted = False
    for picture in _probes(source, shape):
        try:
            expected = _users_result(transform, source, picture)
        except Exception:
            continue  # it need not take every size
        made.append(expected.shape)
        if shape is not None and not row_fits(expected.shape, shape):
            continue
        has_fitted, found = True, np.empty(0)
        with suppress(ValueError, KeyError, TypeError):
            pixels = pictures.decode(picture, source.reading, NO_LIMIT)
            found = transforms.apply(steps, pixels, NO_LIMIT)[0]
        slack = 1e-4 * np.abs(expected).max(initial=1e-3)
        if found.size != expected.size or not (
            row_fits(found.shape, expected.shape)
            and np.allclose(found.reshape(expected.shape), expected, rtol=0, atol=slack)
        ):
            raise UnsupportedTransform("the stored steps give other values than its transform does")
    if not has_fitted:
        gives = f"gives the shape {list(made[0])}" if made else "raises for every picture"
        raise UnsupportedTransform(f"its transform {gives}, and the network takes {shape}")
    return steps


def _usual_sources(transform: Any, backend: str) -> list[PictureSource]:
    """How a picture would reach this transform in Paddle's own data sets."""
    if transform_steps.is_of_paddleseg(transform):
        colour = "RGB" if transform.to_rgb else "BGR"
        mode = "L" if getattr(transform, "img_channels", 3) == 1 else colour
        return [PictureSource({"library": "opencv", "mode": mode}, "path")]
    library, form = ("opencv", "uint8") if backend == "cv2" else ("pillow", "image")
    return [PictureSource({"library": library, "mode": mode}, form) for mode in ("RGB", "L")]


def _as_one(transform: Any) -> Any:
    is_list = isinstance(transform, (list, tuple))
    return paddle.vision.transforms.Compose(list(transform)) if is_list else transform


def store(
    copy: NetworkCopy, shape: Sequence[int] | None, backend: str, is_grey: bool
) -> StoredTransform:
    """The copy is of a data set's parts and of a transform that replaces its own. One may be None.

    `shape` is that of one row of the network's input, if it is known. Otherwise `is_grey` says
    what the network is likely to take.
    """
    with as_in_training_process(copy), first_sample.OpenedPictures() as files:
        paddle.vision.set_image_backend(backend)
        with opening():
            parts, given = read_pickle(copy.prefix)
        transform = _as_one(parts.attributes[parts.transform_name] if given is None else given)
        dropped = transform_steps.drop_augmentation(transform)
        sources = _usual_sources(transform, backend)[:: -1 if is_grey else 1]
        transform_steps.steps_of(transform, sources[0].form)  # run no step that is not known
        # A transform that the user names is theirs to vouch for, if the data set says nothing.
        with suppress(*[UnsupportedTransform] * (given is not None)):
            if parts and (source := first_sample.observe(parts, transform, files)):
                sources = [source]
        refusals = []
        for source in sources:
            try:
                steps = _proved_steps(transform, source, shape)
            except UnsupportedTransform as refusal:
                refusals.append(refusal)
            else:
                return StoredTransform(source.reading, steps, dropped)
        raise refusals[0]
