"""Opens a picture, a TIFF of several pages or a PDF, and gives its pages one at a time."""

import io
import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from .. import picture_kinds, pictures
from ..config import Config
from ..pictures import BadPicture

REQUIREMENTS = ["pypdfium2"]
# A transparent page is read as a viewer shows it. Black text would otherwise lie on black.
_ON_PAPER = {f"transparent {mode}": "white" for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA")}
_KINDS = {**picture_kinds.USUAL["pillow"], picture_kinds.DEEP_GREY: "shift", **_ON_PAPER}
_READING = {"library": "pillow", "mode": "RGB", "upright": True, "kinds": _KINDS}
_PDF = re.compile(rb"[^\0]{0,1024}?%PDF-")  # each format of picture has a zero byte early on
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_OBJECT = re.compile(rb"(?<!\d)(\d{1,10})\s{1,4}\d{1,5}\s{1,4}obj")
# A part of a PDF's table of objects: the first number, and an entry for each object from there.
_LISTED = re.compile(rb"(?m)^(\d{1,10}) \d{1,10}\s{1,4}((?:\d{10} \d{5} [nf]\s{1,3})+)")


def _lacks_objects(pdf: bytes) -> bool:
    """Whether fewer are there than its tables list. Their offsets are often wrong, to no harm."""
    listed = {
        int(part[1]) + at
        for part in _LISTED.finditer(pdf)
        for at, (offset, use) in enumerate(re.findall(rb"(\d{10}) \d{5} ([nf])", part[2]))
        if use == b"n" and int(offset)
    }
    return bool(listed) and len(listed) > len(set(map(int, _OBJECT.findall(pdf))))


def _check_count(pages: int, config: Config) -> None:
    if pages > (limit := config["max_pages"]):
        raise BadPicture(f"has more than {limit:,} pages (`max_pages` in model_config)")


def _check_size(number: int, height: int, width: int, config: Config) -> None:
    pictures.check_size(height, width, config["max_pixels"], f"has, on page {number},")


class Picture:
    def __init__(self, given: Any, config: Config) -> None:
        self._given, self._config = given, config

    def check(self) -> None:
        """Raises `BadPicture` for what would stop `pages`, at a small part of the cost of OCR."""
        for _ in self.pages():
            pass

    def pages(self) -> Iterator[np.ndarray]:
        """In RGB order."""
        yield pictures.decode(self._given, _READING, self._config["max_pixels"])


class Tiff(Picture):
    def _frames(self) -> Iterator[Image.Image]:
        is_open = isinstance(self._given, Image.Image)
        image: Any = self._given if is_open else Image.open(io.BytesIO(self._given))
        place = image.tell()
        try:
            for frame in count():
                image.seek(frame)
                if not (frame and picture_kinds.is_thumbnail(image)):
                    yield image
        except EOFError:
            # Pillow only warns of a list of pages that breaks off.
            if image.tag_v2.next:
                raise BadPicture("is cut off or damaged: some of its pages are missing") from None
        finally:
            if is_open:
                image.seek(place)

    def check(self) -> None:
        with pictures.as_bad_picture(self._given, self._config["max_pixels"]):
            for number, frame in enumerate(self._frames()):
                _check_count(number + 1, self._config)
                _check_size(number, frame.height, frame.width, self._config)
        super().check()

    def pages(self) -> Iterator[np.ndarray]:
        with pictures.as_bad_picture(self._given, limit := self._config["max_pixels"]):
            for frame in self._frames():
                yield pictures.decode(frame.copy(), _READING, limit)


class Pdf(Picture):
    @contextmanager
    def _alone(self) -> Iterator[Any]:
        """PDFium crashes if threads enter it together, whichever model's loader they come from."""
        try:
            import pypdfium2
        except ImportError:
            raise BadPicture(
                "is a PDF, which needs pypdfium2. Install the model's requirements.txt"
            ) from None
        with vars(pypdfium2).setdefault("mlflow_paddle_lock", threading.RLock()):
            try:
                yield pypdfium2
            except pypdfium2.PdfiumError as error:
                is_locked = re.search("(?i)password|security", str(error))
                problem = "an encrypted PDF" if is_locked else "a damaged PDF"
                raise BadPicture(f"is {problem}: {str(error).rstrip('.')}") from None

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, int]]:
        # PDFium would make do with what is there, and leave the other pages blank.
        if self._given.rfind(b"%%EOF") <= self._given.rfind(b"endobj"):
            raise BadPicture("is a PDF that is cut off")
        with self._alone() as pdfium:
            document = pdfium.PdfDocument(self._given)
            document.init_forms()  # or what was typed into its fields would not be drawn
            length = len(document)
        try:
            yield document, length
        finally:
            with self._alone():
                document.close()

    def check(self) -> None:
        with self._opened() as (document, length), self._alone():
            _check_count(length, self._config)
            if _lacks_objects(self._given):  # PDFium would draw those pages blank
                raise BadPicture("is a damaged PDF: some of its objects are missing")
            for number in range(length):
                sides = (
                    side * self._config["pdf_scale"] for side in document.get_page_size(number)
                )
                width, height = map(math.ceil, sides)
                _check_size(number, height, width, self._config)

    def pages(self) -> Iterator[np.ndarray]:
        scale = self._config["pdf_scale"]
        with self._opened() as (document, length):
            for number in range(length):
                with (
                    self._alone(),
                    closing(document[number]) as page,
                    closing(page.render(scale=scale, rev_byteorder=True)) as bitmap,
                ):
                    pixels = bitmap.to_numpy()[..., :3].copy()
                yield pixels


def document(given: Any, config: Config) -> Picture:
    """`given` is in any of the forms in which a picture may be sent."""
    if not isinstance(given, pictures.ENCODED):
        return (Tiff if getattr(given, "format", None) == "TIFF" else Picture)(given, config)
    with pictures.as_bad_picture(given, config["max_pixels"]):
        data = pictures.bytes_of(given)
    if _TIFF.match(data):
        return Tiff(data, config)
    if _PDF.match(data):
        return Pdf(data, config)
    with pictures.as_bad_picture(given, config["max_pixels"], ("PDF", *pictures.FORMATS)):
        Image.open(io.BytesIO(data), formats=pictures.FORMATS)
    return Picture(data, config)
