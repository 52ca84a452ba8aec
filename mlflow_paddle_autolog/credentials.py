"""What counts as a secret, for params, tags, messages and the journal alike."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These are matched against a name's words, in lower case and joined by `_`.
_ALWAYS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|(^|_)pwd$"
    r"|(api|access|private|auth)_?key(_id)?$"
)
_IF_TEXT = re.compile(r"token$|_key$|(^|_)(ak|sk|pass|auth|cookie)$")
_HARMLESS = re.compile(
    r"(^|_)((pad|mask|bos|eos|unk|sep|cls)_token"
    # The name of a field in a batch or in a table of results.
    r"|(label|image|img|im|text|data|input|output|out|feature|feat|target|source|src|tgt|prompt"
    r"|response|answer|question|loss|metric|monitor|score|indicator|main|sort|group|primary|index"
    r"|id|name|cache|weight|mask|model|student|teacher|head|dist|best|eval|split)s?_key"
    r"|(forward|backward|single|multi|first|second|two|low|high)_pass)$"
)
_RANDOM_TEXT = re.compile(r"(?=\D*\d)(?=[^a-zA-Z]*[a-zA-Z])[\w+/=-]{20,}")

# Up to the `@`. A password, unlike a port, may hold an unescaped `/` or `?`.
_URL_USER = r"(?:[^/?{0}]*@|[^/?:\[{0}]*:(?!\d+(?:[/?{0}]|$))[^@{0}]{{0,2000}}@(?:[^/?{0}]*@)?)"
_USER_OF_ADDRESS = re.compile("^" + _URL_USER.format(""))
_USER_IN_TEXT = re.compile("(?<=://)" + _URL_USER.format(r"\s"))
_URL_PARAMETER = re.compile(
    r"user|uid|pass|pwd|token|secret|key|sig|credential|auth|odbc_connect", re.IGNORECASE
)
_QUERY_IN_TEXT = re.compile(r"(?<=[?&;])([\w.-]+)=[^&;\s]*")
_BEARER = re.compile(
    r"""\b(Bearer +|(?i:bearer +(?=\S{0,200}\d)"""
    r"""|authorization['"]?[:=] *['"]?(?:basic|bearer|token) +))[^\s'"]+"""
)
# `--name value`, `name=value`, `"name": value` and `Header-Name: value`.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?: --(?P<flag>[\w.-]+)[ ]+(?!-) | (?P<name>[\w.-]+)(?:[ ]?=[ ]?|['"]:[ ]*)
        | (?P<header>\w+-[\w-]+):[ ]+ )""",
    re.VERBOSE,
)
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|[^\s'"]+""")


def is_secret(name: str, value: object) -> bool:
    """Whether a setting is a secret: `hub_token` is one; `tokenizer` and `max_token=5` are not."""
    words = "_".join(_WORD.findall(name)).lower()
    if isinstance(value, bool):
        return False
    if _ALWAYS.search(words):
        return True
    if words == "key":  # the suites call the name of a network's output so
        return isinstance(value, str) and bool(_RANDOM_TEXT.fullmatch(value))
    is_text = not isinstance(value, (numbers.Number, Mapping))
    return is_text and bool(_IF_TEXT.search(words)) and not _HARMLESS.search(words)


def _mask_named_values(text: str) -> str:
    parts, done = [], 0
    for named in _NAMED_VALUE.finditer(text):
        name = named["flag"] or named["name"] or named["header"]
        # A bare `key` is judged by its value, and any other name before its value is read.
        if named.start() < done or not (name.lower() == "key" or is_secret(name, "")):
            continue
        if value := _VALUE.match(text, named.end()):
            plain = value[0].strip("'\"")
            number = plain.rstrip(",)}]")
            if is_secret(name, int(number) if number.isdecimal() and len(number) < 20 else plain):
                parts += [text[done : value.start()], MASK]
                done = value.end()
    return "".join([*parts, text[done:]])


def mask_credentials(text: str) -> str:
    """Take the secrets out of a message, a URL or a command line."""
    text = _BEARER.sub(rf"\1{MASK}", _USER_IN_TEXT.sub("", text))
    pieces = _QUERY_IN_TEXT.sub(
        lambda found: f"{found[1]}={MASK}" if _URL_PARAMETER.search(found[1]) else found[0], text
    )
    return _mask_named_values(pieces)


def without_secrets(settings: Any) -> Any:
    """Copy nested settings, leaving out those that are secrets and masking the text of the rest."""
    if isinstance(settings, Mapping):
        return {
            # The keys of `label2id` are data, and a class may well be called `reset_password`.
            key: value if str(key).endswith("2id") else without_secrets(value)
            for key, value in settings.items()
            if not is_secret(str(key), value)
        }
    if type(settings) in (list, tuple):
        return type(settings)(
            MASK if _is_secret_flag(before, item) else without_secrets(item)
            for before, item in zip([None, *settings], settings, strict=False)
        )
    return mask_credentials(settings) if isinstance(settings, str) else settings


def _is_secret_flag(flag: object, value: object) -> bool:
    """For a command line that is held as a list, such as `["--password", "x"]`."""
    is_flag = isinstance(flag, str) and re.fullmatch(r"--[\w.-]+", flag)
    return bool(is_flag) and not str(value).startswith("--") and is_secret(str(flag), value)


def url_without_credentials(url: str) -> str:
    """Drop the user, the password and the secret parameters, and leave a URL that still works."""
    scheme, _, rest = url.partition("://")
    address, _, query = _USER_OF_ADDRESS.sub("", rest).partition("?")
    kept = [p for p in query.split("&") if p and not _URL_PARAMETER.search(p.split("=")[0])]
    return f"{scheme}://{address.rstrip('/')}" + (f"?{'&'.join(kept)}" if kept else "")
