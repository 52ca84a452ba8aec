"""Inputs that `forward` takes inside lists and dictionaries. A graph takes them one by one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# The name of an argument, and then keys and indexes.
InputPath = tuple[Any, ...]
TOO_DEEP = "The request is nested too deeply. A tensor has at most 32 axes."


def leaves(value: Any, path: InputPath = ()) -> Iterator[tuple[InputPath, Any]]:
    """All but lists and dictionaries with text as their keys. `value` has the arguments by name."""
    is_named = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    if not (is_named or isinstance(value, (list, tuple))) or (path and not value):
        yield path, value
    else:
        for key, item in value.items() if is_named else enumerate(value):
            yield from leaves(item, (*path, key))


def names_of(paths: Sequence[InputPath]) -> list[str]:
    """A dictionary's entries go by their keys, unless two would then have one name."""
    short = [path[1:] if path[1:] and isinstance(path[1], str) else path for path in paths]
    names = ["_".join(map(str, path)) for path in short]
    return names if len(set(names)) == len(names) else [".".join(map(str, p)) for p in paths]


def nested(paths: Sequence[InputPath], values: Sequence[Any], kind: Any = dict) -> Any:
    """The reverse of `leaves`. `kind` makes its dictionaries."""
    if not paths[0]:
        return values[0]
    parts: dict[Any, list[tuple[InputPath, Any]]] = {}
    for path, value in zip(paths, values, strict=True):
        parts.setdefault(path[0], []).append((path[1:], value))
    built = {k: nested([p for p, _ in v], [x for _, x in v], kind) for k, v in parts.items()}
    return kind(built) if isinstance(paths[0][0], str) else list(built.values())


def paths_in(specs: Sequence[Mapping[str, Any]]) -> list[InputPath]:
    return [tuple(spec.get("path") or [spec["name"]]) for spec in specs]


def by_name(request: Any, specs: Sequence[Mapping[str, Any]]) -> Any:
    """The inputs in a request that is laid out as `forward`'s arguments, or else the request."""
    paths, found = paths_in(specs), {}
    arguments = list(dict.fromkeys(path[0] for path in paths))
    is_in_order = isinstance(request, (list, tuple)) and len(request) == len(arguments)
    given = dict(zip(arguments, request, strict=True)) if is_in_order and arguments[1:] else request
    if not (isinstance(given, Mapping) and arguments[0] in given):
        given = {arguments[0]: request}
    for spec, path in zip(specs, paths, strict=True):
        value = given
        for place, key in enumerate(path):
            is_list = isinstance(key, int) and isinstance(value, (list, tuple))
            is_whole = is_list and len(value) == 1 + max(
                other[place] for other in paths if other[:place] == path[:place]
            )
            if not (is_whole or (isinstance(value, Mapping) and key in value)):
                return request
            value = value[key]
        # Plain lists may be rows, unless the request names the argument that they are in.
        if given is not request and isinstance(path[-1], int) and not hasattr(value, "shape"):
            return request
        found[spec["name"]] = value
    return found
