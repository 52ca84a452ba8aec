"""Writes an argument of a command so that the user's shell passes it on unchanged."""

import re
import shlex
import sys


def quoted(path: str) -> str:
    return _for_cmd(path) if sys.platform == "win32" else shlex.quote(path)


def _for_cmd(path: str) -> str:
    """`cmd.exe` knows only double quotes, which no path holds, and expands `%name%` inside them."""
    # A backslash before a quote would escape it.
    parts = (re.sub(r"\\+\Z", r"\g<0>\g<0>", part) for part in path.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts)
