"""A training's logged models, and the metrics that are linked to them."""

import shutil
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.models.model import ModelInfo

from ..delivery import client
from ..delivery.client import WriteFiles
from ..journal import offline_ids
from ..journal.operations import Points
from ..runs.recording import Recording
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
            kept = files.graph, files.weights
            self._recording.log_files("weights", lambda to: [shutil.copy(f, to) for f in kept])
            if not isinstance(error, Diverged):
                raise
            self.warn_of(error)


class _StoredIds(NamedTuple):
    run: str
    model: str
    version: int | None


class LoggedModelInfo(ModelInfo):
    """MLflow's `ModelInfo`, for a model that may still be on its way to the store.

    Reading the id, the URI or the version waits for the store while delivery makes progress.
    Until the store has the model, it has an offline id, which loads it all the same.
    """

    def __init__(
        self, saved: Model, recording: Recording, key: str, name: str, is_registered: bool
    ) -> None:
        self.__dict__.update(vars(saved.get_model_info()))
        self._recording: Recording | None = recording
        self._key, self._name, self._is_registered = key, name, is_registered
        self._ids: _StoredIds | None = None

    def _read_ids(self) -> _StoredIds:
        if (recording := self._recording) is not None:
            if self._ids is None:
                recording.client.flush(client.SECONDS_TO_OPEN)
            offline_id = offline_ids.of_model(self._key)
            if stored_id := recording.client.model_id(self._key):
                recording.run.catalog.note_model_id(offline_id, stored_id)
            version = recording.client.version_of(self._key) if self._is_registered else None
            run_id = recording.run_id or recording.run.copy.id
            self._ids = _StoredIds(
                run_id, stored_id or offline_id, int(version) if version else None
            )
        assert self._ids
        return self._ids

    def __getstate__(self) -> dict[str, Any]:
        """As when a worker of a sweep returns it."""
        return self.__dict__ | {"_ids": self._read_ids(), "_recording": None}

    @property
    def name(self) -> str:
        return self._name

    @property
    def run_id(self) -> str:
        return self._read_ids().run

    @property
    def model_id(self) -> str:
        return self._read_ids().model

    @property
    def model_uri(self) -> str:
        return f"models:/{self.model_id}"

    @property
    def registered_model_version(self) -> int | None:
        return self._read_ids().version

    def __repr__(self) -> str:
        return f"<ModelInfo of {self._name!r}>"
