"""Reads the text files and the files of settings that any system or editor may have saved."""

import codecs
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

_KEEP_BYTES = "surrogateescape"
MOST_LEVELS = 100
# In a YAML file, what an alias stands for counts each time that it is used.
MOST_VALUES = 200_000
MOST_BYTES = 4 * 2**20


def decode(data: bytes) -> str:
    # A fixed order, since statistical guesses misread a config with only a few Chinese words.
    for encoding in (json.detect_encoding(data), "gb18030", "cp1252"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("latin-1")


def label_names(text: str, delimiter: str | None = None) -> list[str] | None:
    """Each line of a label file has a name, which may follow its index."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = (line.split(delimiter, maxsplit=1) for line in lines)
    by_index = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    indexes = [str(index) for index in range(len(lines))]
    return ([by_index[i] for i in indexes] if by_index.keys() == set(indexes) else lines) or None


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


class UnreadableFile(ValueError):
    pass


class _OverLimit(Exception):
    pass


_TOO_DEEP = f"is nested more than {MOST_LEVELS} levels deep"
_TOO_LONG = f"is larger than {MOST_BYTES // 2**20} MB"


class _Size(NamedTuple):
    values: int = 0
    characters: int = 0
    levels: int = 0


class _DataOnlyLoader(yaml.SafeLoader):
    """Reads a suite's own tags as the data under them, and measures each node as it is parsed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node, _Size] = {}
        self._depth = self._values = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        values, characters = self._values, self._characters
        self._depth += 1
        self._check(levels=0)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            size = self._sizes.get(node, _Size(1))  # unknown if it refers to itself
            self._values, self._characters = values + size.values, characters + size.characters
        else:
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            levels = 1 + max((self._sizes.get(c, _Size()).levels for c in _inside(node)), default=0)
            size = _Size(self._values - values, self._characters - characters, levels)
            self._sizes[node] = size
        self._check(size.levels)
        return node

    def _check(self, levels: int) -> None:
        if self._depth + levels > MOST_LEVELS:
            raise _OverLimit(_TOO_DEEP)
        if self._values > MOST_VALUES:
            raise _OverLimit(
                f"holds more than {MOST_VALUES:,} values, with its aliases written out"
            )
        if self._characters > MOST_BYTES:
            raise _OverLimit(f"{_TOO_LONG}, with its aliases written out")


def _inside(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _untagged(loader: Any, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return loader.construct_scalar(node)


_DataOnlyLoader.add_multi_constructor("", _untagged)


def section(settings: Any, *path: str) -> Mapping[str, Any]:
    """The settings under these names, or none."""
    for name in path:
        settings = settings.get(name) if isinstance(settings, Mapping) else None
    return settings if isinstance(settings, Mapping) else {}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _OverLimit(_TOO_LONG)
        text = decode(path.read_bytes())
        data = json.loads(text) if path.suffix == ".json" else yaml.load(text, _DataOnlyLoader)
    except (_OverLimit, RecursionError) as error:
        limit = error if isinstance(error, _OverLimit) else _TOO_DEEP
        raise UnreadableFile(f"{path.name} is not read, because it {limit}.") from None
    # PyYAML lets the last two through for a value that does not fit its tag.
    except (ValueError, yaml.YAMLError, LookupError, AttributeError) as error:
        raise UnreadableFile(f"{path.name} is half written or damaged: {error}") from None
    if not isinstance(data, dict):
        raise UnreadableFile(f"{path.name} is empty, or holds no settings.")
    return data
