"""Remembers which `Config` a training's parts were built from. `train` is given only the parts."""

import gc
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...faults import Reporter
from ...options import options_in_force
from ..front_end import FrontEnd

# Each is both a cached property of `SegBuilder` and an argument of `train`.
_PARTS = ("model", "train_dataset", "optimizer")

# By the part's id, while it lives: a data set need not be hashable. Outlasts the patches.
_configs: dict[int, Any] = {}


def _remember(part: object, config: Any) -> None:
    if id(part) not in _configs:
        weakref.finalize(part, _configs.pop, id(part), None)
    _configs[id(part)] = config


def _build(original: Callable[[Any], Any], builder: Any) -> Any:
    part = original(builder)
    if options := options_in_force():
        with Reporter(options.silent).guard("PaddleSeg's config"):
            _remember(part, builder.config)
    return part


def _instances(kind: type[Any]) -> Iterator[Any]:
    yield from (each for each in gc.get_referrers(kind) if type(each) is kind)
    for subclass in kind.__subclasses__():
        yield from _instances(subclass)


def follow(builder_class: type, front_end: FrontEnd) -> None:
    """Note what builders build from now on, and what those that exist have built already."""
    for name in _PARTS:
        front_end.wrap(vars(builder_class)[name], "func", _build)
    for builder in _instances(builder_class):
        built = vars(builder)  # asking the builder itself would build the part
        for name in built.keys() & _PARTS:
            _remember(built[name], builder.config)


def behind(arguments: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The settings of the config that built all the parts among `train`'s arguments, if one did."""
    first, *others = (_configs.get(id(arguments[name])) for name in _PARTS)
    return first.dic if first is not None and all(each is first for each in others) else None
