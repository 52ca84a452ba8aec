"""What a pickled network needs in order to open. It goes into the pickle whole, since this package
need not be installed where a model is served, and so it uses nothing else of the package.
"""

import builtins
from collections.abc import Callable
from typing import Any, NoReturn

import paddle


class Absent:
    """Stands for an object that cannot leave its process, such as a socket or a logger.

    Calls to it do nothing. Using what they return raises, since it would give a wrong prediction.
    """

    def __init__(self, what: str, is_result: bool = False) -> None:
        vars(self).update(_what=what, _is_result=is_result)

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("_"):
            raise AttributeError(name)
        return self()

    @paddle.jit.not_to_static
    def __call__(self, *args: Any, **kwargs: Any) -> "Absent":
        return Absent(self._what, True)  # type: ignore[arg-type]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"it uses an object of type {self._what}, which cannot be pickled")

    def __bool__(self) -> bool:
        return not self._is_result or self._refuse()

    def __eq__(self, other: object) -> bool:
        # Paddle's converter looks for each function among the built-ins.
        is_built_in = any(other is each for each in vars(builtins).values())
        is_value = isinstance(other, (int, float, str, bytes)) and not is_built_in
        return self._refuse() if self._is_result and is_value else self is other

    def __exit__(self, *error: Any) -> None:
        return None

    __enter__ = __call__
    __hash__ = object.__hash__
    __iter__ = __next__ = __len__ = __getitem__ = __float__ = __index__ = __array__ = _refuse


def as_it_is(value: Any) -> Any:
    return value


def set_attributes(target: Any, state: dict[str, Any]) -> None:
    """Without asking for `__setstate__`, which a `__getattr__` may answer with any error."""
    object.__getattribute__(target, "__dict__").update(state)


def set_layer_state(layer: Any, state: dict[str, Any]) -> None:
    layer.__setstate__(state)


def filled(source: Any, states: list[tuple[Any, dict[str, Any]]]) -> Any:
    for layer, state in reversed(states):
        set_layer_state(layer, state)
    return source


def finished_tensor(tensor: Any, attributes: dict[str, Any], widen: bool) -> Any:
    if widen:
        wide = tensor.detach().astype("float32")
        tensor.get_tensor()._share_data_with(wide.get_tensor())
    for name, value in attributes.items():
        setattr(tensor, name, value)
    return tensor


def set_more(target: Any, state: tuple[Callable[..., None], Any, dict[str, Any]]) -> None:
    """Adds to cloudpickle's state: a function's globals, or the attributes of an Enum's members."""
    set_state, cloudpickles_state, more = state
    set_state(target, cloudpickles_state)
    if hasattr(target, "__members__"):
        for name, attributes in more.items():
            vars(target[name]).update(attributes)
    else:
        target.__globals__.update(more)


def set_items(target: dict[Any, Any], state: tuple[dict[str, Any], dict[Any, Any]]) -> None:
    """Without its `__setitem__`, which may need the attributes, or refuse."""
    set_attributes(target, state[0])
    dict.update(target, state[1])


def made(make: Callable[..., Any], arguments: tuple[Any, ...], what: str) -> Any:
    """Some objects pickle and then do not open. That must not cost a network that never uses it."""
    try:
        return make(*arguments)
    except MemoryError:
        raise
    except Exception:
        return Absent(what)


def plain_batch_norm(layer: Any, x: Any) -> Any:
    """`SyncBatchNorm.forward` on one device. The CPU has no kernel for its own."""
    return paddle.nn.functional.batch_norm(
        x,
        layer._mean,
        layer._variance,
        layer.weight,
        layer.bias,
        layer.training,
        layer._momentum,
        layer._epsilon,
        layer._data_format,
    )
