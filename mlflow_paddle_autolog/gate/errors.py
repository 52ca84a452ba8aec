"""What may be published of an exception."""

import argparse
import shlex
import subprocess
import traceback
from collections.abc import Iterator

from ..credentials import is_secret
from .command_line import public_command
from .texts import public_text

_SHORTEST_SECRET, _LONGEST_SECRET = 4, 10_000
_MOST_SETTINGS = 1000  # a larger dictionary is data


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        grouped = getattr(each, "exceptions", ())
        linked = [each.__cause__, each.__context__, *(grouped if type(grouped) is tuple else ())]
        found += [new for new in linked if new and not any(new is old for old in found)]
    return found


def _variables(error: BaseException) -> Iterator[tuple[object, object]]:
    """Those of the frames that it came through, and the settings that these hold."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for name, value in list(frame.f_locals.items()):
            yield name, value
            held = vars(value) if type(value) is argparse.Namespace else value
            if type(held) is dict and len(held) <= _MOST_SETTINGS:
                yield from list(held.items())


def public_error(error: BaseException, text: str) -> str:
    """Mask a text about `error`. A message may quote a variable or a command without its name."""
    known = set()
    for each in _chain(error):
        known |= {
            value
            for name, value in _variables(each)
            if type(name) is str and type(value) is str
            if _SHORTEST_SECRET <= len(value) <= _LONGEST_SECRET and is_secret(name, value)
        }
        if isinstance(each, (subprocess.CalledProcessError, subprocess.TimeoutExpired)):
            is_line = isinstance(each.cmd, (str, bytes)) or not hasattr(each.cmd, "__iter__")
            words = str(each.cmd).split() if is_line else list(map(str, each.cmd))
            shown = shlex.join(public_command(words)).replace("'***'", "***")
            text = text.replace(f"Command '{each.cmd}'", f"Command '{shown}'")
    return public_text(text, known)
