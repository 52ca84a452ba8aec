"""`Adapter`, and the one way in which every adapter is run."""

import inspect
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

from ..options import Options
from ..patching import Patch
from ..training import Axis, Result, Training

Function = Callable[..., Any]
Arguments = dict[str, Any]

# The first arguments of the calls that are being recorded.
_subjects: ContextVar[tuple[object, ...]] = ContextVar("recorded_subjects", default=())


class Adapter:
    """Translates one call of a front end for its `Training`."""

    name: ClassVar[str] = ""  # for the tag `paddle.front_end`; by default that of its package
    axis: ClassVar[Axis] = "step"
    trains: ClassVar[bool] = True
    has_trained: ClassVar[bool] = False  # whether any of those that train has run in this process

    def __init__(self, training: Training, arguments: Arguments) -> None:
        """`arguments` are the call's, by name. `attach` may replace some of them."""
        self.training, self.arguments = training, arguments
        self.subject = next(iter(arguments.values()))  # `self`, if the call is a method's
        self.hooks = ExitStack()  # undone as soon as the call ends
        self.files = ExitStack()  # closed once the model is logged
        self.returned: Any = None

    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        """Those that apply to this call."""
        return options

    def attach(self) -> None:
        """Hook into the front end."""
        raise NotImplementedError

    def result(self) -> Result | None:
        """What is known once the call has returned. None if there is nothing to complete."""
        return Result()

    def failure(self, error: BaseException) -> Result | None:
        """Likewise, if it has raised."""
        return None

    def patch(self, owner: object, name: str, wrapper: Function) -> None:
        """Call `wrapper(original, ...)` instead, while it trains and on its thread alone."""

        def on_own_thread(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is self.training.thread:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        self.hooks.enter_context(Patch(owner, name, on_own_thread))

    def join(self, callbacks: Callable[[], list[Any]], place: int | None = None) -> None:
        """Put a callback into the front end's list. It passes each `on_…` to the method `_…`."""
        callback, listed = _Callback(self), callbacks()
        listed.insert(len(listed) if place is None else place, callback)

        def leave() -> None:
            callbacks()[:] = [each for each in callbacks() if each is not callback]

        self.hooks.callback(leave)

    def scratch(self) -> Path:
        return Path(
            self.files.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )


class _Callback:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def __getattr__(self, event: str) -> Callable[..., None]:
        if not event.startswith("on_"):
            raise AttributeError(event)
        handle = getattr(self._adapter, event.removeprefix("on"), None)

        def call(*args: Any, **kwargs: Any) -> None:
            if handle is not None:
                with self._adapter.training.guard(f"the metrics of {event}"):
                    handle(*args, **kwargs)

        return call


def bind(original: Function, /, *args: Any, **kwargs: Any) -> Arguments | None:
    """None for a call of which the front end will say what is wrong."""
    try:
        call = inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        return None
    call.apply_defaults()
    return dict(call.arguments)


def call_with(changes: Arguments, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Replace some arguments, by place or by keyword as they were given, which MLflow checks."""
    places = [*inspect.signature(original).parameters][: len(args)] if changes else []
    given = [changes.get(name, value) for name, value in zip(places, args, strict=False)]
    by_keyword = {name: value for name, value in changes.items() if name not in places}
    return original(*given, *args[len(places) :], **kwargs | by_keyword)


def run(
    kind: type[Adapter], name: str, options: Options, original: Function, /, *args: Any, **kw: Any
) -> Any:
    """Record the call `original(...)` as one training."""
    given = bind(original, *args, **kw)
    subject = next(iter(given.values())) if given else None
    # An override that calls its base class's method is one training.
    is_new = given and not any(subject is each for each in _subjects.get())
    if not (given and is_new) or (options := kind.options_for(options, given)).disable:
        return original(*args, **kw)
    Adapter.has_trained |= kind.trains
    with Training(kind.name or name, options, kind.axis) as training, ExitStack() as ending:
        ending.callback(_subjects.reset, _subjects.set((*_subjects.get(), subject)))
        adapter, is_attached = kind(training, dict(given)), False
        ending.enter_context(adapter.files)
        ending.enter_context(adapter.hooks)
        with training.guard("this training"):
            adapter.attach()
            is_attached = True
        if not is_attached:
            adapter.hooks.close()
            return original(*args, **kw)
        changes = {
            key: value for key, value in adapter.arguments.items() if value is not given[key]
        }
        try:
            adapter.returned = call_with(changes, original, *args, **kw)
        except BaseException as error:
            complete(adapter, error)
            raise
        complete(adapter, None)
        return adapter.returned


def complete(adapter: Adapter, error: BaseException | None) -> None:
    """For when the call has returned, or has raised this error."""
    training = adapter.training
    with training.guard("the failure" if error else "the model"):
        adapter.hooks.close()
        if result := adapter.failure(error) if error else adapter.result():
            training.complete(result)
            if result.error is not None and error is None:
                training.finish("FAILED")
