"""ERNIE's propeller. `train_and_eval` goes through `Learner.train`, so that is all we patch."""

import inspect
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle

from ..flavor.contents import Contents, from_graph_files
from ..options import Options
from ..tracking import values
from ..tracking.models import log_contents
from ..tracking.recorder import Recorder
from .patching import FrontEnd, patch, start_recording


def _params(learner: Any) -> dict[str, Any]:
    given = learner.params
    params = dict(given.to_dict() if hasattr(given, "to_dict") else given or {})
    params["run_config"] = {k: v for k, v in learner.run_config._asdict().items() if v is not None}
    if learner.warm_start_setting is not None:
        params["warm_start"] = learner.warm_start_setting._asdict()
    return values.without_secrets(params)


class _Hook:
    """A `RunHook` that fetches the loss and the summary scalars."""

    def __init__(self, learner: Any, recorder: Recorder) -> None:
        self._recorder = recorder
        self._config = learner.run_config
        self._every = recorder.options.log_every_n_step or self._config.log_steps or 10
        self.scalars: list[tuple[str, Any]] = []
        self.offset = 0

    def before_train(self, program: Any, state: Any) -> None:
        self.offset = 0 if state.gstep else self._recorder.state.steps

    def before_run(self, state: Any) -> list[Any]:
        return [variable for _, variable in self.scalars] if state.gstep % self._every == 0 else []

    def after_run(self, fetched: list[Any], state: Any) -> None:
        recorder, step = self._recorder, self.offset + state.gstep
        with recorder.guard("the training metrics"):
            recorder.state.steps = max(recorder.state.steps, step + 1)
            recorder.progress = state.gstep, self._config.max_steps
            metrics = {name: value for (name, _), value in zip(self.scalars, fetched, strict=False)}
            recorder.log_metrics(metrics, step, of_model=False)

    def should_stop(self, state: Any) -> bool:
        return False

    def after_train(self, program: Any, state: Any) -> "_Hook":
        return self


class _Evaluations:
    """Wraps the hook that `train_and_eval` evaluates and exports in."""

    def __init__(self, hook: Any, exporters: list[Any], session: "_Session") -> None:
        self._hook, self._exporters, self._session = hook, exporters, session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hook, name)

    def after_run(self, fetched: Any, state: Any) -> Any:
        before = [getattr(exporter, "_best", None) for exporter in self._exporters]
        results = self._hook.after_run(fetched, state)
        if results:
            saved = [
                exporter
                for exporter, best in zip(self._exporters, before, strict=True)
                if getattr(exporter, "_best", None) is not best
            ]
            self._session.on_evaluation(results, state, self._hook, saved)
        return results


class _Session:
    def __init__(self, learner: Any, recorder: Recorder, scratch: Path) -> None:
        self._learner, self._recorder, self._scratch = learner, recorder, scratch
        self.hook = _Hook(learner, recorder)
        self._exporters: list[Any] = []
        self._exported_at: int | None = None

    def wrap(self, hook: Any) -> Any:
        if type(hook).__name__ != "_EvalHookOnTrainLoop":
            return hook
        held = inspect.getclosurevars(type(hook).after_run).nonlocals
        # propeller's default argument also keeps the hooks of earlier trainings.
        if held["est"] is not self._learner:
            return hook
        self._exporters = [e for e in held["exporters"] if hasattr(e, "_export_dir")]
        if self._exporters:
            self._recorder.expect_model()
        return _Evaluations(hook, self._exporters, self)

    def on_evaluation(
        self, results: dict[str, Any], state: Any, hook: Any, saved: list[Any]
    ) -> None:
        recorder, step = self._recorder, self.hook.offset + state.gstep
        # An exporter of inference models has the say; otherwise, the first.
        leader = next((e for e in self._exporters if hasattr(e, "hparams")), None)
        is_exported = bool(saved) and (leader or self._exporters[0]) in saved
        with recorder.guard("the evaluation"):
            prefixes = {name: "eval" if name == "eval" else f"eval_{name}" for name in results}
            metrics = {
                f"{prefixes[n]}_{k}": v for n, scores in results.items() for k, v in scores.items()
            }
            recorder.log_metrics(metrics, step, of_model=is_exported)
            recorder.save_position()
            recorder.evaluated()
        if recorder.options.log_models and is_exported:
            with recorder.guard("the model"):
                self._export(leader or hook)
                self._exported_at = step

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

    def complete(self) -> None:
        def write(folder: Path) -> Contents:
            for index, exporter in enumerate(self._exporters):
                if Path(exporter._export_dir).is_dir():
                    shutil.copytree(
                        exporter._export_dir,
                        folder / "exports" / f"{index}_{type(exporter).__name__}",
                    )
            return from_graph_files(
                self._scratch / "model.pdmodel", self._scratch / "model.pdiparams", folder
            )

        if self._exported_at is not None:
            log_contents(self._recorder, write, self._exported_at)
        elif self._recorder.model_key:
            self._recorder.reporter.warn("No model is logged, because no exporter saved one.")


def _train(
    options: Options,
    original: Callable[..., Any],
    learner: Any,
    train_ds: Any,
    train_hooks: Any = (),
) -> Any:
    with (
        start_recording("propeller", options, axis="step") as recorder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        session = _Session(learner, recorder, Path(scratch))
        hooks = list(train_hooks)
        build = learner._build_for_train

        def build_and_note_scalars(dataset: Any) -> Any:
            built = build(dataset)
            with recorder.guard("the training metrics"):
                session.hook.scalars = [("loss", built[1].loss), *(built[2].scalar or ())]
            return built

        with recorder.guard("the settings"):
            recorder.log_params(_params(learner))
        with recorder.guard("the evaluations"):
            hooks = [session.wrap(hook) for hook in hooks]
        learner._build_for_train = build_and_note_scalars
        try:
            results = original(learner, train_ds, train_hooks=[*hooks, session.hook])
        finally:
            del learner._build_for_train
        # One result for each hook is returned, and ours is not the caller's business.
        if isinstance(results, list):
            results[:] = [result for result in results if result is not session.hook]
        session.complete()
        return results


def install(module: Any, front_end: FrontEnd) -> None:
    def train(options: Options, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not module.distribution.status.is_master:
            return original(*args, **kwargs)
        return _train(options, original, *args, **kwargs)

    patch(module.Learner, "train", front_end, train)
