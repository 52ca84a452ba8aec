"""What may be published of a command line: option names, numbers, switches and existing paths."""

import os
import re
import shutil
import sys
from collections.abc import Sequence

from ..credentials import MASK, is_secret

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBERS = re.compile(rf"[\[(]?{_NUMBER}(?:(?:, ?|x){_NUMBER})*[\])]?")
_SWITCHES = ("true", "false", "none", "null", "yes", "no", "on", "off")
_OPTION = re.compile(r"--(?:[^\W\d][\w.-]*)?|-[A-Za-z]?")
# `--name=value`, or `Global.name=value` as the suites take it. Base64 only ends in `=`.
_SETTING = re.compile(r"(?s)(-{0,2}[^\W\d][\w.-]*)=([^=].*)")
_OURS = re.compile(r"mlflow.paddle(_autolog|\.exe)?$")


def _is_harmless(value: str, name: str) -> bool:
    if value.lower() in _SWITCHES:
        return True
    if _NUMBERS.fullmatch(value):
        return not is_secret(name, 0)
    return os.path.exists(value) and not is_secret(name, value)


def _is_running(module: str) -> bool:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return module in sys.modules or module == getattr(spec, "name", None)


def _public_word(word: str, before: str) -> str:
    option = before if _OPTION.fullmatch(before) else ""
    if is_secret(option, word) and not (word.startswith("--") or _is_harmless(word, option)):
        return MASK
    if _OPTION.fullmatch(word) or _is_harmless(word, option):
        return word
    if (option == "-m" and _is_running(word)) or (word == "run" and _OURS.search(before)):
        return word
    if setting := _SETTING.fullmatch(word):
        name, value = setting.groups()
        return word if _is_harmless(value, name) else f"{name}={MASK}"
    if _OPTION.fullmatch(word[:2]) and word[1] != "-":  # as in `-j4` and `-pSECRET`
        return word if _is_harmless(word[2:], "") else word[:2] + MASK
    return MASK


def public_command(words: Sequence[str]) -> list[str]:
    """A mask stands for each other word, so that the command keeps its shape."""
    program = [word if shutil.which(word) else _public_word(word, "") for word in words[:1]]
    return program + list(map(_public_word, words[1:], words))
