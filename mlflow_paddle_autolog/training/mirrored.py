"""Numbers that a script writes to another logger, of which the training may log some itself."""

from ..runs.keys import clean
from ..runs.scalars import to_number
from .context import Context, Purpose
from .events import Ending, Metrics
from .metrics import BY_STEP
from .outcomes import Outcome, note


class MirroredMetrics:
    def __init__(self, context: Context) -> None:
        self._context, self._metrics = context, context.metrics
        self._own: set[str] = set()  # of the keys, those that the training does not log itself
        self._held: dict[str, tuple[float | None, int, int]] = {}
        context.events.subscribe(Ending, self._end, "the last points")

    def log(self, metrics: Metrics, step: int, time: int | None) -> None:
        if self._context.request.purpose is Purpose.STANDBY:
            self._context.counter.advance(step)
            self._log(metrics, step, time)
            return
        for name, value in metrics.items():
            # The training may be about to log the same number, so a first point waits for the next.
            if name in self._held:
                self._release(name)
            if clean(name) in self._own:
                self._log({name: value}, step, time)
            elif not self._is_trainings(name):
                self._held[name] = to_number(value), step, time or self._context.recording.now()

    def _log(self, metrics: Metrics, step: int, time: int | None) -> None:
        note(Outcome.MIRRORED)
        self._metrics.log(metrics, step, BY_STEP, time=time)

    def _is_trainings(self, name: str) -> bool:
        logged = {key.lower() for key in self._metrics.latest.copy().keys() - self._own}
        key = clean(name).lower()
        return bool({key, key.replace("/", "_"), key.removeprefix("train/")} & logged)

    def _release(self, name: str) -> None:
        value, step, time = self._held.pop(name)
        self._metrics.flush()
        if not self._is_trainings(name):
            self._own.update(self._metrics.keys.of([name]))
            self._log({name: value}, step, time)

    def _end(self, _: Ending) -> None:
        for name in list(self._held):
            self._release(name)
