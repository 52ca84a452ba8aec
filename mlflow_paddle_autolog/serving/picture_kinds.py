"""The kinds of picture that loaders read in different ways, and those ways."""

from collections.abc import Mapping

import numpy as np
from PIL import ExifTags, Image

# By kind: "plain" is the library's own conversion. Otherwise a picture is laid on "white" or on
# "black", has its lower byte dropped ("shift"), or is refused. "other" stands for every other kind.
Treatments = Mapping[str, str]

DEEP_GREY, DEEP_COLOUR, WIDE, TURNED = "16-bit grey", "16-bit colour", "32-bit", "turned by EXIF"
# Where no data set has shown its way. Pillow would make all but the darkest white.
USUAL: Mapping[str, Treatments] = {
    "opencv": {"other": "plain", WIDE: "refuse"},
    "pillow": {"other": "plain", WIDE: "refuse", DEEP_GREY: "refuse"},
}
_THUMBNAIL_TAG = 254


def is_thumbnail(frame: Image.Image) -> bool:
    """For a frame of a TIFF."""
    return bool(frame.tag_v2.get(_THUMBNAIL_TAG, 0) & 1)  # type: ignore[attr-defined]


def has_several(image: Image.Image) -> bool:
    """Pages or frames. A camera's depth map and a scanner's thumbnail are none."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    place = image.tell()
    try:
        image.seek(1)
        image.seek(2 if is_thumbnail(image) else 1)
    except EOFError:
        return False
    finally:
        image.seek(place)
    return True


def has_deep_colour(image: Image.Image) -> bool:
    """Only until it is loaded, since Pillow keeps the upper bytes alone."""
    layouts = (str(tile[3]) for tile in getattr(image, "tile", None) or ())
    return image.format != "BMP" and any(";16" in text or "65535" in text for text in layouts)


def kind_of(image: Image.Image, is_deep: bool) -> str:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return DEEP_GREY
    if image.mode in ("I", "F"):
        return WIDE
    if is_deep:
        return DEEP_COLOUR
    has_alpha = image.mode[-1] == "A" and np.asarray(image.getchannel("A")).min() < 255
    return f"transparent {image.mode}" if has_alpha or "transparency" in image.info else image.mode


def refused(image: Image.Image, kind: str, treatments: Treatments) -> str | None:
    """The first of its traits that the model does not take."""
    traits = [kind, "JPEG" if image.format == "MPO" else image.format or kind]
    other = treatments.get("other", "refuse")
    if treatments.get(TURNED, other) == "refuse":
        traits += [TURNED] * (image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9))
    return next((trait for trait in traits if treatments.get(trait, other) == "refuse"), None)


def treated(image: Image.Image, treatment: str) -> Image.Image:
    if treatment == "shift":
        return Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if treatment in ("white", "black"):
        return Image.alpha_composite(
            Image.new("RGBA", image.size, treatment), image.convert("RGBA")
        )
    return image
