"""What may be published of a text, and of settings."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ..credentials import MASK, is_secret, mask_credentials, without_secrets

_SHORTEST_KNOWN = 6  # a shorter secret would be found in harmless words

# The lines that Python prints under a frame. An exception group puts a bar before each.
_SOURCE = re.compile(
    r'(?m)^(?P<frame>(?P<margin> *\| |)[ \t]*File "[^"\n]*", line \d+.*\n)'
    r'(?P<source>(?:(?P=margin)[ \t](?![ \t]*(?:File "|\[Previous line)).*(?:\n|\Z))+)'
)
_LITERAL = re.compile(
    r"""(?s)(?P<comment>\#[^\n]*)|('''|\"\"\"|'(?!'')|"(?!""))(?:\\.|[^\\])*?(?:\2|(?P<open>\Z))"""
)
_MARKERS = re.compile(r"(?m)^[ \t|]*[~^]+[ \t]*(?:\n|\Z)")
# What must be masked as one: a line with the indented ones after it, or with a private key.
_BLOCK = re.compile(r"(?:.*-----BEGIN [A-Z ]*-----[^-]*)?.*\n?(?:[ \t|].*\n?)*")

# When it cannot connect, urllib3 prints the path alone.
_WEB_ADDRESS = re.compile(
    r"""(?i)(\b(?:https?|wss?|ftps?)://|\burl: (?=/))([^\s'"<>]*[^\s'"<>,.;:)\]}])"""
)
# What `mask_credentials` takes for a host and a port, as in `me:12/ab@host`.
_DOUBTFUL_USER = re.compile(r"^[^/@]*:\d+/[^@?]*[^/@?]@")
_PLAIN_PART = re.compile(r"@?[a-z_-]{0,24}|v?[\d.]{1,8}|\*+")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,20}\d[A-Za-z\d]{0,20}?[A-Za-z]\d*[A-Za-z]*\d)[A-Za-z\d]{20}")
_FILE = re.compile(r"\.[a-z][a-z\d]{1,9}$")


def _without_literals(frame: re.Match[str]) -> str:
    source = _MARKERS.sub("", frame["source"])  # they would point at the wrong columns
    if any(literal["open"] is not None for literal in _LITERAL.finditer(source)):
        return frame["frame"]  # it may as well have begun inside a text
    masked = _LITERAL.sub(lambda each: "" if each["comment"] else f"'{MASK}'", source)
    return frame["frame"] + masked


def _public_address(found: re.Match[str]) -> str:
    """A download keeps its path. Any other address keeps the plain words, and a webhook none."""
    address, mark, query = _DOUBTFUL_USER.sub("", found[2]).partition("?")
    address, has_fragment, _ = address.partition("#")
    host, *parts = address.split("/")
    is_file, is_hook = bool(parts and _FILE.search(parts[-1])), "hook" in host.lower()
    for index, part in enumerate(parts):
        is_plain = not _RANDOM.search(part) if is_file else _PLAIN_PART.fullmatch(part)
        if part and (is_hook or not is_plain):
            parts[index] = MASK
        is_hook |= "hook" in part.lower() and not is_file
    query = "&".join(
        f"{name}={MASK}" if _RANDOM.search(value) else name + sign + value
        for name, sign, value in (pair.partition("=") for pair in query.split("&"))
    )
    return found[1] + "/".join([host, *parts]) + (f"#{MASK}" if has_fragment else "") + mark + query


@lru_cache(maxsize=4096)
def _is_secret_value(name: str, value: str) -> bool:
    # A path, as `PWD` has, only leads to a secret.
    return len(value) >= _SHORTEST_KNOWN and is_secret(name, value) and not os.path.exists(value)


def _given_to_process() -> Iterator[tuple[str, str]]:
    yield from os.environ.items()
    for before, word in pairwise(sys.orig_argv):
        if before.startswith("--") and "=" not in before and not word.startswith("--"):
            yield before, word
        yield word.partition("=")[::2]


def masker(known: Collection[str] = ()) -> Callable[[str], str]:
    """`public_text`, for many texts."""
    given = (value for name, value in _given_to_process() if _is_secret_value(name, value))
    secrets = sorted({*given, *known}, key=len, reverse=True)

    def mask(text: str) -> str:
        text = mask_credentials(_SOURCE.sub(_without_literals, text))
        for secret in secrets:
            text = text.replace(secret, MASK)
        return _WEB_ADDRESS.sub(_public_address, text)

    return mask


def public_text(text: str, known: Collection[str] = ()) -> str:
    """Mask the secrets in a text. The `known` ones and the process's own go wherever they stand."""
    return masker(known)(text)


def public_settings(settings: Any) -> Any:
    """Copy nested settings, leaving out those that are secrets and masking the text of the rest."""
    return without_secrets(settings, masker())


class GrowingText:
    """`public_text` for a text that is published again and again. Only what is new takes time."""

    def __init__(self) -> None:
        self._public: dict[str, str] = {}

    def public(self, text: str) -> str:
        mask, known, blocks = masker(), self._public, [each[0] for each in _BLOCK.finditer(text)]
        self._public = known = {block: known.get(block) or mask(block) for block in blocks}
        return "".join(map(known.__getitem__, blocks))
