"""Reads the text of a file that any system or editor may have saved."""

import codecs
import json
from contextlib import suppress

_KEEP_BYTES = "surrogateescape"


def decode(data: bytes) -> str:
    # A fixed order, since statistical guesses misread a config with only a few Chinese words.
    for encoding in (json.detect_encoding(data), "gb18030", "cp1252"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("latin-1")


class LineReader:
    """Takes a log piece by piece. Each line may have its own encoding, as two programs write it."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unfinished = ""

    def feed(self, data: bytes) -> list[str]:
        """Return the lines that these bytes complete."""
        if self._decoder is None:
            encoding = json.detect_encoding(data)
            errors = _KEEP_BYTES if encoding.startswith("utf-8") else "replace"
            self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        text = self._unfinished + self._decoder.decode(data).replace("\0", "")
        *lines, self._unfinished = text.replace("\r", "\n").split("\n")
        return [decode(line.encode(errors=_KEEP_BYTES)) for line in lines]

    def rest(self) -> str:
        return decode(self._unfinished.encode(errors=_KEEP_BYTES))
