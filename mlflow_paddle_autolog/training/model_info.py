"""What `Tracker.log_model` returns."""

from typing import Any, NamedTuple

from mlflow.models import Model
from mlflow.models.model import ModelInfo

from ..delivery import client
from ..journal import offline_ids
from ..runs.recording import Recording


class _Ids(NamedTuple):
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
        self._ids: _Ids | None = None

    def _read_ids(self) -> _Ids:
        if (recording := self._recording) is not None:
            if self._ids is None:
                recording.client.flush(client.SECONDS_TO_OPEN)
            offline_id = offline_ids.of_model(self._key)
            if stored_id := recording.client.model_id(self._key):
                recording.run.catalog.note_model_id(offline_id, stored_id)
            version = recording.client.version_of(self._key) if self._is_registered else None
            run_id = recording.run_id or recording.run.copy.id
            self._ids = _Ids(run_id, stored_id or offline_id, int(version) if version else None)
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
