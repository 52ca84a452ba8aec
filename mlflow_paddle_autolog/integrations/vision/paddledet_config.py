"""PaddleDetection's settings, as plain data."""

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import paddle


def _is_entry(value: Any) -> bool:
    """The settings share one dictionary with the registry of classes."""
    return isinstance(value, dict) and hasattr(value, "schema")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if not hasattr(value, "__dict__") or isinstance(value, type):
        return value
    # An object that a tag such as `!CosineDecay` made. The suite reads this form as well.
    # A data set's `transform` is put there by its reader, and is no setting.
    names = [name for name in inspect.signature(type(value)).parameters if name != "transform"]
    # The keypoint data sets keep an argument inside a dictionary.
    held = ChainMap(vars(value), *(each for each in vars(value).values() if type(each) is dict))
    given = {name: _plain(held[name]) for name in names if name in held}
    return {"name": type(value).__name__, **given}


def plain_config(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """All that was set, as data. `model` and `slim` are objects that compression has built."""
    return {
        key: _plain(value)
        for key, value in cfg.items()
        if not _is_entry(value) or value
        if not (key == "slim" or isinstance(value, paddle.nn.Layer))
    }


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(item)


def config_in_use(cfg: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, Any]:
    """`plain` without the parts of other networks, which a base file may have set."""
    unused = {
        name
        for name, value in cfg.items()
        if _is_entry(value) and value.pymodule.__name__.startswith("ppdet.modeling.")
    }
    waiting = list(_names_in([value for name, value in plain.items() if name not in unused]))
    while waiting:
        if (name := waiting.pop()) in unused:
            unused.remove(name)
            waiting += _names_in([cfg[name][key] for key in {*cfg[name], *cfg[name].schema}])
    return {name: value for name, value in plain.items() if name not in unused}


def config_modules(cfg: Mapping[str, Any]) -> list[str]:
    """Those that have registered classes, the user's own among them."""
    found = {value.pymodule.__name__ for value in cfg.values() if _is_entry(value)}
    return sorted(found - {"__main__"})
