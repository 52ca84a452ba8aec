"""Tells listeners of each backward pass and each update. Paddle is patched only while any listen.

Every optimizer but L-BFGS passes through `_apply_optimize`: after a loss scaler has unscaled the
gradients, and before they are clipped, decayed or cleared.

Paddle is imported only by the calls, since this module is first used while Paddle loads.
"""

import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..patching import Patch, Redirect

# They wrap or follow another optimizer, and their updates belong to its step.
FOLLOWERS = ("LookAhead", "ModelAverage")


class Listener:
    def hears(self) -> bool:
        """Whether what this thread does is of interest."""
        return True

    def on_fault(self, error: Exception) -> None:
        raise error

    def on_backward(self, loss: Any) -> None:
        """The pass is about to begin. `loss` is without a scaler's factor."""

    def on_clip(self, parameters: list[Any]) -> None:
        """The script itself is about to clip these parameters' gradients."""

    def before_update(self, optimizer: Any) -> None:
        pass

    def after_update(self, optimizer: Any) -> None:
        pass

    def on_clear(self) -> None:
        """An optimizer's or a layer's gradients are cleared."""


_lock = threading.RLock()
_listeners: tuple[Listener, ...] = ()
_patches: list[Patch | Redirect] = []
_thread = threading.local()


def _tell(event: str, *details: Any) -> None:
    """A listener that another adds meanwhile is told too."""
    told: tuple[Listener, ...] = ()
    while told is not _listeners and not vars(_thread).get("is_inside"):
        earlier, told = told, _listeners
        for listener in told:
            try:
                if listener not in earlier and listener.hears():
                    getattr(listener, event)(*details)
            except Exception as error:
                listener.on_fault(error)


def _unheard(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What a backward pass or a step does inside is no pass or step of the loop's."""
    was_inside, _thread.is_inside = vars(_thread).get("is_inside"), True
    try:
        return original(*args, **kwargs)
    finally:
        _thread.is_inside = was_inside


def _is_dynamic() -> bool:
    return sys.modules["paddle"].in_dynamic_mode()


def _scale(original: Callable[..., Any], scaler: Any, var: Any) -> Any:
    scaled = original(scaler, var)
    if _is_dynamic():
        _thread.scaled = weakref.ref(scaled), var
    return scaled


def _backward(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    scaled, loss = vars(_thread).pop("scaled", (lambda: None, None))
    _tell("on_backward", loss if scaled() is tensor else tensor)
    return _unheard(original, tensor, *args, **kwargs)


def _clip(original: Callable[..., Any], parameters: Any, *args: Any, **kwargs: Any) -> Any:
    # A generator is Paddle's to draw from.
    if _is_dynamic() and isinstance(parameters, (list, tuple)):
        _tell("on_clip", list(parameters))
    return original(parameters, *args, **kwargs)


def _apply(original: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_dynamic() or type(optimizer).__name__ in FOLLOWERS:
        return original(optimizer, *args, **kwargs)
    # It is called for each group of parameters, and not every optimizer says for which.
    groups = optimizer._param_groups or [None]
    left = vars(_thread).pop("groups_left", 0)
    if not left:
        left = len(groups) if isinstance(groups[0], dict) else 1
        _tell("before_update", optimizer)
    result = original(optimizer, *args, **kwargs)
    if left > 1:
        _thread.groups_left = left - 1
    else:
        _tell("after_update", optimizer)
    return result


def _step_with_closure(
    original: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any
) -> Any:
    """L-BFGS makes many backward passes for one step, and returns the loss of the first."""
    loss = _unheard(original, optimizer, *args, **kwargs)
    if hasattr(loss, "detach"):
        _tell("on_backward", loss)
    _tell("before_update", optimizer)
    _tell("after_update", optimizer)
    return loss


def _clear(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _tell("on_clear")
    return original(*args, **kwargs)


def _patch() -> None:
    import paddle

    optimizers = paddle.optimizer
    _patches.append(Patch(optimizers.Optimizer, "_apply_optimize", _apply))
    _patches.append(Patch(optimizers.Optimizer, "clear_grad", _clear))
    _patches.append(Patch(paddle.nn.Layer, "clear_gradients", _clear))
    _patches.append(Patch(optimizers.LBFGS, "step", _step_with_closure))
    _patches.append(Patch(paddle.Tensor, "backward", _backward))
    _patches.append(Patch(paddle.amp.AmpScaler, "scale", _scale))
    for clip in (paddle.nn.utils.clip_grad_norm_, paddle.nn.utils.clip_grad_value_):
        _patches.append(redirect := Redirect(inspect.unwrap(clip)))
        _patches.append(Patch(redirect, "call", _clip))


def listen(listener: Listener) -> None:
    global _listeners
    with _lock:
        if not _patches:
            _patch()
        _listeners = (*_listeners, listener)


def stop_listening(listener: Listener) -> None:
    global _listeners
    with _lock:
        _listeners = tuple(each for each in _listeners if each is not listener)
        while _patches and not _listeners:
            _patches.pop().undo()


def on_first_update(hear: Callable[[], None]) -> Patch:
    """Unlike a listener, it leaves `backward` and all else alone, and is gone after one step."""
    import paddle

    def apply(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        patch.undo()
        hear()
        return original(*args, **kwargs)

    patch = Patch(paddle.optimizer.Optimizer, "_apply_optimize", apply)
    return patch
