"""A training's logged models, and the metrics that are linked to them."""

import shutil
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from mlflow.exceptions import MlflowException

from ..delivery.client import WriteFiles
from ..journal.operations import Points
from .context import Context
from .outcomes import Outcome, note

if TYPE_CHECKING:
    from ..model.facts import Description, GraphFiles


class ModelLog:
    """A model that is expected gets its metrics as they come, and any other when it is logged."""

    def __init__(self, context: Context) -> None:
        self._context, self._recording = context, context.recording
        self.expected: str | None = None  # a model's key
        self._held: list[Points] = []

    def expect(self) -> None:
        """Make the logged model now. It takes the params that the run has by then."""
        if self._context.options.log_models:
            self.expected = self._recording.create_model("model")

    def hold(self, points: Points | None, candidates: Collection[int] | None = None) -> None:
        """Keep an evaluation that is not linked, in case the model gets its weights after all."""
        if points and candidates is not None:
            self._held = [p for p in self._held if p.step == points.step or p.step in candidates]
        if points and self.expected and not points.model:
            self._held.append(points)

    def link_held(self, at: int) -> None:
        if self.expected:
            self._context.metrics.link([p for p in self._held if p.step == at], self.expected)

    def warn_of(self, divergence: MlflowException) -> None:
        self._context.warn(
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
            self._context.metrics.link(points, key)
        registered_name = registered_name or self._context.options.registered_model_name
        if registered_name and can_be_registered(registered_name):
            self._recording.register_model(key, registered_name)
        return key

    def log_graph(self, files: "GraphFiles", description: "Description", step: int) -> None:
        """Log a model that the front end has exported, or failing that its files."""
        from ..model.facts import NetworkFacts
        from ..model.state import Diverged
        from ..model.writer import SaveOptions, Source, write_model

        options = SaveOptions.autologged(self._context.options)
        given = Source(files, NetworkFacts(description)), options, self._recording.reporter
        try:
            self.log(lambda to: write_model(to, *given), step)
        except Exception as error:
            self._recording.log_files("weights", lambda to: [shutil.copy(f, to) for f in files])
            if not isinstance(error, Diverged):
                raise
            self.warn_of(error)
