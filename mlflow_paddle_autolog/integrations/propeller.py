"""ERNIE's propeller. `train_and_eval` goes through `Learner.train`, so that is all we patch."""

import shutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from ..model.facts import Description, GraphFiles
from ..options import Options
from ..training import Result, Training
from ..upstream import propeller_parts
from .adapter import Adapter, Arguments
from .front_end import FrontEnd


def _params(learner: Any) -> dict[str, Any]:
    given = learner.params
    params = dict(given.to_dict() if hasattr(given, "to_dict") else given or {})
    params["run_config"] = {k: v for k, v in learner.run_config._asdict().items() if v is not None}
    if learner.warm_start_setting is not None:
        params["warm_start"] = learner.warm_start_setting._asdict()
    return params


class _Hook:
    """A `RunHook` that fetches the loss and the summary scalars."""

    def __init__(self, training: Training, max_steps: int | None) -> None:
        self._training, self._max_steps = training, max_steps
        self._scalars: list[tuple[str, Any]] = []

    def on_build(self, built: Any) -> None:
        with self._training.guard("the training metrics"):
            self._scalars = [("loss", built[1].loss), *(built[2].scalar or ())]

    def before_train(self, program: Any, state: Any) -> None:
        self._training.number_steps(resumed_at=state.gstep, total=self._max_steps)

    def before_run(self, state: Any) -> list[Any]:
        is_due = state.gstep % (self._training.options.log_every_n_step or 1) == 0
        return [variable for _, variable in self._scalars] if is_due else []

    def after_run(self, fetched: list[Any], state: Any) -> None:
        with self._training.guard("the training metrics"):
            names = (name for name, _ in self._scalars)
            self._training.log_step(
                dict(zip(names, fetched, strict=False)), state.gstep, is_due=True
            )

    def should_stop(self, state: Any) -> bool:
        return False

    def after_train(self, program: Any, state: Any) -> "_Hook":
        return self


class _Evaluations:
    """Wraps the hook that `train_and_eval` evaluates and exports in."""

    def __init__(self, hook: Any, exporters: list[Any], training: Training, scratch: Path) -> None:
        self._hook, self._training, self._scratch = hook, training, scratch
        self.exporters = exporters
        # An exporter of inference models has the say; otherwise, the first.
        self._leader = next((e for e in exporters if hasattr(e, "hparams")), None)
        self._judge = self._leader or next(iter(exporters), None)
        self._exported_at: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hook, name)

    def after_run(self, fetched: Any, state: Any) -> Any:
        training, before = self._training, propeller_parts.last_export(self._judge)
        if not (results := self._hook.after_run(fetched, state)):
            return results
        is_saved = propeller_parts.last_export(self._judge) is not before
        with training.guard("the evaluation"):
            prefixes = {name: "eval" if name == "eval" else f"eval_{name}" for name in results}
            scores = {f"{prefixes[n]}_{k}": v for n in results for k, v in results[n].items()}
            is_kept = is_saved or not self.exporters
            training.log_eval(scores, state.gstep, whose="present" if is_kept else "unsaved")
        if training.options.log_models and is_saved:
            with training.guard("the model"):
                self._export(self._leader or self._hook)
                self._exported_at = state.gstep
        return results

    def _export(self, source: Any) -> None:
        """The weights that the exporter has just saved, in the format that Paddle 2 can serve."""
        spec = source.model_spec.inference_spec
        spec = next(iter(spec.values())) if isinstance(spec, dict) else spec
        inputs = list(spec.inputs.values() if isinstance(spec.inputs, dict) else spec.inputs)
        program = source.program.train_program.clone(for_test=True)
        paddle.static.save_inference_model(
            str(self._scratch / "model"),
            inputs,
            list(spec.outputs),
            paddle.static.Executor(),
            program=program,
        )

    def _add_exports(self, folder: Path) -> None:
        for index, exporter in enumerate(self.exporters):
            if (exported := propeller_parts.export_folder(exporter)).is_dir():
                shutil.copytree(exported, folder / "exports" / f"{index}_{type(exporter).__name__}")

    def result(self) -> Result | None:
        if self._exported_at is not None:
            graph = GraphFiles(self._scratch / "model.pdmodel", self._scratch / "model.pdiparams")
            described = Description(write_files=self._add_exports)
            return Result(self._exported_at, graph=graph, description=described)
        if self.exporters and self._training.options.log_models:
            self._training.warn("No model is logged, because no exporter saved one.")
        return None


class PropellerAdapter(Adapter):
    @classmethod
    def options_for(cls, options: Options, arguments: Arguments) -> Options:
        every = options.log_every_n_step or arguments["self"].run_config.log_steps or 10
        is_master = sys.modules["propeller.paddle.train.trainer"].distribution.status.is_master
        return options.updated({"log_every_n_step": every, "disable": not is_master})

    def attach(self) -> None:
        training, learner, hooks = self.training, self.subject, list(self.arguments["train_hooks"])
        self._own = _Hook(training, learner.run_config.max_steps)
        self._evaluations: _Evaluations | None = None
        with training.guard("the evaluations"):
            for index, hook in enumerate(hooks):
                if (exporters := propeller_parts.exporters_of(hook, learner)) is not None:
                    self._evaluations = _Evaluations(hook, exporters, training, self.scratch())
                    hooks[index] = self._evaluations
        with training.guard("the settings"):
            has_model = bool(self._evaluations and self._evaluations.exporters)
            training.begin(_params(learner), expects_model=has_model)
        self.hooks.enter_context(propeller_parts.on_build(learner, self._own.on_build))
        self.arguments["train_hooks"] = [*hooks, self._own]

    def result(self) -> Result | None:
        # One result for each hook is returned, and ours is not the caller's business.
        if isinstance(self.returned, list):
            self.returned[:] = [each for each in self.returned if each is not self._own]
        return self._evaluations.result() if self._evaluations else None


def install(module: ModuleType, front_end: FrontEnd) -> None:
    front_end.record(module.Learner, "train", PropellerAdapter)
