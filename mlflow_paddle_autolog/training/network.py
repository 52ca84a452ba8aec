"""The network that a training trains: its params, its best weights, and its way to a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from mlflow.models import Model

from .. import ranks
from ..export.copying.copies import start_exporter
from ..journal.operations import Points
from ..model import saving, summary
from ..model.example_batches import BatchWatcher
from ..model.facts import facts_of, origins_of
from ..model.network_writer import Source
from ..model.save_options import SaveOptions
from ..model.state import Diverged, TrainState
from ..model.training_data import TrainingData
from ..model.writer import write_model
from ..runs import tags
from ..split_tensors import REASON, holds_split
from ..upstream.language_suites import has_lora
from .context import Context
from .evaluated_rows import EvaluatedRows
from .events import Ending
from .media import file_name
from .models import LoggedModelInfo, ModelLog

Weights = Mapping[str, np.ndarray]
Rows = Callable[[], Iterable[Mapping[str, Any]]]


class _BestWeights(NamedTuple):
    """A copy of the best weights."""

    weights: Weights
    sample: bytes
    at: int
    points: Sequence[Points] = ()  # what was logged about them


class TrainedNetwork:
    def __init__(
        self,
        state: TrainState,
        context: Context,
        models: ModelLog,
        *,
        whole: "TrainedNetwork | None" = None,
        name: str | None = None,
    ) -> None:
        """With a `name`, it is one of several networks. `whole` has them all, if it is trained."""
        self.state, self.name, self._whole = state, name, whole
        self.facts = facts_of(state.network)
        self.facts.see_model(state.model)  # an earlier training's loss goes
        self.batches = BatchWatcher(state.network, self.facts)
        self.evaluated_rows = EvaluatedRows(state.network)
        self.best: _BestWeights | None = None
        self._recording, self._options = context.recording, context.options
        self._metrics, self._models = context.metrics, models
        self._evaluated: dict[str, bytes] = {}  # by key: the weights of its last evaluation
        self._logged: tuple[str, bytes] | None = None  # the last model's key, and its weights
        self._data: TrainingData | None = None
        self._origins: set[tuple[str, str | None]] = set()  # the URIs and ids that are logged
        self._unsaved: Callable[[Path], None] | None = None  # writes a model's weights
        self.parts = {
            name: TrainedNetwork(
                TrainState(network, state.optimizers.get(name, state.optimizer)),
                *(context, models),
                whole=self,
                name=name,
            )
            for name, network in state.parts.items()
        }
        self._untrained = {name: p.state.weights_sample() for name, p in self.parts.items()}

    @classmethod
    def follow(
        cls, model: object, optimizer: object, context: Context, models: ModelLog
    ) -> "TrainedNetwork":
        """The one that a training trains, from now until its end."""
        network = cls(TrainState.together(model, optimizer), context, models)
        context.events.subscribe(Ending, lambda _: network._keep_unsaved_weights(), "the weights")
        network._log_origins()
        context.events.subscribe(Ending, lambda _: network._end(), "the model that it began with")
        return network

    def keep_as_best(self, at: int) -> None:
        if not self.state.has_split_weights():
            self.best = None  # freed before its successor is copied
            self.best = _BestWeights(self.state.copy_weights(), self.state.weights_sample(), at)

    def note_best_points(self) -> None:
        if self.best and not self._models.expected:
            self.best = self.best._replace(points=self._metrics.latest_points(self.best.at))

    def part_for(self, model: object) -> "TrainedNetwork | None":
        """Itself or one of its parts, whichever is that network."""
        network = TrainState.of(model).network
        return next((p for p in [self, *self.parts.values()] if p.state.network is network), None)

    @property
    def classes(self) -> list[Any] | None:
        return next(iter(self.facts.class_lists), None)

    def preload_exporter(self) -> None:
        start_exporter(self.state.network)

    def see_data(self, data: object, context: str, labels: Sequence[Any]) -> None:
        if self._data is None or self.facts.data is None:  # an earlier training's goes
            self._data = self.facts.data = TrainingData()
        self._data.see(data, context, labels)

    def _end(self) -> None:
        self.evaluated_rows.stop()
        self._log_origins()  # weights may also be loaded inside a Tracker's block
        if self._data:
            self._data.last_weights = self.state.weights_sample()
            self._data.find_columns()  # and let go of the tables

    def _log_origins(self) -> None:
        """Record the models whose weights it was given as inputs of the run."""
        found = {(each.uri, each.model_id) for each in origins_of(self.state.network)}
        if new := found - self._origins:
            self._origins |= new
            uris = sorted({uri for uri, _ in self._origins})
            self._recording.set_tags({tags.SOURCE: ", ".join(uris)})
            self._recording.log_model_inputs(sorted({model for _, model in new if model}))

    def params(self) -> dict[str, Any]:
        found = {**summary.parameter_counts(self.state.network), "world_size": ranks.world_size()}
        if has_lora(self.state.network):
            from ..model.language import lora

            found |= lora.params_of(self.state.network)
        return found

    def note_evaluation(self, keys: list[str]) -> str | None:
        """Note which weights these metrics are of. Returns the key of the model that has them."""
        weights = self.state.weights_sample()
        self._evaluated |= dict.fromkeys(keys, weights)
        return self._logged[0] if self._logged and self._logged[1] == weights else None

    def _note_model(self, key: str, weights: Weights | None) -> None:
        whole = self._whole or self
        whole._logged = (key, whole.state.weights_sample()) if weights is None else None

    def _file_name(self, stem: str, suffix: str) -> str:
        return f"{stem}_{file_name(self.name)}{suffix}" if self.name else stem + suffix

    def log_layer_table(self, shapes: Mapping[str, str]) -> None:
        with self._recording.reporter.guard("the layer table"):
            table = summary.layer_table(self.state.network, shapes)
            self._recording.log_text(self._file_name("model_summary", ".txt"), table)

    def _log_table_alone(self, is_split: bool) -> None:
        shapes, reporter = {}, self._recording.reporter
        with reporter.guard("the layers' output shapes"):
            if self.batches.sample and not (is_split or self.state.generates):
                timeout = self._options.export_timeout
                shapes = summary.layer_shapes(
                    self.state.network, self.batches.sample, timeout, reporter
                )
        self.log_layer_table(shapes)

    def log_trained(
        self, at: int, kept: Path | Weights | None, prompts: Rows | None = None
    ) -> None:
        """Log the layer table and a model that serves, or failing that the weights.

        `kept` are the weights that the front end has kept, if the network has others.
        """
        recording, options = self._recording, self._options
        if self.parts:
            for name, part in self.parts.items():
                if part.state.weights_sample() != self._untrained[name]:
                    part.log_trained(at, kept)
            return
        if not options.log_models:
            self._log_table_alone(self.state.is_split())
            return
        is_seen = self.batches.sample or self.state.model or self._models.expected
        is_seen = is_seen or self.state.generates
        if not (is_seen or self.state.is_split()):
            recording.reporter.warn(
                f"{self.name or 'The network'} is not logged as a model, because it was never seen "
                "being called with tensors alone. Its weights are in weights/. For a model, call "
                "mlflow.paddle.log_model with an `input_example`."
            )
            self._unsaved = self.state.write_weights
            self._keep_unsaved_weights()
            self.log_layer_table({})
            return
        weights, at, points = self._chosen(at)
        if weights is None:
            weights = paddle.load(str(kept), return_numpy=True) if isinstance(kept, Path) else kept
        if not self._makes_model(weights):
            return
        shapes: dict[str, str] = {}
        self._unsaved = partial(self.state.write_weights, instead=weights)
        with recording.reporter.guard("the model"):
            write = self._writer(SaveOptions.autologged(options), weights, shapes)
            name, registered = self.name or "model", options.registered_model_name
            registered = registered and self.name and f"{registered}_{self.name}"
            key = self._models.log(write, at, points, name=name, registered_name=registered)
            self._unsaved = None
            saving.autologged_runs.update(recording.run_ids)
            self._note_model(key, weights)
        self.log_layer_table(shapes)
        self._keep_unsaved_weights()
        if prompts:
            from .replies import log_replies

            with recording.reporter.guard("the model's answers"):
                log_replies(recording, options, self.state, self.facts.known, weights, prompts)

    def log_requested(
        self, at: int, name: str, registered_name: str | None, settings: Mapping[str, Any]
    ) -> LoggedModelInfo | None:
        weights, at, points = self._chosen(at)
        shapes: dict[str, str] = {}
        defaults = {
            k: getattr(self._options, k) for k in ("model_config", "export_onnx", "lora_weights")
        }
        write = self._writer(
            SaveOptions.asked({**defaults, **settings}, self._options), weights, shapes
        )
        if not self._makes_model(weights, settings.get("input_example")):
            self._recording.create_model(name)  # without files, it is FAILED when training ends
            return None
        described: list[Model] = []

        def write_and_read(folder: Path) -> None:
            write(folder)
            described.append(Model.load(folder))

        registered: list[str] = []

        def is_fit(name: str) -> bool:
            if saving.can_be_registered(described[-1], name, self._recording.reporter):
                registered.append(name)
            return bool(registered)

        given: dict[str, Any] = {"registered_name": registered_name, "can_be_registered": is_fit}
        key = self._models.log(write_and_read, at, points, name=name, **given)
        self._note_model(key, weights)
        self.log_layer_table(shapes)
        return LoggedModelInfo(described[-1], self._recording, key, name, bool(registered))

    def _writer(
        self, options: SaveOptions, weights: Weights | None, shapes: dict[str, str]
    ) -> Callable[[Path], object]:
        state = self.state
        self.evaluated_rows.stop()
        given = state.optimizer, weights, shapes, self.evaluated_rows.kept
        source = Source(state.model or state.network, self.facts, *given)
        return lambda folder: write_model(folder, source, options, self._recording.reporter)

    def _makes_model(self, weights: Weights | None, example: Any = None) -> bool:
        """If these weights make none, say why, and log what can be logged."""
        warn, is_split = self._recording.reporter.warn, self.state.is_split(weights)
        if is_split:
            warn("The model is not logged: its weights are split between ranks.")
        elif holds_split(example, rows_suffice=True):
            warn(f"The model is not logged: its input example is {REASON}.")
        elif key := self.state.diverged_weight(weights):
            self._unsaved = partial(self.state.write_weights, instead=weights)
            self._keep_unsaved_weights()
            self._models.warn_of(Diverged(repr(key)))
        else:
            return True
        self.log_layer_table({})
        return False

    def _keep_unsaved_weights(self) -> None:
        """Log the weights of a model that was begun and not finished, as when Ctrl-C ends it."""
        write, self._unsaved = self._unsaved, None
        if write:
            with self._recording.reporter.guard("the weights"):
                name = self._file_name("model", ".pdparams")
                self._recording.log_files("weights", lambda to: write(to / name))
        for part in self.parts.values():
            part._keep_unsaved_weights()

    def chosen_sample(self, *, is_own: bool = True) -> bytes | None:
        """A sample of the weights that its model would have, unless only the front end has them."""
        return self.best.sample if self.best else self.state.weights_sample() if is_own else None

    def _chosen(self, at: int) -> tuple[Weights | None, int, Sequence[Points]]:
        """The best weights, or None for the network as it is, with their step and their points."""
        if whole := self._whole:
            best, at, points = whole._chosen(at)
            prefix = f"{self.name}."
            own = {key: best[prefix + key] for key in self.state.weights()} if best else None
            return own, at, points
        if self.name:  # such as a moving average, of which the metrics say nothing
            return None, at, []
        if self.best:
            return self.best.weights, self.best.at, self.best.points
        now = self.state.weights_sample()
        stale = {key for key, evaluated in self._evaluated.items() if evaluated != now}
        return None, at, [p for p in self._metrics.latest_points() if stale.isdisjoint(p.values)]
