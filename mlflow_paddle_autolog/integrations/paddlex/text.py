"""Reads the text of a file that any system or editor may have saved."""

import json

from bs4 import UnicodeDammit


def decode(data: bytes) -> str:
    # A fixed order, since statistical guesses misread a config with only a few Chinese words.
    return (
        UnicodeDammit(data, [json.detect_encoding(data), "gb18030", "cp1252"]).unicode_markup or ""
    )
