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

    def __setstate__(self, state: object) -> None:
        """The state of the object that it stands for may be anything, and is of no use."""
        if isinstance(state, dict) and "_what" in state:
            vars(self).update(state)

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


class LeftOut:
    """Stands for a value that a stored pickle does not hold. Every use of it raises."""

    _label: str
    _used: list[str]  # one list for the whole pickle

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._used.append(self._label)
        raise needed_after_all(self._label)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return type(self).__name__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return left_out, (self._label, self.__class__, self._used)


_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHER_USES = (
    "call bool len iter next reversed contains getitem setitem delitem enter exit eq ne lt le gt "
    "ge hash str format bytes fspath int float complex index round neg pos abs invert array"
)
for _name in (*_OTHER_USES.split(), *(r + each for each in _OPERATORS.split() for r in ("", "r"))):
    setattr(LeftOut, f"__{_name}__", LeftOut._refuse)


def left_out(label: str, kind: type, used: list[str]) -> LeftOut:
    # With `__class__`, `isinstance` takes the branch that it took for the value.
    members = {"_label": label, "_used": used, "__class__": kind, "__module__": __name__}
    # Compiled code calls no method of a wrong argument, but its error names the argument's class.
    return type(f"<left out: {label}>", (LeftOut,), members)()


def set_settings(target: Any, state: dict[str, Any]) -> None:
    """What was left out goes into a subclass, since a suite writes all of `vars(config)` down."""
    gone = {name: value for name, value in state.items() if issubclass(type(value), LeftOut)}
    set_attributes(target, {name: value for name, value in state.items() if name not in gone})
    if gone:
        kind = type(target)
        subclass = type(kind.__name__, (kind,), {**gone, "__module__": kind.__module__})
        object.__setattr__(target, "__class__", subclass)


def needed_after_all(label: str) -> Exception:
    return RuntimeError(
        f"This needs <left out: {label}>. A pickled model holds only what the code of `forward` "
        "names. To predict with it, name it there and log the model again. For anything else, "
        "fill your own network with mlflow.paddle.load_weights."
    )


def watched(network: Any, used: list[str]) -> Any:
    """Its code catches errors, and must not go on to answer without a value that was left out."""

    def before(layer: Any, inputs: Any) -> None:
        used.clear()

    def after(layer: Any, inputs: Any, output: Any) -> None:
        if used:
            raise needed_after_all(used[0])

    network.register_forward_pre_hook(before)
    network.register_forward_post_hook(after)
    return network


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


def set_items(target: dict[Any, Any], state: tuple[dict[str, Any] | None, dict[Any, Any]]) -> None:
    """Without its `__setitem__`, which may need the attributes, or refuse."""
    if state[0] is None:  # its entries are its attributes
        object.__setattr__(target, "__dict__", target)
    else:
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
