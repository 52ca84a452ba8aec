"""A training's logged models, and the metrics that are linked to them."""

from collections.abc import Callable, Sequence

from mlflow.exceptions import MlflowException

from ..delivery.client import WriteFiles
from ..journal.operations import Points
from ..options import Options
from ..runs.recording import Recording
from .metrics import MetricLog
from .outcomes import Outcome, note


class ModelLog:
    """A model that is expected gets its metrics as they come, and any other when it is logged."""

    def __init__(self, recording: Recording, options: Options, metrics: MetricLog) -> None:
        self._recording = recording
        self._options = options
        self.metrics = metrics
        self.expected: str | None = None  # a model's key

    def expect(self) -> None:
        """Make the logged model now. It takes the params that the run has by then."""
        if self._options.log_models:
            self.expected = self._recording.create_model("model")

    def leave_failed(self, name: str) -> None:
        """Show that a model was asked for. One without files is FAILED when the training ends."""
        self._recording.create_model(name)

    def warn_of(self, divergence: MlflowException) -> None:
        self._recording.reporter.warn(
            f"The model is marked FAILED and is not registered: {divergence.message}. The "
            "weights are in weights/."
        )

    def log(
        self,
        write: WriteFiles,
        step: int,
        points: Sequence[Points] = (),
        *,
        name: str = "model",
        registered_name: str | None = None,
        can_be_registered: Callable[[str], bool] = bool,
    ) -> str:
        """Returns the model's key. `points` are linked to it, unless it was expected."""
        key = self._recording.log_model(write, step, name, self.expected)
        note(Outcome.MODEL)
        if not self.expected:
            self.metrics.link(points, key)
        registered_name = registered_name or self._options.registered_model_name
        if registered_name and can_be_registered(registered_name):
            self._recording.register_model(key, registered_name)
        return key
