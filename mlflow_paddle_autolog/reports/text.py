"""Draws a user's text as it is: no dollar sign starts a formula, and Chinese finds a font."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams

_CHINESE_FONT = re.compile(
    r"CJK|Source Han|Noto Sans SC|WenQuanYi|SimHei|YaHei|PingFang|Heiti|Hiragino Sans GB|AR PL"
)


@cache
def _chinese_fonts() -> list[str]:
    def installed() -> list[str]:
        names = {font.name for font in font_manager.fontManager.ttflist}
        return sorted(name for name in names if _CHINESE_FONT.search(name))[:1]

    if not installed():  # matplotlib's list misses fonts that were installed after it was made
        listed = {font.fname for font in font_manager.fontManager.ttflist}
        for path in set(font_manager.findSystemFonts()) - listed:
            with suppress(Exception):
                font_manager.fontManager.addfont(path)
    return installed()


def text_style(text: str) -> dict[str, Any]:
    extra = [] if text.isascii() else _chinese_fonts()
    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], *extra]}
