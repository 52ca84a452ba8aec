"""The network that a training trains: its params, its best weights, and its way to a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle

from ..flavor.contents import write_weights
from ..flavor.samples import BatchWatcher
from ..flavor.state import Trainee
from ..flavor.summary import parameter_counts
from ..journal.operations import Points
from ..options import Options
from ..runs.recording import Recording
from . import model_files, ranks
from .checkpoints import Checkpointer
from .models import ModelLog


class TrainedNetwork:
    def __init__(
        self,
        trainee: Trainee,
        recording: Recording,
        options: Options,
        models: ModelLog,
        *,
        saves_checkpoints: bool,
    ) -> None:
        self.trainee = trainee
        self.batches = BatchWatcher(trainee.network)
        self.checkpoints = Checkpointer(recording, trainee, options, is_own=saves_checkpoints)
        self.best_points: list[Points] = []  # what was logged about the best weights
        self._recording, self._options, self._models = recording, options, models
        self._metrics = models.metrics
        self._evaluated: dict[str, bytes] = {}  # by key: the weights of its last evaluation
        self._logged: tuple[str, bytes] | None = None  # the last model's key, and its weights

    def size_params(self) -> dict[str, int]:
        return {**parameter_counts(self.trainee.network), "world_size": ranks.world_size()}

    def note_evaluation(self, keys: list[str]) -> str | None:
        """Note which weights these metrics are of. Returns the key of the model that has them."""
        weights = self.trainee.weights_sample()
        self._evaluated |= dict.fromkeys(keys, weights)
        return self._logged[0] if self._logged and self._logged[1] == weights else None

    def _note_model(self, key: str, weights: model_files.Weights | None) -> None:
        self._logged = (key, self.trainee.weights_sample()) if weights is None else None

    def _is_sharded(self) -> bool:
        network = self.trainee.network
        sharded = (getattr(p, "is_distributed", False) for p in network.parameters())
        return ranks.world_size() > 1 and (any(sharded) or "Sharded" in type(network).__name__)

    def log_trained(
        self, at: int, weights_file: Path | None, add_files: model_files.AddFiles | None
    ) -> None:
        """Log the layer table and a model that serves, or failing that the weights."""
        recording, guard = self._recording, self._recording.reporter.guard
        # Running a network that is split between ranks would wait for the others for ever.
        is_sharded = self._is_sharded()
        sample = None if is_sharded else self.batches.sample
        model_files.log_layer_table(recording, self.trainee, sample)
        if not self._options.log_models:
            return
        if is_sharded:
            recording.reporter.warn("The model is not logged: its weights are split between ranks.")
            return
        weights, at, points = self._chosen(at)
        if weights is None and weights_file:
            weights = paddle.load(str(weights_file), return_numpy=True)
        with guard("the model"):
            write = model_files.of_network(
                recording, self._options, self.trainee, weights, add_files
            )
            self._note_model(self._models.log(write, at, points), weights)
            return
        with guard("the weights"):
            recording.client.log_files(
                "weights", lambda to: write_weights(self.trainee, to / "model.pdparams", weights)
            )

    def log_requested(
        self, at: int, name: str, registered_name: str | None, settings: Mapping[str, Any]
    ) -> None:
        weights, at, points = self._chosen(at)
        write = model_files.as_requested(self._recording, self.trainee, weights, settings)
        key = self._models.log(write, at, points, name=name, registered_name=registered_name)
        self._note_model(key, weights)

    def _chosen(self, at: int) -> tuple[model_files.Weights | None, int, list[Points]]:
        """The best weights, or None for the network as it is, with their step and their points."""
        weights, best_at = self.checkpoints.best_weights, self.checkpoints.best.at
        if weights is not None and best_at is not None:
            return weights, best_at, self.best_points
        now = self.trainee.weights_sample()
        stale = {key for key, evaluated in self._evaluated.items() if evaluated != now}
        return None, at, [p for p in self._metrics.latest_points() if stale.isdisjoint(p.values)]
