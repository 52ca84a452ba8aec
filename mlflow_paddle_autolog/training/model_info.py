"""What `Tracker.log_model` returns."""

from collections.abc import Callable
from typing import Any

from mlflow.models import Model
from mlflow.models.model import ModelInfo

from ..delivery import client
from ..journal import offline_ids
from ..runs.recording import Recording


class LoggedModelInfo(ModelInfo):
    """MLflow's `ModelInfo`, for a model that may still be on its way to the store.

    Reading the id, the URI or the version waits for the store while delivery makes progress.
    Until the store has the model, it has an offline id, which loads it all the same.
    """

    def __init__(
        self, saved: Model, recording: Recording, key: str, name: str, is_registered: bool
    ) -> None:
        self.__dict__.update(vars(saved.get_model_info()))
        self._recording, self._key, self._name = recording, key, name
        self._is_registered, self._has_waited = is_registered, False

    def _once_delivered(self, read: Callable[[str], str | None]) -> str | None:
        if not self._has_waited:
            self._has_waited = True
            self._recording.client.flush(client.SECONDS_TO_OPEN)
        return read(self._key)

    @property
    def name(self) -> str:
        return self._name

    @property
    def run_id(self) -> str:
        return self._recording.run_id or self._recording.run.copy.id

    @property
    def model_id(self) -> str:
        offline_id = offline_ids.of_model(self._key)
        if stored_id := self._once_delivered(self._recording.client.model_id):
            self._recording.run.catalog.note_model_id(offline_id, stored_id)
        return stored_id or offline_id

    @property
    def model_uri(self) -> str:
        return f"models:/{self.model_id}"

    @property
    def registered_model_version(self) -> Any:
        version = self._is_registered and self._once_delivered(self._recording.client.version_of)
        return int(version) if version else None

    def __repr__(self) -> str:
        return f"<ModelInfo of {self._name!r}>"
