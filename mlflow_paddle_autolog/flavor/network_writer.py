"""Writes a network into a model's folder, in the best form that it allows: as a graph that is
checked, else as a pickle, else as its weights. Whatever runs the network happens in the exporter.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..faults import Reporter, describe
from ..internals import paddle_core, paddle_graphs, paddle_hapi, paddle_static
from ..options import Options
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from . import onnx_graph, origins, samples, unchecked, usage, weights_index
from .contents import Contents
from .copying import copies, pruning, secret_entries
from .exporter import jobs
from .exporter.messages import (
    SCRATCH,
    BadCopy,
    Incomplete,
    InputRefused,
    NetworkCopy,
    NotExportable,
    Trial,
)
from .exporter.process import Export
from .runtime.manifest import PREFIX, Manifest
from .sample import Sample, Spec
from .state import Trainee, write_paddle_file

# With these the graph is meant to differ from `forward`, so it cannot be compared with it.
_RESHAPING_OPTIONS = {"output_spec", "input_names_after_prune", "skip_forward", "combine_params"}
_SAVE_OPTIONS = {"input_spec", "with_hook", "clip_extra", "skip_prune_program"}
_MOST_VALUES_TO_ADD = 64
_OF_A_GRAPH = (".json", ".pdmodel", ".pdiparams", ".pdiparams.info")


def _remove(prefix: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        prefix.with_name(prefix.name + suffix).unlink(missing_ok=True)


@contextmanager
def _pickling() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_interruption(error) or isinstance(error, OSError):
            raise
        raise BadCopy(f"pickling it raises {describe(error)}") from None


def _lacks(trial: Trial) -> str:
    """What the exporter had, and a pickle has not."""
    text = ""
    if names := ", ".join(trial.changed_names[:5]):
        text += f" It lacks your changes to installed code, such as {names}."
    if names := ", ".join(trial.imported_modules[:5]):
        text += f" It lacks what its functions import, such as {names}: pass that in `code_paths`."
    return text


@dataclass
class NetworkWriter:
    """Call it with a folder to fill."""

    source: Any  # a paddle.Model, a layer, or a function that Paddle can export
    reporter: Reporter
    timeout: float = Options.export_timeout
    training: bool = False
    optimizer: Any = None
    weights: Mapping[str, np.ndarray] | None = None
    example: Any = None
    input_schema: Any = None
    options: dict[str, Any] = field(default_factory=dict)  # for `paddle.jit.save`
    must_predict: bool = False  # raise, rather than save the weights alone
    layer_shapes: dict[str, str] | None = None  # filled, if one is given
    transform: Any = None
    classes: list[Any] | None = None
    export_onnx: bool = False

    def __call__(self, folder: Path) -> Contents:
        if unknown := self.options.keys() - _RESHAPING_OPTIONS - _SAVE_OPTIONS:
            raise TypeError(f"Unexpected arguments for a Paddle model: {sorted(unknown)}.")
        self._prefix = folder.absolute() / PREFIX
        self._checked_copy: NetworkCopy | None = None  # that the graph was compared with
        try:
            contents = self._write()
        finally:
            shutil.rmtree(folder / SCRATCH, ignore_errors=True)
        manifest, trainee = contents.manifest, self._trainee
        manifest.columns = samples.column_names(self.example, manifest.inputs)
        contents.is_made_up = self.example is None and not self.has_trained
        if manifest.kind != "weights":
            usage.describe(contents, trainee, self.transform, self.classes, self.reporter)
        if self.export_onnx:
            onnx_graph.add(folder, contents, self._export, self.reporter, self._checked_copy)
        if manifest.kind != "graph":
            _remove(self._prefix, *_OF_A_GRAPH)
        elif not self.training or unchecked.is_function(self.source):
            _remove(self._prefix, ".pdparams")
            if trainee:
                self._index_weights(trainee, folder)
        if manifest.kind != "pickle":
            _remove(self._prefix, ".pkl")
        return contents

    @property
    def _trainee(self) -> Trainee | None:
        """None for a function that belongs to no layer."""
        owner = unchecked.network_of(self.source)
        return None if owner is None else Trainee.of(owner)

    @property
    def network(self) -> Any:
        return trainee.network if (trainee := self._trainee) else None

    @property
    def has_trained(self) -> bool:
        """Whether autologging has seen a batch of this network."""
        return not unchecked.is_function(self.source) and samples.has_trained(self.network)

    def _index_weights(self, trainee: Trainee, folder: Path) -> None:
        if not paddle_graphs.is_loaded_graph(trainee.network):
            weights = trainee.weights_with(self.weights).items()
            weights_index.write(folder, ((k, paddle_core.to_numpy(v)) for k, v in weights))
        elif sources := origins.of(trainee.network):  # the graph itself has lost the keys
            weights_index.carry_over(sources[0].folder, folder)

    def _write(self) -> Contents:
        if unchecked.is_function(self.source):
            self._export = Export("a function", self.timeout, self.reporter)
            copies.write_weights(unchecked.network_of(self.source), self._prefix, None)
            return self._write_unchecked(self.source, self.options)
        trainee = Trainee.of(self.source, self.optimizer)
        self._network, self._name = trainee.network, type(trainee.network).__name__
        self._export = Export(self._name, self.timeout, self.reporter)
        copies.start_exporter(self._network)
        copies.write_weights(self._network, self._prefix, self.weights)
        if self.training:
            self._write_training_state(trainee)
        declared = self._declared(trainee)
        if (
            paddle_graphs.is_loaded_graph(self._network)
            or self.options.keys() & _RESHAPING_OPTIONS
            or not all(hasattr(spec, "shape") for spec in declared or [])
        ):
            return self._write_unchecked(self._network, self.options)
        if paddle_static.static_functions(self._network).keys() - {"forward"}:
            return self._write_with_methods(trainee, declared)
        return self._write_checked(trainee, self._specs(declared))

    def _write_training_state(self, trainee: Trainee) -> None:
        states = {".pdopt": trainee.optimizer_state(), ".pdscaler": trainee.scaler_state()}
        for suffix, state in states.items():
            if state:
                write_paddle_file(state, self._prefix.with_suffix(suffix))

    def _declared(self, trainee: Trainee) -> Any:
        if self.options.get("input_spec") is not None:
            return self.options["input_spec"]
        from_model = paddle_hapi.input_specs(trainee.model) if trainee.model else None
        return from_model or paddle_static.declared_input_spec(trainee.network)

    def _specs(self, declared: Any) -> list[Spec] | None:
        if declared:
            return samples.from_input_spec(self._network, declared)
        if self.input_schema and (self.example is None or self.input_schema.is_tensor_spec()):
            return samples.from_signature(self._network, self.input_schema)
        return None

    def _write_unchecked(self, source: Any, options: Mapping[str, Any]) -> Contents:
        return unchecked.write_graph(source, self._prefix, options, self.example, self._export)

    def _write_with_methods(self, trainee: Trainee, declared: Any) -> Contents:
        """Each of its static methods gets a graph. A pickle has them all too."""
        try:
            return self._write_unchecked(self._network, self.options)
        except unchecked.NoGraph as error:
            if not (candidates := self._candidates(trainee, self._specs(declared))):
                raise
            self._write_copy(widen=copies.can_widen(self._network))
            try:
                return self._pickle(candidates[0].few_rows(), error.reason)
            except BadCopy as bad:
                return self._weights_alone(str(bad))

    def _candidates(self, trainee: Trainee, specs: list[Spec] | None) -> list[Sample]:
        is_guess = trainee.model and paddle_hapi.inputs_were_inferred(trainee.model)
        are_declared = bool(specs) and ("input_spec" in self.options or not is_guess)
        return list(samples.candidates(self._network, self.example, specs, are_declared))

    def _write_checked(self, trainee: Trainee, specs: list[Spec] | None) -> Contents:
        candidates = self._candidates(trainee, specs)
        try:
            return self._write_from(candidates) if candidates else self._write_without_inputs()
        except BadCopy as error:
            return self._weights_alone(str(error))
        except InputRefused as refusal:
            if refusal.for_device:
                return self._pickle_for_device(refusal.for_device, str(refusal))
            if self.example is not None or not specs or samples.has_trained(self._network):
                raise MlflowException.invalid_parameter_value(str(refusal)) from None
            self.reporter.warn(
                f"The graph is saved unchecked; pass `input_example` to check it. {refusal}"
            )
            declared = list(map(jobs.input_spec, specs))
            return self._write_unchecked(self._network, {**self.options, "input_spec": declared})

    def _write_without_inputs(self) -> Contents:
        if paddle_static.static_functions(self._network):
            with suppress(ValueError):  # unless it has run, Paddle does not know either
                return self._write_unchecked(self._network, self.options)
        if not self.training:
            raise MlflowException.invalid_parameter_value(
                "Cannot export the network, because its inputs are unknown. Pass "
                "`input_example`, `signature` or `input_spec`, or give paddle.Model `inputs`."
            )
        self._write_copy(widen=copies.can_widen(self._network))
        return self._pickle(None, "its inputs are unknown")

    def _write_copy(self, *, widen: bool) -> NetworkCopy:
        self._is_widened = widen
        with _pickling():
            self._copy = copies.write_pickle(
                self._network, self._network, self._prefix, widen=widen
            )
        return self._copy

    def _try(self, candidates: list[Sample]) -> Trial:
        arguments = candidates, self.layer_shapes is not None
        if copies.can_widen(self._network):
            with suppress(InputRefused):  # it may call a kernel that takes half precision only
                return self._export.call(jobs.try_network, self._write_copy(widen=True), *arguments)
        return self._export.call(jobs.try_network, self._write_copy(widen=False), *arguments)

    def _write_from(self, candidates: list[Sample]) -> Contents:
        try:
            trial = self._try(candidates)
        except WorkerLost as error:  # in dynamic code, which is what a check would run
            return self._pickle(candidates[0].few_rows(), str(error), can_check=False)
        if self.layer_shapes is not None:
            self.layer_shapes.update(trial.layer_shapes)
        contents = self._write_tried(trial)
        contents.manifest.outputs = [output.name for output in contents.outputs]
        contents.manifest.activation, contents.manifest.by_row = trial.activation, trial.by_row
        return contents

    def _write_tried(self, trial: Trial) -> Contents:
        options = {name: value for name, value in self.options.items() if name != "input_spec"}
        for behaviour in trial.behaviours:
            try:
                self._export.call(jobs.export_checked, self._copy, behaviour.sample, options)
            except (NotExportable, WorkerLost) as error:
                reason = str(error)
                _remove(self._prefix, *_OF_A_GRAPH)
                if isinstance(error, WorkerLost):
                    break
            else:
                self._checked_copy = self._copy
                manifest = Manifest(inputs=behaviour.sample.specs())
                return Contents(manifest, behaviour.outputs, behaviour.sample)
        behaviour = trial.behaviours[0]
        if trial.replaced_kernel:
            self._write_copy(widen=False)
            reason = f"it calls {trial.replaced_kernel}, and {reason}"
            contents = self._pickle_for_device(behaviour.sample, reason)
        else:
            contents = self._pickle(behaviour.sample, reason, _lacks(trial))
        contents.outputs = behaviour.outputs
        return contents

    def _prune(self, sample: Sample | None) -> set[str]:
        """Replace the exporter's copy by what predicting needs. Returns the packages of that.

        On `sample`, the exporter finds what is read by a name that only running the code shows.
        """
        # With time of its own, since tracing may have used up that of the export.
        check = Export(f"a pickle of {self._name}", self.timeout, self.reporter)
        self._is_checked = False
        (stored := self._prefix.parent / SCRATCH / "stored.pkl").parent.mkdir(exist_ok=True)
        weights, wanted = Trainee(self._network).weights(), set[str]()
        while True:
            with _pickling():
                packages = pruning.write(
                    self._network, weights, stored, widen=self._is_widened, wanted=wanted
                )
            try:
                with suppress(WorkerLost, InputRefused):
                    if sample and self.timeout:
                        check.call(jobs.check_stored, self._copy, stored, sample)
                        self._is_checked = True
            except Incomplete as error:
                if str(error) in wanted or len(wanted) == _MOST_VALUES_TO_ADD:
                    raise BadCopy(f"it reads {error} in a way that cannot be followed") from None
                wanted.add(str(error))
            except BadCopy:  # not every error names the secret that it met, as that of `json` shows
                if secret_entries.AS_TEXT in wanted:
                    raise
                wanted.add(secret_entries.AS_TEXT)
            else:
                stored.replace(self._prefix.with_suffix(".pkl"))
                return packages

    def _as_pickle(self, sample: Sample | None, *, can_check: bool = False) -> Contents:
        packages = self._prune(sample if can_check else None)
        names = samples.default_names(self._network)
        unknown: list[Spec] = [{"name": name, "shape": None, "dtype": None} for name in names]
        manifest = Manifest("pickle", sample.specs() if sample else unknown)
        manifest.by_keyword = bool(sample and sample.by_keyword)
        return Contents(manifest, sample=sample, imported=packages)

    def _pickle(
        self, sample: Sample | None, reason: str, lacks: str = "", *, can_check: bool = True
    ) -> Contents:
        contents = self._as_pickle(sample, can_check=can_check)
        if not self._is_checked:
            lacks += " The pickle could not be checked, so try a prediction before you rely on it."
        self.reporter.warn(
            f"{self._name} cannot be exported as a graph ({reason}), so it is saved with "
            f"cloudpickle. It serves, but more slowly, and needs the same Python version.{lacks}"
        )
        return contents

    def _pickle_for_device(self, sample: Sample, reason: str) -> Contents:
        contents = self._as_pickle(sample.few_rows())
        contents.manifest.needs = needs = f"a GPU, or the device that it was trained on ({reason})"
        self.reporter.warn(
            f"{self._name} does not run on a CPU, so it is saved with cloudpickle, unchecked. To "
            f"serve, it needs the same Python version and {needs}."
        )
        return contents

    def _weights_alone(self, reason: str) -> Contents:
        problem = f"{self._name} can be neither exported nor pickled, since {reason}."
        if self.must_predict:
            raise MlflowException(f"{problem} Its weights are in weights/.") from None
        self.reporter.warn(
            f"{problem} Only its weights are saved: load them with load_weights(network, uri)."
        )
        return Contents(Manifest(kind="weights"))
