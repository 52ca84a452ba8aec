"""`Training`: what every front end reports to. No call but opening and finishing ever waits.

Paddle is imported only by the calls that need it, since PaddleX forbids that while it loads.
"""

import math
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..delivery.client import WriteFiles
from ..export import process as exporter
from ..options import Options
from ..runs import tags
from ..runs.files import writer_of
from ..runs.meanings import SUMMARY, Axis, Meaning
from .best import Best
from .config_file import as_yaml
from .events import Completed, Completing, Ended, Ending, EpochEnded, Evaluated, Metrics, StepEnded
from .lifecycle import Lifecycle, Purpose, RunRequest
from .live_curves import LiveCurvesView, show_live
from .metrics import BY_STEP, ReadMetrics, flat_copy, snapshot
from .models import ModelLog
from .observers import OwnObservers
from .observers.divergence import is_loss
from .outcomes import Outcome, note
from .thinning import Thinning

if TYPE_CHECKING:
    from ..export import suite_job
    from ..model.facts import Description
    from ..reports.predictions import Report
    from .model_info import LoggedModelInfo
    from .network import TrainedNetwork, Weights

_NEW_TRAINING = RunRequest()


class Training(Lifecycle):
    """Records one training into the active run, or into a new one that it ends.

        with Training("my suite", options, axis="step") as training:
            training.begin(config, network, optimizer)
            training.step({"loss": loss})
            training.evaluation({"eval_acc": accuracy})
            training.complete()

    `axis` is what evaluations are counted in. Steps and epochs are passed as the front end numbers
    them, and logged after those that the run already has.
    """

    def __init__(
        self,
        front_end: str,
        options: Options,
        *,
        axis: Axis = "step",
        run: RunRequest = _NEW_TRAINING,
    ) -> None:
        super().__init__(front_end, options, axis, run)
        self.models = ModelLog(self.recording, options, self.metrics)
        self.live_curves: LiveCurvesView | None = None
        self._network: TrainedNetwork | None = None
        self._rates: dict[str, Callable[[], float]] = {}  # by key
        self._thinning = Thinning(options.log_every_n_step)
        self._front_ends_best: Best | None = None
        self._epoch_metrics: dict[str, Any] | None = None  # of the epoch in progress
        self._epoch_number = 0
        self._last_saved_at: int | None = None  # of the evaluations
        self.observers = OwnObservers(self, self._counter, run)
        # They refer to it, which would keep the network in memory until the next collection.
        self.subscribe(Ended, lambda _: vars(self).pop("observers"), "the end of the training")
        if options.live_curves and run.purpose is not Purpose.EVALUATION:
            show_live(self)

    @classmethod
    def standby(cls, front_end: str, options: Options, after: "Training | None") -> "Training":
        """For records that come outside any training. `after` has ended; its run goes on."""
        earlier = after.recording.run if after else None
        return cls(front_end, options, run=RunRequest(Purpose.STANDBY, earlier=earlier))

    # Before the first step

    def begin(
        self,
        settings: object = None,
        model: Any = None,
        optimizer: Any = None,
        *,
        monitor: tuple[str, str] | None = None,
        expects_model: bool = True,
        saves_checkpoints: bool = True,
    ) -> None:
        """Log the settings without their secrets, and those of the optimizer and the network.

        Args:
            model: A `paddle.nn.Layer` or a `paddle.Model`, if it trains in this process. There
                may be several of these and of the optimizers, in a list or a dictionary.
            monitor: The key and mode for checkpoints, where the user has chosen none.
            expects_model: Whether `complete` will log one. It is then made at once.
            saves_checkpoints: False if the front end saves its own, for `checkpoint_saved`.
        """
        found: dict[str, object] = {}
        if model is None:
            has_export = self.options.log_models and expects_model
        else:  # even a training that logs no model gets a layer table when it completes
            has_export = self.options.log_models or expects_model
        if has_export:
            with self.guard("the model"):
                exporter.start()
        options = self.options.with_default_monitor(*monitor) if monitor else self.options
        if model is not None:
            with self.guard("the model"):
                network = self._follow_network(model, optimizer, options, saves_checkpoints)
                if has_export:
                    network.preload_exporter()
                optimizer = network.trainee.optimizers or network.trainee.optimizer
                found |= network.size_params()
        if optimizer is not None:
            from . import optimizers

            with self.guard("the optimizer's settings"):
                self._rates = optimizers.rate_readers(optimizer)
                found |= optimizers.params_of_all(optimizer)
        self.observers.begin(options, self._network)
        with self.guard("the training settings"):
            # Or what only a later fit has, a scheduler say, would look like the first one's.
            is_later_fit = self.axis == "epoch" and self._counter.first_epoch > 0
            is_apart = is_later_fit and model is not None
            self.recording.log_params(found, settings or {}, prefix_new_keys=is_apart)
        if expects_model:
            self.models.expect()

    def _follow_network(
        self, model: Any, optimizer: Any, options: Options, saves_checkpoints: bool
    ) -> "TrainedNetwork":
        from ..model.state import TrainState
        from .network import TrainedNetwork

        trainee = TrainState.together(model, optimizer)
        self._network = network = TrainedNetwork(
            trainee, self.recording, options, self.models, saves_checkpoints=saves_checkpoints
        )
        self.subscribe(Ending, lambda _: network.keep_unsaved_weights(), "the weights")
        network.log_origins()
        self.subscribe(Ending, lambda _: network.end(), "the model that it began with")
        return network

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

    def follow_best(self, monitor: str, mode: str, score: float | None = None) -> Best:
        """Say that the front end ends with its best weights by this rule, and how good they are."""
        self._front_ends_best = Best(monitor, mode, math.nan if score is None else score)
        return self._front_ends_best

    # What describes the training

    def log_params(self, settings: object) -> None:
        """Log further settings, nested or not, without their secrets."""
        with self.guard("params"):
            self.recording.log_params(settings)

    def log_config(self, config: object) -> None:
        """Log a suite's whole configuration as `config.yaml`, without its secrets."""
        with self.guard("config.yaml"):
            self.log_files("", writer_of({"config.yaml": as_yaml(config).encode(errors="replace")}))

    def log_dataset(
        self,
        data: object,
        context: str,
        batch: Sequence[Any] = (),
        inputs: int = 1,
        *,
        content: object = None,
        of: Any = None,
    ) -> None:
        """`batch` is a real one, whose first `inputs` fields are the network's, or `of` one's.

        The digest is that of `content`, if `data` holds more that changes from run to run.
        """
        self.see_data(data, context, batch[inputs:], of=of)
        if self.options.log_datasets and data is not None:
            with self.guard(f"the {context} data set"):
                from .datasets import log_dataset

                log_dataset(self.recording, data, context, batch, inputs, content)

    def see_data(self, data: object, context: str, labels: Sequence[Any], of: Any = None) -> None:
        """Show a data set, for the model's transform and classes. `log_dataset` does this too."""
        if (network := self._part(of)) and data is not None:
            with self.guard("the model's transform and classes"):
                network.see_data(data, context, labels)

    def forget_data(self, of: Any = None) -> None:
        """The network goes on with other data than it has been shown with."""
        if network := self._part(of):
            network.facts.data = None

    def see_batch(
        self,
        tensors: Sequence[Any],
        names: Sequence[str] | None = None,
        *,
        by_keyword: bool = False,
        preferably_free: set[tuple[int, int]] | None = None,
        of: Any = None,
    ) -> None:
        """Show the inputs of the network, or `of` one of several, to export it with.

        They may be lists and dictionaries of tensors. See `Sample` for the other arguments.
        """
        if network := self._part(of):
            network.batches.see(tensors, names, by_keyword, preferably_free)

    def _part(self, of: Any) -> "TrainedNetwork | None":
        return self._network if of is None else self._network and self._network.part_for(of)

    def describe(self, description: "Description | None" = None, loss: Any = None) -> None:
        """Say what the front end knows of its network, for the report and for the model."""
        if self._network:
            self._network.facts.known = description or self._network.facts.known
            self._network.facts.see_loss(loss)

    def log_text(self, path: str, text: str) -> None:
        self.recording.log_text(path, text)

    def log_files(self, path: str, write: WriteFiles) -> None:
        """Log what `write` puts into the empty folder that it is given."""
        self.recording.log_files(path, write)

    def log_error(self, message: str) -> None:
        """Say why the training failed, where the front end knows more than its exception."""
        self.recording.set_tags({f"{self.front_end}.error": message})
        self.observers.failure.log_message(message)

    def log_folder_digest(self, digest: str) -> None:
        """Note which output folder the run was made from, so that it is not imported again."""
        self.recording.set_tags({tags.FOLDER: digest})

    # Steps

    @property
    def progress(self) -> tuple[int, int | None]:
        """How many steps this training has done, and how many it plans."""
        return self._counter.progress

    def on_run_axis(self, number: int) -> int:
        """The run's number for one of the front end's epochs or, without epochs, steps."""
        counter = self._counter
        return counter.first_epoch + number if self.axis == "epoch" else counter.run_step(number)

    def is_step_due(self, number: int) -> bool:
        """Whether `log_every_n_step` asks for this step."""
        note(Outcome.CHOSE_INTERVAL)
        every = self.options.log_every_n_step
        return every is not None and number % every == 0

    def advance(self, number: int | None = None) -> int:
        """Count a step: the front end's `number`, or else the next. Returns the run's number."""
        if self.recording.run.pending_activation:
            self.recording.activate_run()
        return self._counter.advance(number)

    def step(self, metrics: Metrics, number: int | None = None) -> None:
        """Take the raw values of a loop's step: add the rate, thin them, and save checkpoints."""
        step = self.advance(number)
        try:
            values, are_plain = flat_copy(metrics)
            is_first, moves_on = self._thinning.visit(step, values)
            added = self._rates.keys() - values.keys() if is_first and self._rates else ()
            for key in added:
                values[key] = self._rates[key]()
            if due := self._thinning.due(step, values):
                self.metrics.log_step_soon(due if are_plain else snapshot(due), step, added=added)
            if len(due) < len(values):
                losses = {k: v for k, v in values.items() if k not in due and is_loss(k)}
                self.metrics.log_step_soon(snapshot(losses), step, is_logged=False)
            self._after_step(values, step, moves_on)
        except Exception as error:  # not `guard`, which costs as much as all of this
            self.report_fault("metrics", error)

    def report(
        self, metrics: Metrics, number: int, time: int | None = None, *, is_logged: bool = True
    ) -> None:
        """Take a report that the front end makes at its own interval. It is not thinned."""
        note(Outcome.REPORTED)
        step = self.advance(number)
        if values := snapshot(metrics):
            self.metrics.log_step_soon(values, step, time, is_logged)
            self._after_step(values, step, moves_on=self._thinning.visit(step, values)[1])

    def _after_step(self, metrics: Metrics, step: int, moves_on: bool) -> None:
        if StepEnded in self._observers.by_event:
            self._observers.tell(StepEnded(step, metrics))
        if network := self._network:
            if moves_on and network.checkpoints.is_due(step):
                self._checkpoint(network.checkpoints.after_step, metrics, step)
            elif network.checkpoints.judges_at_once(metrics):
                self._checkpoint(network.checkpoints.after_epoch, metrics, step)

    def log_scalars(self, metrics: Metrics, step: int, time: int | None = None) -> None:
        """Log values at the run's own step, and do nothing else about them."""
        note(Outcome.MIRRORED)
        if self.purpose is Purpose.STANDBY:
            self._counter.advance(step)
        self.metrics.log(metrics, step, BY_STEP, time=time)

    # Epochs

    def begin_epoch(self, number: int) -> None:
        """Go to this epoch, counted from 0. It ends the one before, if that is still open."""
        if self._counter.epoch != (epoch := self.on_run_axis(number)):
            self.end_epoch()
            self._counter.epoch, self._epoch_number, self._epoch_metrics = epoch, number, {}

    def step_in_epoch(self, read: ReadMetrics) -> None:
        """Count the next step. Its metrics are read later, and logged if they are asked for."""
        step, every = self.advance(), self.options.log_every_n_step
        self.metrics.log_step_soon(read, step, None, bool(every and step % every == 0))
        if StepEnded in self._observers.by_event:
            self._observers.tell(StepEnded(step, read()))

    def checkpoint_in_epoch(self, read: ReadMetrics) -> None:
        """Save a checkpoint if one is due. Call it once the scheduler has had its turn."""
        steps_done = self._counter.steps_done
        if self._network and self._network.checkpoints.is_due(steps_done):
            self._checkpoint(self._network.checkpoints.after_step, read(), steps_done)

    def epoch(self, metrics: Metrics, time: int | None = None) -> None:
        """Take training metrics of the epoch in progress, whose steps are done."""
        self._log_for_epoch(metrics, Meaning("epoch", "train"), time, is_saved=True)

    def _log_for_epoch(
        self, metrics: Metrics, meaning: Meaning, time: int | None, *, is_saved: bool
    ) -> None:
        if self._counter.epoch is None:
            self.begin_epoch(0)
        if self._counter.count_epoch():
            self._save_position()
        self._epoch_metrics = {**(self._epoch_metrics or {}), **metrics}
        if self._epoch_number % self.options.log_every_n_epoch == 0:
            # Without the network, nothing says which epoch's weights the model will have.
            at = self._position(None)
            model = self._model_for(self._epoch_metrics, at, is_saved) if self._network else None
            self.metrics.log(metrics, at, meaning, time=time, model=model)

    def end_epoch(self) -> None:
        """End the epoch in progress, evaluation and all, and save its checkpoint."""
        metrics, self._epoch_metrics = self._epoch_metrics, None
        if metrics is None or self._counter.epoch is None:
            return
        self._counter.count_epoch()
        if self._network:
            checkpoints = self._network.checkpoints
            self._checkpoint(checkpoints.after_epoch, metrics, self._counter.steps_done)
            if not checkpoints.best.monitor.endswith("_step"):
                checkpoints.warn_if_monitor_is_missing(self.logged_keys())
        self._observers.tell(EpochEnded(self._counter.epoch, metrics))

    # Evaluations

    def begin_evaluation(self) -> None:
        """Say that the network is about to be evaluated. Its model must repeat those answers."""
        if self._network and self.options.log_models:
            self._network.evaluated_rows.begin()

    def evaluation(
        self,
        scores: Metrics,
        number: int | None = None,
        *,
        time: int | None = None,
        is_saved: bool = True,
        report: "Report | None" = None,
        best_score: float | None = None,
    ) -> None:
        """Take an evaluation of the weights as they are, under its full keys, such as `eval_acc`.

        It belongs to the epoch in progress or, without epochs, to step `number` or the latest.
        `is_saved=False` says that the front end will not keep these weights as its model.
        A front end that judges by no single key passes `best_score` with each best evaluation.
        """
        at = self._position(number)
        if is_saved:
            self._last_saved_at = at
        if self.axis == "epoch":
            self._log_for_epoch(scores, Meaning("epoch", "eval"), time, is_saved=is_saved)
        else:
            model = self._model_for(scores, at, is_saved)
            self.metrics.log(scores, at, Meaning("step", "eval"), time=time, model=model)
            self._save_position()
            if self._network:
                self._checkpoint(self._network.checkpoints.after_epoch, scores, at)
        if self._network:
            self._network.evaluated_rows.end(at, self.may_be_logged)
        if scores:
            self._observers.tell(Evaluated(at, scores, report, best_score))

    def may_be_logged(self, at: int) -> bool:
        """Whether the model may yet get the weights that were evaluated there."""
        judges = self._front_ends_best, self._network and self._network.checkpoints.best
        return at == self._last_saved_at or any(best and best.at == at for best in judges)

    def evaluation_of_other_weights(self, scores: Metrics) -> None:
        """Log an evaluation of weights that are not the network's, such as their moving average."""
        self.metrics.log(scores, self._position(None), Meaning(self.axis, "eval"))

    def summary(self, metrics: Metrics, time: int | None = None) -> None:
        """Log what has no place on an axis, such as the outcome of early stopping."""
        at = self._counter.first_epoch if self.axis == "epoch" else self._position(None)
        self.metrics.log(metrics, at, SUMMARY, time=time, model=self.models.expected)

    def logged_keys(self) -> set[str]:
        """The keys of this training's metrics. Those of the last steps come with `flush`."""
        return set(self.metrics.latest)

    def flush(self) -> None:
        """Log the steps that are still held."""
        self.metrics.flush()

    def now(self) -> int:
        """The time in ms by the run's clock, which never goes back."""
        return self.recording.now()

    def share_keys(self, names: Iterable[str]) -> None:
        """Say that stock logs these too. The script's points then join them, as they do there."""
        self.recording.run.copy.metric_owners.share(self.recording.run.metric_keys.of(names))

    def key_of(self, name: str) -> str:
        """The key under which a metric of this name is logged."""
        return self.metrics.keys.of([name])[0]

    def _position(self, number: int | None) -> int:
        """Where on the run's axis the front end's `number` lies, or else the training stands."""
        counter = self._counter
        if number is not None:
            return self.on_run_axis(number)
        if self.axis == "epoch":
            return counter.first_epoch - 1 if counter.epoch is None else counter.epoch
        return max(counter.furthest_step, 0)

    def _save_position(self) -> None:
        self.metrics.flush()
        self.recording.save_position()

    def _model_for(self, metrics: Metrics, at: int, is_saved: bool) -> str | None:
        """The logged model that these describe. It must not be found by a later, worse score."""
        network, best, expected = self._network, self._front_ends_best, self.models.expected
        leads = is_saved and (best is None or best.offer(best.score_in(metrics), at))
        if network and network.checkpoints.keeps_best:
            return expected if network.checkpoints.would_be_best(metrics) else None
        if network and not expected:
            return network.note_evaluation(self.metrics.keys.of(metrics))
        return expected if leads else None

    # Checkpoints and the model

    def _checkpoint(
        self, judge: Callable[[Metrics, int, int | None], bool], metrics: Metrics, step: int
    ) -> None:
        assert self._network
        checkpoints = self._network.checkpoints
        with self.guard("a checkpoint"):
            is_best = judge(metrics, step, self._counter.epoch)
            # Another data set's evaluation of the best weights may follow the one that is judged.
            adds_to_best = checkpoints.best.at == step and checkpoints.best.monitor not in metrics
            if checkpoints.keeps_best and not self.models.expected and (is_best or adds_to_best):
                self._network.best_points = self.metrics.latest_points(checkpoints.best.at)

    def checkpoint_saved(
        self, folder: Path, best: Path | None, copy: Callable[[Path, Path], object]
    ) -> None:
        """Take a checkpoint that the front end has saved in `folder`. `best` is its best one's."""
        if self._network:
            self._network.checkpoints.copy_saved(copy, folder, best, self._position(None))

    def checkpoint_kept(
        self, files: Mapping[str, Path], score: float | None, *, is_best: bool
    ) -> None:
        """Take the files, by name, that the front end has just saved as its last or its best."""
        if self._network:
            self._network.checkpoints.copy_kept(files, self._position(None), score, is_best=is_best)

    def log_best_checkpoint_path(self, path: str) -> None:
        self.recording.set_tags({"best_model_checkpoint": path})

    def check_monitor(self) -> None:
        """Warn if the weights that would be logged now are not the best there are."""
        if self._network:
            self.flush()
            self._network.checkpoints.warn_if_monitor_is_missing(self.logged_keys())
            self._network.checkpoints.warn_if_latest_is_missing()
            self._network.checkpoints.warn_if_earlier_was_better()

    def complete(
        self, number: int | None = None, *, best_weights: "Path | Weights | None" = None
    ) -> None:
        """Training has returned: log the network as the model.

        Args:
            number: The step or epoch of its weights. By default, the front end's best or the last.
            best_weights: Those that the front end kept, or their file, if the network has others.
        """
        with self.guard("the model"):
            self.end_epoch()
            self.check_monitor()
            best_at = self._front_ends_best.at if self._front_ends_best else None
            at = best_at if number is None and best_at is not None else self._position(number)
            if network := self._network:
                is_kept = best_weights is not None and not network.checkpoints.best_sample
                sample = None if is_kept else network.chosen_sample()
                self._observers.tell_once(Completing(at, sample, network.classes))
                network.log_trained(at, best_weights)
        self._observers.tell_once(Completed())

    def will_complete_with(self, number: int, classes: Sequence[Any] | None = None) -> None:
        """Say which step's weights the front end ends with, before it exports them."""
        self._observers.tell_once(Completing(self._position(number), None, classes))

    def export_with_suite(
        self, write: "suite_job.Write", settings: Any, weights: Path, scratch: Path, start: Path
    ) -> Path:
        """Have `write` export the weights in another process. See `suite_job.export`."""
        from ..export import suite_job

        export = exporter.Export("the model", self.options.export_timeout, self._reporter)
        return suite_job.export(export, write, settings, weights, scratch, start)

    def complete_with_graph(
        self, graph: Path, weights: Path, description: "Description", number: int | None = None
    ) -> None:
        """As `complete`, for the two files of a model that the front end has exported."""
        if self._network:
            self._network.log_layer_table({})
        with self.guard("the model"):
            if self.options.log_models:
                from ..model.facts import NetworkFacts
                from ..model.paddles_export import GraphFiles
                from ..model.state import Diverged
                from ..model.writer import SaveOptions, Source, write_model

                source = Source(files := GraphFiles(graph, weights), NetworkFacts(description))
                given = source, SaveOptions.autologged(self.options), self._reporter
                try:
                    self.models.log(lambda to: write_model(to, *given), self._position(number))
                except Exception as error:
                    self.log_files("weights", lambda to: [shutil.copy(file, to) for file in files])
                    if not isinstance(error, Diverged):
                        raise
                    self.models.warn_of(error)
        self._observers.tell_once(Completed())

    def log_model(
        self, model: Any, name: str, registered_name: str | None, settings: Mapping[str, Any]
    ) -> "LoggedModelInfo | None":
        """Log a network at the user's request, with `save_model`'s arguments and its errors."""
        from ..model.state import TrainState
        from .network import TrainedNetwork

        network = (self._network and self._network.part_for(model)) or TrainedNetwork(
            *(TrainState.of(model), self.recording, self.options, self.models),
            saves_checkpoints=False,
            name=name if self._network else None,
        )
        self.check_monitor()
        return network.log_requested(self.latest_run_step(), name, registered_name, settings)

    def latest_run_step(self) -> int:
        """The latest step of any of the run's trainings."""
        return max(self.recording.run.position.steps - 1, 0)

    def next_free_step(self) -> int:
        """The step after this training's own, and after those of the run's ended trainings."""
        return max(self._counter.steps_done, self.recording.run.position.ended_steps)
