"""What the three suites have in common: they save their own best weights, and export them."""

import json
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import paddle

from ...export.suite_job import NotExported
from ...options import Options
from ...parsing.settings_file import read_settings
from ...patching import Patch
from ...reports.predictions import Report
from ...training import Ending, Training, ranks
from ...training.checkpoints import BEST, POSITION_FILE
from .exported import GRAPH_SUFFIXES, SETTINGS_NAMES, description_of

_BEST_VALUE = "best_value"


@dataclass
class Evaluation:
    scores: Mapping[str, Any]  # without the prefix `eval_`
    score: float | None  # the one that the suite judges by
    tables: Mapping[str, str] = field(default_factory=dict)  # artifacts, if it is the best
    report: Report | None = None


class Saved(NamedTuple):
    weights: Path
    step: int
    score: float | None = None


def progress_metrics(
    batch_cost: float, reader_cost: float, batch_size: float, epoch: float
) -> dict[str, float]:
    """`batch_size` is one rank's, and `epoch` how many are done."""
    costs = {"batch_cost": batch_cost, "reader_cost": reader_cost, "epoch": epoch}
    rate = batch_size * ranks.world_size() / batch_cost if batch_cost else None
    return costs | ({"samples_per_sec": rate} if rate else {})


class Session(ABC):
    """One training of a suite. Its weights are the best when the suite saves them as such."""

    suite: ClassVar[str]  # as users spell it
    best_name: ClassVar[str] = "best_model"

    def __init__(self, training: Training, patches: ExitStack) -> None:
        self.training, self._patches = training, patches
        self.step = 0
        self.best: Saved | None = None
        self._earlier_best: Saved | None = None  # from before a resume, at a step unknown
        self._last: Saved | None = None
        self.has_evaluated = False
        self._held: tuple[Evaluation, int] | None = None  # until the suite has judged it
        self.folder = Path.cwd()  # where the paths in its settings lead from
        training.subscribe(Ending, lambda _: self._release(), "the last evaluation")

    @classmethod
    def run(cls, options: Options, train: Callable[[], Any], *subjects: Any) -> Any:
        """Log the training that `train` does, with a session that listens to `subjects`."""
        own_rule = {"checkpoint_monitor": _BEST_VALUE, "checkpoint_mode": "max"}
        chosen = options.updated({**own_rule, "model_weights": "last"})
        with Training(cls.suite.lower(), chosen) as training:
            if "checkpoint_monitor" in options.given():
                training.warn(f"checkpoint_monitor is ignored: {cls.suite} chooses the best.")
            session = None
            with ExitStack() as patches:
                with training.guard("this training"):
                    (listening := cls(training, patches)).listen(*subjects)
                    session = listening
                result = train()
            if session:
                with training.guard("the model"):
                    session.complete()
            return result

    @abstractmethod
    def listen(self, *subjects: Any) -> None:
        """Log the settings, and hook into the suite."""

    @abstractmethod
    def export_job(self) -> tuple[Callable[..., None], Any]:
        """The function of `internals.suite_exports`, and the settings that it takes."""

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        """The settings of `inference.yml` as they apply, and the names of the classes."""
        return exported, None

    def class_names(self) -> list[Any] | None:
        """For the evaluation report."""
        return None

    def begin(self, config: Any, params: Any, network: Any, optimizer: Any) -> None:
        self.training.begin(params, network, optimizer, saves_checkpoints=False)
        self.training.log_config(config)

    def patch(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Patch for as long as the suite trains, and for its thread alone."""

        def on_own_thread(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is self.training.thread:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        self._patches.enter_context(Patch(owner, name, on_own_thread))

    def number_steps(self, resumed_at: int, total: int, interval: int | None) -> None:
        self.step = resumed_at
        self.training.number_steps(
            counts_from=1, resumed_at=resumed_at, total=total, interval=interval
        )

    def resume_best(self, checkpoint: Path, output: Path, score: float | None) -> None:
        """A resumed training may never beat the best weights from before, so find those."""
        name, ours = f"{self.best_name}.pdparams", checkpoint.absolute().parent.parent / BEST
        folders = [checkpoint.parent, output]
        paths = [path for each in folders for path in (each / name, each / self.best_name / name)]
        with suppress(OSError, ValueError, LookupError):
            if json.loads((ours / POSITION_FILE).read_bytes())["score"] is not None:
                paths.insert(0, ours / "model.pdparams")
        if path := next(filter(Path.is_file, paths), None):
            self._earlier_best = Saved(path.absolute(), self.step, score)

    def advance(self, step: int) -> None:
        self._release()
        self.step = step
        self.training.advance(step)

    def evaluated(self, evaluation: Evaluation) -> None:
        self._release()
        self._held, self.has_evaluated = (evaluation, self.training.now()), True

    def _release(self, *, is_best: bool = False) -> float | None:
        """Log the evaluation that is held, and return its score."""
        if self._held is None:
            return None
        (evaluation, time), self._held = self._held, None
        scores = {f"eval_{name}": value for name, value in evaluation.scores.items()}
        self.training.evaluation(
            scores,
            self.step,
            time=time,
            is_saved=is_best,
            report=evaluation.report,
            best_score=evaluation.score if is_best else None,
        )
        for path, text in evaluation.tables.items() if is_best else ():
            self.training.log_text(path, text)
        return evaluation.score

    def save(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for the suite's `save_model`, whose folders differ from version to version."""
        written: list[Path] = []

        def note(save: Callable[..., Any], obj: Any, path: Any, *rest: Any, **more: Any) -> Any:
            written.append(Path(str(path)).absolute())
            return save(obj, path, *rest, **more)

        with Patch(paddle, "save", note):
            result = original(*args, **kwargs)
        with self.training.guard("a checkpoint"):
            self._on_saved(written)
        return result

    def _on_saved(self, written: list[Path]) -> None:
        optimizer = next((path for path in written if path.suffix == ".pdopt"), None)
        files = [path for path in written if optimizer and path.parent == optimizer.parent]
        weights = [path for path in files if path.suffix == ".pdparams"]
        if optimizer is None or not weights:
            return
        is_best = optimizer.stem == self.best_name
        # A student's or a teacher's weights have a longer name.
        saved = Saved(min(weights, key=lambda p: len(p.name)), self.step)
        saved = saved._replace(score=self._release(is_best=is_best))
        if is_best:
            self.best = saved
        else:
            is_repeat, self._last = self._last and self._last.step == self.step, saved
            if is_repeat:
                return
        files += filter(Path.is_file, [optimizer.with_suffix(".states")])  # a plain pickle
        chosen = weights if self.training.options.checkpoint_save_weights_only else files
        # Under one name whatever the epoch, so that a later checkpoint replaces them all.
        named = {path.name.replace(optimizer.stem, "model", 1): path for path in chosen}
        self.training.checkpoint_kept(named, saved.score, is_best=is_best)

    def complete(self) -> None:
        training = self.training
        self._release()
        best = self.best or self._earlier_best
        if best and best.score is not None:
            at = {"best_step": training.on_run_axis(best.step)} if self.best else {}
            training.summary({_BEST_VALUE: best.score, **at})
        if saved := best or self._last:
            training.will_complete_with(saved.step, self.class_names())
        if not training.options.log_models:
            return
        if saved is None:
            training.warn(f"No model is logged, because {self.suite} saved no weights.")
            return
        if best is None and self.has_evaluated:
            training.warn(
                f"The model has the last weights, because {self.suite} saved none as its best. If "
                "it resumed and did not beat its earlier best, those weights were not found: "
                "download checkpoints/best beside the checkpoint that you resume from."
            )
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                folder = training.export_with_suite(
                    *self.export_job(), saved.weights, Path(scratch), self.folder
                )
            except NotExported as error:
                training.log_files("weights", partial(shutil.copy, saved.weights))
                training.warn(
                    f"The model is marked FAILED and is not registered, because {self.suite} could "
                    f"not export it: {error}. The weights are in weights/."
                )
            else:
                self._log_model(folder, saved)

    def graph_folder(self, folder: Path) -> Path:
        """Where the model is, of all that the exporter wrote into `folder`."""
        return folder

    def _log_model(self, folder: Path, saved: Saved) -> None:
        weights = min(self.graph_folder(folder).rglob("*.pdiparams"))
        graph = next(filter(Path.is_file, map(weights.with_suffix, GRAPH_SUFFIXES)))
        file = next((path for name in SETTINGS_NAMES for path in folder.rglob(name)), None)
        settings, names = self.meanings(read_settings(file) if file else {})
        described = description_of(
            self.training,
            settings=settings,
            names=names,
            files={"inference.yml": file},
            trained=saved.weights,
            gives_results=True,
        )
        self.training.complete_with_graph(graph, weights, described, saved.step)
