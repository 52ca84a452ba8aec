"""ERNIE's propeller. `train_and_eval` goes through `Learner.train`, so that is all we patch."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import paddle

from ..internals import propeller_parts
from ..model.facts import Description
from ..options import Options
from ..training import Training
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
        is_due = self._training.is_step_due(state.gstep)
        return [variable for _, variable in self._scalars] if is_due else []

    def after_run(self, fetched: list[Any], state: Any) -> None:
        with self._training.guard("the training metrics"):
            names = (name for name, _ in self._scalars)
            self._training.report(dict(zip(names, fetched, strict=False)), state.gstep)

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
            training.evaluation(scores, state.gstep, is_saved=is_saved)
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

    def complete(self) -> None:
        if self._exported_at is not None:
            files = self._scratch / "model.pdmodel", self._scratch / "model.pdiparams"
            described = Description(write_files=self._add_exports)
            self._training.complete_with_graph(*files, described, self._exported_at)
        elif self.exporters and self._training.options.log_models:
            self._training.warn("No model is logged, because no exporter saved one.")


def _train(
    options: Options,
    original: Callable[..., Any],
    learner: Any,
    train_ds: Any,
    train_hooks: Any = (),
) -> Any:
    config = learner.run_config
    every = options.log_every_n_step or config.log_steps or 10
    with (
        Training("propeller", options.updated({"log_every_n_step": every})) as training,
        tempfile.TemporaryDirectory() as scratch,
    ):
        hooks, own, evaluations = list(train_hooks), _Hook(training, config.max_steps), None
        with training.guard("the evaluations"):
            for index, hook in enumerate(hooks):
                if (exporters := propeller_parts.exporters_of(hook, learner)) is not None:
                    evaluations = _Evaluations(hook, exporters, training, Path(scratch))
                    hooks[index] = evaluations
        with training.guard("the settings"):
            has_model = bool(evaluations and evaluations.exporters)
            training.begin(_params(learner), expects_model=has_model)
        with propeller_parts.on_build(learner, own.on_build):
            results = original(learner, train_ds, train_hooks=[*hooks, own])
        # One result for each hook is returned, and ours is not the caller's business.
        if isinstance(results, list):
            results[:] = [result for result in results if result is not own]
        if evaluations:
            evaluations.complete()
        return results


def install(module: ModuleType, front_end: FrontEnd) -> None:
    def train(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not module.distribution.status.is_master:
            return original(*args, **kwargs)
        return _train(options, original, *args, **kwargs)

    front_end.patch(module.Learner, "train", train)
