"""What counts as a secret, for params, tags, messages and the journal alike."""

import numbers
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These are matched against a name's words, in lower case and joined by `_`.
_ALWAYS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|pwd$"
    r"|((api|access|private|auth)_?key|(access|api|auth|hf|hub|refresh)_token)s?"
    r"($|_(?!name|env|file|path|header))"
    r"|(^|_)(wandb|comet|neptune|swanlab|openai|hf|hub|aws|bos|oss|cos|azure|ssh|db|app|client|account"
    r"|service|license|encryption|signing|mysql|redis|smtp|proxy|admin)_?(key|pass)$|user_pass$"
)
_IF_TEXT = re.compile(r"token(_value)?$|(^|_)(ak|sk|pw|pass|pat|auth|jwt|cookie)$")
_HARMLESS = re.compile(
    r"(^|_)((pad|mask|bos|eos|unk|sep|cls)_token"
    r"|(ir|fuse|forward|backward|first|second|single|multi|low|high|band)_pass)$"
)
_SPECIAL_TOKEN = re.compile(r"▁?[<\[].*[>\]]|__\w+__|.{0,2}")  # such as a tokenizer's `image_token`
# These hold data that a model needs whole. A class may well be called `reset_password`.
_DATA = re.compile(
    r".*2id|id2.*|chat_template|added_tokens_\w+|\w*special_tokens|label_list|character_dict"
)
# Most other settings that end in `key` name a field, so these are judged by their value.
_IF_RANDOM = re.compile(r"(^|_)key$")
_LONG_WORD = re.compile(r"[A-Za-z0-9+=-]{16,}")

# Up to the `@`. A password, unlike a port, may hold an unescaped `/` or `?`.
_URL_USER = r"[^/?{0}]*@|[^/?:\[{0}]*:(?!\d+(?:[/?{0}]|$))[^@{0}]{{0,2000}}@"
# Where no `@` can be part of the path, a password may hold anything but `?`.
_WHOLE_USER = r"[^/?:{0}]*:[^?{0}]{{0,2000}}@"
_USER_OF_ADDRESS = re.compile(f"^(?:{_URL_USER.format('')})")
_USER_OF_DATABASE = re.compile(f"^(?:{_WHOLE_USER.format('')}|{_URL_USER.format('')})")
_USER_IN_TEXT = re.compile(
    r"(?<=://)(?:(?!(?:(?<=http://)|(?<=https://))[\w.-]*:\d+/){}|{})".format(
        _WHOLE_USER.format(r"\s'\""), _URL_USER.format(r"\s")
    )
)
# Without a scheme, as in `root:x@host/db` and `root:x@tcp(host)/db`. These are none:
# `models:/name@alias`, `val:recall@10` and `image:3.0@sha256:…`.
_BARE_USER = re.compile(
    r"""(?<![\w.:/@-])[A-Za-z][\w.-]{0,64}:(?!/)[^\s'"]{1,200}@"""
    r"(?=(?!sha\d+:)[A-Za-z\[]|\d+\.\d+\.\d+\.\d)"
)
# The forms in which well-known services give out their keys.
_KNOWN_KEY = re.compile(
    r"(?<![A-Za-z\d])(?:(?:hf|gh[pousr]|github_pat)_(?=[a-z_]*[A-Z\d])[A-Za-z\d]{14}"
    r"|(?:sk|glpat|xox[abprs])-(?=[a-z-]*[A-Z\d])[\w-]{20}|A[KS]IA[A-Z\d]{16}|dapi[a-f\d]{32}"
    r"|AIza[\w-]{35}|bce-v3/[\w-]+/|eyJ[\w-]{8,}\.eyJ[\w-]+\.)[\w-]*"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
# Wider than `is_secret`, since a journal needs no parameter that might identify anyone.
_URL_PARAMETER = re.compile(
    r"user|uid|pass|pwd|token|secret|key|sig|credential|auth|odbc_connect", re.IGNORECASE
)
_QUERY = r"(?i)(?<=[?&;])([\w.-]*(?:key|sig|signature|token)=)"
_QUERY_IN_TEXT = re.compile(_QUERY + r"[^&;\s]*")
_QUERY_IN_CODE = re.compile(_QUERY + r"""[^&;\s'"{]+""")
_BEARER = re.compile(
    r"""\b(Bearer +|(?i:bearer +(?=\S{0,200}\d)"""
    r"""|authorization['"]?[:=] *['"]?(?:basic|bearer|token) +))[^\s'"]+"""
)
# `--name value`, `name=value`, `["name"] = value`, `name: value`, and `"--name", "value"` or
# `"NAME", "value"` as in a printed command line or a call of `os.environ.get`.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?:--(?P<flag>[\w.-]+)(?:\s[\s\\]*(?![\s\\-])|['"], *(?=['"][^-]))"""
    r"""|(?P<name>[\w.-]+)(?<!Error)(?<!Exception)"""
    r"""(?:(?:['"]\]|: str)? {0,99}= *|['"] ?: *| {0,99}: +|(?<=[A-Z])['"], *(?=['"])))"""
)
_VALUE = re.compile(r"""'[^']{0,4000}'|"[^"]{0,4000}"|[^\s'"]{0,4000}[^\s'",)}\]]""")
_VALUE_IN_QUERY = re.compile(r"""[^\s'"&;]{1,4000}""")
_NO_VALUE = ("true", "false", "none", "null", "basic", "bearer", "token", MASK)
# In code: a name and a value that is text in quotes, or else a line of a `.env` or a YAML file.
_LITERAL = re.compile(
    r""".*['"]|([A-Z\d_]+=|[\w.-]+: +(?!str\b|bytes\b|Any\b)|--\S+\s+)[^(\[{$]+""", re.DOTALL
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@lru_cache(maxsize=4096)
def _may_be_secret(name: str) -> bool:
    return is_secret(name, "0a" * 10)


def is_secret(name: str, value: object) -> bool:
    """Whether a setting is a secret: `hub_token` is one; `tokenizer` and `max_token=5` are not."""
    words = "_".join(_WORD.findall(name)).lower()
    if isinstance(value, bool) or _HARMLESS.search(words):
        return False
    if _ALWAYS.search(words):
        return True
    if words.endswith("_token") and isinstance(value, str) and _SPECIAL_TOKEN.fullmatch(value):
        return False
    if _IF_RANDOM.search(words):
        long_words = _LONG_WORD.findall(value[:200]) if isinstance(value, str) else ()
        return any(re.search(r"\d", word) and not word.isdecimal() for word in long_words)
    return not isinstance(value, (numbers.Number, Mapping)) and bool(_IF_TEXT.search(words))


def _mask_named_values(text: str, may_be_one: Callable[[str], object] = bool) -> str:
    parts, done = [], 0
    for named in _NAMED_VALUE.finditer(text):
        name, start, end = named["flag"] or named["name"], *named.span()
        if start < done or not (_may_be_secret(name) and is_secret(name, text[end : end + 200])):
            continue
        is_query = text[start - 1 : start] in ("?", "&", ";")
        if value := (_VALUE_IN_QUERY if is_query else _VALUE).match(text, end):
            plain = value[0].strip("'\"")
            typed = float(plain) if _NUMBER.fullmatch(plain) else plain
            if (
                plain.lower() not in _NO_VALUE
                and is_secret(name, typed)
                and may_be_one(named[0] + value[0])
            ):
                parts += [text[done:end], MASK]
                done = value.end()
    return "".join([*parts, text[done:]])


def mask_credentials(text: str) -> str:
    """Take the secrets out of a message, a URL or a command line."""
    text = _KNOWN_KEY.sub(MASK, _BARE_USER.sub(f"{MASK}@", _USER_IN_TEXT.sub("", text)))
    text = _BEARER.sub(rf"\1{MASK}", text)
    return _mask_named_values(_QUERY_IN_TEXT.sub(rf"\1{MASK}", text))


def mask_in_code(text: str) -> str:
    """Take out the secrets that are written in source code, and leave the code that handles one."""
    text = _QUERY_IN_CODE.sub(rf"\1{MASK}", _KNOWN_KEY.sub(MASK, _USER_IN_TEXT.sub("", text)))
    return _mask_named_values(text, _LITERAL.fullmatch)


def without_secrets(settings: Any, mask: Callable[[str], str] = mask_credentials) -> Any:
    """Copy nested settings, leaving out those that are secrets and masking the text of the rest."""
    if isinstance(settings, Mapping):
        return {
            key: value if _DATA.fullmatch(str(key)) else without_secrets(value, mask)
            for key, value in settings.items()
            if not is_secret(str(key), value)
        }
    if type(settings) in (list, tuple):
        is_pair = len(settings) == 2
        return type(settings)(
            MASK if _names_secret(before, item, is_pair) else without_secrets(item, mask)
            for before, item in zip([None, *settings], settings, strict=False)
        )
    return mask(settings) if isinstance(settings, str) else settings


def _names_secret(before: object, item: object, is_pair: bool) -> bool:
    """As in `["train.py", "--password", "x"]` and `("Authorization", "x")`."""
    if not isinstance(before, str) or not re.fullmatch(r"[\w.-]+", before):
        return False
    if before.startswith("--"):
        return not (isinstance(item, str) and item.startswith("--")) and is_secret(before, item)
    return is_pair and is_secret(before, 0)  # only the names that leave no doubt


def url_without_credentials(url: str) -> str:
    """Drop the user, the password and the secret parameters, and leave a URL that still works."""
    scheme, _, rest = url.partition("://")
    user = _USER_OF_ADDRESS if scheme in ("http", "https") else _USER_OF_DATABASE
    address, _, query = user.sub("", rest).partition("?")
    kept = [p for p in query.split("&") if p and not _URL_PARAMETER.search(p.split("=")[0])]
    return f"{scheme}://{address.rstrip('/')}" + (f"?{'&'.join(kept)}" if kept else "")
