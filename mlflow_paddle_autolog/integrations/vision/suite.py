"""What the three suites have in common: they save their own best weights, and export them."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import paddle

from ... import ranks
from ...export import suite_job
from ...export.process import Export
from ...faults import Reporter
from ...model.exports.files import InferenceExport
from ...model.facts import Description
from ...options import DEFAULT_MONITOR, Options
from ...patching import Patch
from ...serving.graphs import Graph
from ...training import Ending, Result, Rule, Training
from ...training.checkpoints import BEST, POSITION_FILE
from ..adapter import Adapter, Arguments, Function
from ..evaluations import Evaluation


class Saved(NamedTuple):
    weights: Path
    step: int


def progress_metrics(
    batch_cost: float, reader_cost: float, batch_size: float, epoch: float
) -> dict[str, float]:
    """`batch_size` is one rank's, and `epoch` how many are done."""
    costs = {"batch_cost": batch_cost, "reader_cost": reader_cost, "epoch": epoch}
    rate = batch_size * ranks.world_size() / batch_cost if batch_cost else None
    return costs | ({"samples_per_sec": rate} if rate else {})


class SuiteAdapter(Adapter, ABC):
    """One training of a suite. Its weights are the best when the suite saves them as such."""

    suite: ClassVar[str]  # as users spell it
    best_name: ClassVar[str] = "best_model"

    def __init__(self, training: Training, arguments: Arguments) -> None:
        super().__init__(training, arguments)
        self.step = 0
        self.best: Saved | None = None
        self._earlier_best: Saved | None = None  # from before a resume, at a step unknown
        self._last: Saved | None = None
        self.has_evaluated = False
        self._held: Evaluation | None = None  # until the suite has judged it
        self.folder = Path.cwd()  # where the paths in its settings lead from
        training.events.subscribe(Ending, lambda _: self._release(), "the last evaluation")

    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        if "checkpoint_monitor" in options.given():
            warn = Reporter(options.silent).warn
            warn(f"checkpoint_monitor is ignored: {cls.suite} chooses the best.")
        return options.updated({"checkpoint_monitor": DEFAULT_MONITOR, "model_weights": "last"})

    @abstractmethod
    def export_job(self) -> tuple[Callable[..., None], Any]:
        """The function of `upstream.suite_exports`, and the settings that it takes."""

    def meanings(self, exported: dict[str, Any]) -> tuple[Mapping[str, Any], list[Any] | None]:
        """The settings of `inference.yml` as they apply, and the names of the classes."""
        return exported, None

    def class_names(self) -> list[Any] | None:
        """For the evaluation report."""
        return None

    def begin(self, config: object, params: object, network: object, optimizer: object) -> None:
        self.training.begin(
            *(params, network, optimizer),
            config=config,
            rule=Rule("best_value", "max"),
            ends_with_best=True,
            saves_checkpoints=False,
        )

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
            self._earlier_best = Saved(path.absolute(), self.step)
            if score is not None:
                self.training.log_eval({}, whose="earlier", own_score=score)

    def advance(self, step: int) -> None:
        self._release()
        self.step = step
        self.training.log_step({}, step)

    def evaluated(self, evaluation: Evaluation) -> None:
        self._release()
        self._held, self.has_evaluated = evaluation, True

    def _release(self, *, is_best: bool = False) -> None:
        """Log the evaluation that is held."""
        evaluation, self._held = self._held, None
        if evaluation:
            self.training.log_eval(
                evaluation.named(),
                self.step,
                whose="present" if is_best else "unsaved",
                report=evaluation.report,
                own_score=evaluation.score,
            )
            for path, text in evaluation.tables.items() if is_best else ():
                self.training.log_text(path, text)

    def save(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for the suite's `save_model`, whose folders differ from version to version."""
        written: list[Path] = []

        def note(save: Function, obj: Any, path: Any, *rest: Any, **more: Any) -> Any:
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
        self._release(is_best=is_best)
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
        self.training.log_checkpoint(
            lambda to: [shutil.copy(path, to / name) for name, path in named.items()],
            "best" if is_best else "last",
        )

    def result(self) -> Result | None:
        training = self.training
        self._release()
        best = self.best or self._earlier_best
        if (saved := best or self._last) is None:
            if training.options.log_models:
                training.warn(f"No model is logged, because {self.suite} saved no weights.")
            return None
        training.describe(Description(graph=Graph(classes=self.class_names())))
        result = Result(saved.step, saved.weights, has_model=False)
        if not training.options.log_models:
            return result
        if best is None and self.has_evaluated:
            training.warn(
                f"The model has the last weights, because {self.suite} saved none as its best. If "
                "it resumed and did not beat its earlier best, those weights were not found: "
                "download checkpoints/best beside the checkpoint that you resume from."
            )
        export = Export("the model", training.options.export_timeout, training.reporter)
        try:
            given = saved.weights, self.scratch(), self.folder
            self._add_model(result, suite_job.export(export, *self.export_job(), *given), saved)
        except suite_job.NotExported as error:
            training.log_files("weights", partial(shutil.copy, saved.weights))
            training.warn(
                f"The model is marked FAILED and is not registered, because {self.suite} could "
                f"not export it: {error}. The weights are in weights/."
            )
        return result

    def graph_folder(self, folder: Path) -> Path:
        """Where the model is, of all that the exporter wrote into `folder`."""
        return folder

    def _add_model(self, result: Result, folder: Path, saved: Saved) -> None:
        found = InferenceExport.around(min(self.graph_folder(folder).rglob("*.pdiparams")), bool)
        assert found
        export = replace(found, trained=saved.weights)
        result.graph = export.files
        result.description = export.description(
            *self.meanings(export.settings()), self.training.warn
        )
