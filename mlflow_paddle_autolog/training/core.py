"""`Training`: what every front end reports to. No call but opening and finishing ever waits.

Paddle is imported only by the calls that need it, since PaddleX forbids that while it loads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..delivery.client import WriteFiles
from ..export import process as exporter
from ..options import Options
from ..runs.files import writer_of
from ..runs.params import as_yaml
from ..runs.tags import SUMMARY, Axis, Meaning, Role
from ..upstream.language_suites import generative_class
from . import observers
from .best import Rule
from .checkpoints import Kind
from .context import RunRequest
from .counter import Thinning
from .events import (
    Began,
    Completed,
    Ending,
    EpochEnded,
    Evaluated,
    Failed,
    Metrics,
    StepEnded,
    WeightsChosen,
)
from .lifecycle import Lifecycle
from .metrics import ReadMetrics, flat_copy, snapshot
from .mirrored import MirroredMetrics
from .models import ModelLog
from .observers.divergence import is_loss
from .outcomes import Outcome, note
from .selection import Selection, Whose

if TYPE_CHECKING:
    from ..model.facts import Description, GraphFiles
    from ..reports.predictions import Report
    from .datasets import DatasetLog
    from .models import LoggedModelInfo
    from .network import Rows, TrainedNetwork, Weights
    from .optimizers import RateReaders

_NEW_TRAINING = RunRequest()


@dataclass
class Result:
    """What a front end knows once its training has returned."""

    number: int | None = None  # the step or epoch of the model; by default the best or the last
    weights: "Path | Weights | None" = None  # the model's, or their file, if the network has others
    graph: "GraphFiles | None" = None  # the model, if the front end has exported it
    description: "Description | None" = None
    has_model: bool = True
    prompts: "Rows | None" = None  # of a language model's evaluation, for `log_samples`
    summary: Metrics = field(default_factory=dict)  # what has no place on an axis
    time: int | None = None  # of the summary
    tags: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None  # why it failed


class Training(Lifecycle):
    """Records one training into the active run, or into a new one that it ends.

        with Training("my suite", options, axis="step") as training:
            training.begin(settings, network, optimizer)
            training.log({"loss": loss})
            training.log_eval({"eval_acc": accuracy})
            training.complete(Result())

    `axis` is what evaluations are counted in. Steps and epochs are passed as the front end numbers
    them, and logged after those that the run already has.
    """

    def __init__(
        self, front_end: str, options: Options, axis: Axis = "step", run: RunRequest = _NEW_TRAINING
    ) -> None:
        super().__init__(front_end, options, axis, run)
        self._counter, self._metrics = self.context.counter, self.context.metrics
        self._models = ModelLog(self.context)
        self._selection = Selection(self.context, self._models)
        self._network: TrainedNetwork | None = None
        self._rates: RateReaders = {}
        self._thinning = Thinning(options.log_every_n_step)
        self._epoch_metrics: dict[str, Any] | None = None  # of the epoch in progress
        self._read_batch: ReadMetrics = dict
        observers.start(self.context)

    @cached_property
    def _datasets(self) -> "DatasetLog":
        from .datasets import DatasetLog

        return DatasetLog(self.context)

    @cached_property
    def _mirrored(self) -> MirroredMetrics:
        return MirroredMetrics(self.context)

    # What describes the training

    def begin(
        self,
        settings: object = None,
        model: object = None,
        optimizer: object = None,
        *,
        config: object = None,
        data: Mapping[str, object] | None = None,
        rule: Rule | None = None,
        ends_with_best: bool = False,
        expects_model: bool = True,
        saves_checkpoints: bool = True,
    ) -> None:
        """Log the settings without their secrets, and those of the optimizer and the network.

        Args:
            model: A `paddle.nn.Layer` or a `paddle.Model`, if it trains in this process. There
                may be several of these and of the optimizers, in a list or a dictionary.
            config: A suite's whole configuration, for `config.yaml`.
            data: The data sets that it is about to read, by their contexts.
            rule: The front end's own for the best. It applies where the user has chosen none.
            ends_with_best: Whether the front end ends with its best weights by that rule.
            expects_model: Whether `complete` will log one. It is then made at once.
            saves_checkpoints: False if the front end saves its own, for `log_checkpoint`.
        """
        found: dict[str, object] = {}
        # Even a network that gets no model gets a layer table when it completes.
        wishes = self.options.log_models, expects_model
        has_export = all(wishes) if model is None else any(wishes)
        with self.guard("the model"):
            if has_export := has_export and not generative_class(model):  # that is not traced
                exporter.start()
        if model is not None:
            with self.guard("the model"):
                from .network import TrainedNetwork

                network = TrainedNetwork.follow(model, optimizer, self.context, self._models)
                self._network = network
                if has_export:
                    network.preload_exporter()
                optimizer = network.state.optimizers or network.state.optimizer
                found |= network.params()
        if optimizer is not None:
            from . import optimizers

            with self.guard("the optimizer's settings"):
                self._rates = optimizers.rate_readers(optimizer)
                found |= optimizers.params_of_all(optimizer)
        ways = {"ends_with_best": ends_with_best, "saves_checkpoints": saves_checkpoints}
        self._selection = Selection(self.context, self._models, self._network, rule, **ways)
        self.events.subscribe(Ending, self._warn_at_end, "the best weights")
        self.events.tell(Began(self._network.state if self._network else None))
        with self.guard("the training settings"):
            # A later fit's new keys get its prefix too, so that they are not taken for the first's.
            is_later_fit = self._counter.axis == "epoch" and self._counter.first_epoch > 0
            is_apart = is_later_fit and model is not None
            self._recording.log_params(found, settings or {}, prefix_new_keys=is_apart)
        if expects_model:
            self._models.expect()
        if config is not None:
            with self.guard("config.yaml"):
                text = as_yaml(config).encode(errors="replace")
                self.log_files("", writer_of({"config.yaml": text}))
        for context, dataset in data.items() if data and self.options.log_datasets else ():
            with self.guard(f"the {context} data set"):
                self._datasets.expect(dataset)

    def _warn_at_end(self, ending: Ending) -> None:
        if ending.status == "FINISHED":
            self._selection.warn_if_best_is_missed()

    def number_steps(
        self,
        *,
        counts_from: int = 0,
        resumed_at: int = 0,
        total: int | None = None,
        interval: int | None = None,
    ) -> None:
        """Say how the front end numbers its steps.

        Args:
            counts_from: The number of a training's first step, 0 or 1.
            resumed_at: The steps done before, if it goes on from a checkpoint of its own.
            total: The steps done at its end, those included.
            interval: The steps between its reports, if it has an interval of its own.
        """
        self._counter.interval = interval
        self._counter.number_steps(counts_from, resumed_at, total)

    def describe(self, description: "Description | None" = None, loss: object = None) -> None:
        """Say what the front end knows of its network, for the report and for the model."""
        if self._network:
            self._network.facts.known = description or self._network.facts.known
            self._network.facts.see_loss(loss)

    def log_params(self, settings: object) -> None:
        """Log further settings, nested or not, without their secrets."""
        with self.guard("params"):
            self._recording.log_params(settings)

    def log_text(self, path: str, text: str) -> None:
        self._recording.log_text(path, text)

    def log_files(self, path: str, write: WriteFiles) -> None:
        """Log what `write` puts into the empty folder that it is given."""
        self._recording.log_files(path, write)

    def log_dataset(
        self,
        data: object,
        context: str,
        batch: Sequence[Any] = (),
        inputs: int = 1,
        *,
        content: object = None,
        of: object = None,
        name: str | None = None,
    ) -> None:
        """`batch` is a real one, whose first `inputs` fields are the network's, or `of` one's.

        The digest is that of `content`, if `data` holds more that changes from run to run.
        """
        if data is not None and (network := self._part(of)):
            with self.guard("the model's transform and classes"):
                network.see_data(data, context, batch[inputs:])
        if data is not None and self.options.log_datasets:
            with self.guard(f"the {context} data set"):
                self._datasets.log(data, context, batch, inputs, content, name)

    def see_batch(
        self,
        tensors: Sequence[Any],
        names: Sequence[str] | None = None,
        *,
        by_keyword: bool = False,
        preferably_free: set[tuple[int, int]] | None = None,
        of: object = None,
    ) -> None:
        """Show the inputs of the network, or `of` one of several, to export it with.

        They may be lists and dictionaries of tensors. See `Sample` for the other arguments.
        """
        if network := self._part(of):
            network.batches.see(tensors, names, by_keyword, preferably_free)

    def _part(self, of: object) -> "TrainedNetwork | None":
        return self._network if of is None else self._network and self._network.part_for(of)

    # Steps

    def _advance(self, number: int | None) -> int:
        if self.run.pending_activation:
            self._recording.activate_run()
        return self._counter.advance(number)

    def log(self, metrics: Metrics, number: int | None = None) -> None:
        """Take the raw values of a loop's step: add the rate, thin them, and save checkpoints."""
        step = self._advance(number)
        try:
            values, are_plain = flat_copy(metrics)
            is_first, moves_on = self._thinning.visit(step, values)
            added = self._rates.keys() - values.keys() if is_first and self._rates else ()
            for key in added:
                values[key] = self._rates[key]()
            if due := self._thinning.due(step, values):
                self._metrics.log_step_soon(due if are_plain else snapshot(due), step, added=added)
            if len(due) < len(values):
                losses = {k: v for k, v in values.items() if k not in due and is_loss(k)}
                self._metrics.log_step_soon(snapshot(losses), step, is_logged=False)
            self._after_step(values, step, moves_on)
        except Exception as error:  # not `guard`, which costs as much as all of this
            self.reporter.report("metrics", error)

    def log_step(
        self, metrics: Metrics, number: int, time: int | None = None, is_due: bool | None = None
    ) -> int:
        """Count a step, and take what the front end reports of it. Returns the run's number.

        It is not thinned. An adapter that follows `log_every_n_step` says whether it `is_due`.
        """
        step = self._advance(number)
        if values := snapshot(metrics):
            note(Outcome.OWN_INTERVAL if is_due is None else Outcome.CHOSEN_INTERVAL)
            self._metrics.log_step_soon(values, step, time, is_due is not False)
            self._after_step(values, step, self._thinning.visit(step, values)[1])
        return step

    def _after_step(self, metrics: Metrics, step: int, moves_on: bool) -> None:
        if StepEnded in self.events.observers:
            self.events.tell(StepEnded(step, metrics))
        self._selection.after_step(metrics, step, moves_on=moves_on)

    def log_mirrored(self, metrics: Metrics, step: int, time: int | None = None) -> None:
        """Log another logger's values at the run's own step, unless the training logs them."""
        self._mirrored.log(metrics, step, time)

    # Epochs

    def begin_epoch(self, number: int) -> int:
        """Go to this epoch, counted from 0, and end the one before. Returns the run's number."""
        if self._counter.epoch != (epoch := self._counter.place(number)):
            self.end_epoch()
            self._counter.epoch, self._epoch_metrics = epoch, {}
        return epoch

    def log_batch(self, read: ReadMetrics) -> None:
        """Count the epoch's next step. Its metrics are read later, and logged if asked for."""
        step, every, self._read_batch = self._advance(None), self.options.log_every_n_step, read
        self._metrics.log_step_soon(read, step, None, bool(every and step % every == 0))
        if StepEnded in self.events.observers:
            self.events.tell(StepEnded(step, read()))

    def end_batch(self) -> None:
        """Save a checkpoint if one is due. Call it once the scheduler has had its turn."""
        every, step = self._selection.every, self._counter.steps_done
        if every and step % every == 0:
            metrics = self._read_batch()
            plain = {name.removesuffix("_step"): value for name, value in metrics.items()}
            self._selection.after_step({**metrics, **plain}, step)

    def log_epoch(self, metrics: Metrics, time: int | None = None) -> None:
        """Take training metrics of the epoch in progress, whose steps are done."""
        at = self._count_epoch(metrics)
        verdict, is_models = self._selection.judge_training(metrics, at)
        self._log_at(at, metrics, "train", time, is_models)
        self._selection.publish(verdict, at)

    def _count_epoch(self, metrics: Metrics) -> int:
        if self._counter.epoch is None:
            self.begin_epoch(0)
        if self._counter.count_epoch():
            self._save_position()
        self._epoch_metrics = {**(self._epoch_metrics or {}), **metrics}
        return self._counter.place()

    def end_epoch(self) -> None:
        """End the epoch in progress, evaluation and all, and save its checkpoint."""
        metrics, self._epoch_metrics = self._epoch_metrics, None
        if metrics is not None and (epoch := self._counter.epoch) is not None:
            self._counter.count_epoch()
            self._selection.after_epoch(metrics, self._counter.steps_done, epoch)
            self._selection.warn_if_monitor_is_missing(may_come_by_step=True)
            self.events.tell(EpochEnded(epoch, metrics))

    # Evaluations

    def begin_evaluation(self) -> None:
        """Say that the network is about to be evaluated. Its model must repeat those answers."""
        if self._network and self.options.log_models:
            self._network.evaluated_rows.begin()

    def log_eval(
        self,
        scores: Metrics,
        number: int | None = None,
        *,
        whose: Whose = "present",
        time: int | None = None,
        report: "Report | None" = None,
        own_score: float | None = None,
    ) -> None:
        """Take an evaluation under its full keys, such as `eval_acc`.

        It belongs to the epoch in progress or, without epochs, to step `number` or the latest.
        A front end that chooses its best for itself passes `own_score`, and calls each evaluation
        "unsaved" that it does not choose.
        """
        selection, network, axis = self._selection, self._network, self._counter.axis
        at = self._count_epoch(scores) if axis == "epoch" else self._counter.place(number)
        if whose == "other":
            self._metrics.log(scores, at, Meaning(axis, "eval"))
            return
        if whose == "earlier":
            selection.knows_earlier_place = number is not None
        verdict, is_models = selection.judge_evaluation(scores, at, whose, own_score)
        self._log_at(at, scores, "eval", time, is_models and whose != "earlier")
        selection.publish(verdict, at)
        if axis == "step":
            self._save_position()
            selection.after_epoch(scores, at, at)
        if network:
            network.evaluated_rows.end(at, selection.candidates)
        if scores:
            weights = network.state.weights_sample() if network and report else None
            self.events.tell(Evaluated(at, scores, report, weights, selection.candidates))

    def log_sole_eval(self, scores: Metrics, report: "Report | None") -> None:
        """Take an evaluation that no training goes with, and that so is nobody's best."""
        self._metrics.log(scores, at := self._counter.place(0), SUMMARY)
        weights = self._network.state.weights_sample() if self._network and report else None
        self.events.tell(Evaluated(at, scores, report, weights))

    def _log_at(
        self, at: int, metrics: Metrics, role: Role, time: int | None, is_models: bool
    ) -> None:
        counter, network, model = self._counter, self._network, self._models.expected
        if counter.axis == "epoch" and (at - counter.first_epoch) % self.options.log_every_n_epoch:
            return
        if network and not model:
            model = network.note_evaluation(self._metrics.keys.of(metrics))
        # Without the network, nothing says which epoch's weights the model will have.
        elif not is_models or (counter.axis == "epoch" and not network):
            model = None
        points = self._metrics.log(metrics, at, Meaning(counter.axis, role), time=time, model=model)
        best = network.best if network else None  # which may be from the middle of this epoch
        if (
            network
            and role == "eval"
            and not (best and best.at == at and best.sample != network.state.weights_sample())
        ):
            self._models.hold(points, self._selection.candidates)

    def _save_position(self) -> None:
        self._metrics.flush()
        self._recording.save_position()

    # Checkpoints and the model

    def log_checkpoint(self, write: WriteFiles, kind: Kind, number: int | None = None) -> None:
        """Take one that the front end has saved at step `number`, or else just now."""
        self._selection.checkpoints.copy(write, self._counter.place(number), kind)

    def complete(self, result: Result) -> None:
        """Training has returned: log the summary and the model."""
        with self.guard("the model"):
            self.end_epoch()
            self._metrics.flush()
            network, at = self._network, self._selection.chosen_at
            if at is None or not (result.number is None or (network and network.best)):
                at = self._counter.place(result.number)
            self._log_summary(result, at)
            if result.error is not None:
                self.events.tell(Failed(result.error))
                return
            if network:
                network.facts.known = result.description or network.facts.known
                sample = network.chosen_sample(is_own=result.weights is None)
                self.events.tell(WeightsChosen(at, sample, network.classes, self._models.expected))
            self._models.link_held(at)
            if network and result.has_model and not result.graph:
                network.log_trained(at, result.weights, result.prompts)
            elif network:
                network.log_layer_table({})
            if result.graph and result.description and self.options.log_models:
                self._models.log_graph(result.graph, result.description, at)
        self.events.tell(Completed(), once=True)

    def _log_summary(self, result: Result, at: int) -> None:
        counter, model = self._counter, self._models.expected
        place = counter.first_epoch if counter.axis == "epoch" else counter.place()
        best, is_models = self._selection.summary(at)
        self._metrics.log(result.summary, place, SUMMARY, time=result.time, model=model)
        self._metrics.log(best, place, SUMMARY, model=model if is_models else None)
        if result.tags:
            self._recording.set_tags(result.tags)

    def log_model(
        self, model: object, name: str, registered_name: str | None, settings: Mapping[str, Any]
    ) -> "LoggedModelInfo | None":
        """Log a network at the user's request, with `save_model`'s arguments and its errors."""
        from ..model.state import TrainState
        from .network import TrainedNetwork

        network = self._part(model) or TrainedNetwork(
            TrainState.of(model), self.context, self._models, name=name if self._network else None
        )
        self._selection.warn_if_best_is_missed()
        at = self._counter.latest_run_step
        info = network.log_requested(at, name, registered_name, settings)
        if info and name == "model":
            self.events.tell(WeightsChosen(at, network.chosen_sample(), None, None))
        return info
