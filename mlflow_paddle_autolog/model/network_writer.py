"""Writes a network into a model's folder, in the best form that it allows: as a graph that is
checked, else as a pickle, else as its weights. Whatever runs the network happens in the exporter.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..export import jobs
from ..export.copying import copies, pruning, secret_entries
from ..export.messages import (
    SCRATCH,
    BadCopy,
    Incomplete,
    InputRefused,
    NetworkCopy,
    NoTensor,
    NotExportable,
    Trial,
)
from ..export.process import Export
from ..export.sample import Sample
from ..faults import Reporter, describe
from ..internals import paddle_core, paddle_graphs, paddle_hapi, paddle_static
from ..options import Options
from ..serving.graphs import GRAPH_FILES, PREFIX, Graph, Spec
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from . import example_batches, unchecked, weights_index
from .facts import NetworkFacts, origins_of
from .save_options import RESHAPING, SaveOptions
from .state import TrainState, write_paddle_file
from .unchecked import ExportResult, GraphFiles

_MOST_VALUES_TO_ADD = 64
_NO_TENSORS = ("DataType.binary", "DataType.string")  # columns of pictures, or of text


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


@dataclass(frozen=True)
class Source:
    """One network that is to be written."""

    what: Any  # a paddle.Model, a layer, a function that Paddle can export, or `GraphFiles`
    facts: NetworkFacts
    optimizer: Any = None
    weights: Mapping[str, np.ndarray] | None = None  # in place of its own
    layer_shapes: dict[str, str] | None = None  # filled, if one is given

    @property
    def state(self) -> TrainState | None:
        """None for files, and for a function that belongs to no layer."""
        owner = None if isinstance(self.what, GraphFiles) else unchecked.network_of(self.what)
        return None if owner is None else TrainState.of(owner, self.optimizer)

    @property
    def network(self) -> Any:
        return state.network if (state := self.state) else None


class NetworkWriter:
    """`options.input_example` has arrays by now."""

    def __init__(
        self, source: Source, options: SaveOptions, folder: Path, reporter: Reporter
    ) -> None:
        self._source, self._options, self.reporter = source, options, reporter
        self._network, self._prefix = source.network, folder.absolute() / PREFIX
        self._name = "the model" if self._network is None else type(self._network).__name__
        self.export = Export(self._name, options.export_timeout, reporter)

    def write(self) -> ExportResult:
        source, options = self._source, self._options
        if isinstance(source.what, GraphFiles):
            # The graph is only read, so a short timeout has nothing to give up but the model.
            timeout = max(options.export_timeout, Options.export_timeout)
            return source.what.take_over(self._prefix, Export(self._name, timeout, self.reporter))
        if (state := source.state) is None:
            write_paddle_file({}, self._prefix.with_suffix(".pdparams"))
            return self._write_unchecked(source.what)
        copies.start_exporter(self._network)
        state.write_weights(self._prefix.with_suffix(".pdparams"), source.weights)
        if unchecked.is_function(source.what):
            return self._write_unchecked(source.what)
        if options.training:
            self._write_training_state(state)
        declared = self._declared(state)
        if (
            paddle_graphs.is_loaded_graph(self._network)
            or options.for_paddle.keys() & RESHAPING
            or not all(hasattr(spec, "shape") for spec in declared or [])
        ):
            return self._write_unchecked(self._network)
        if paddle_static.static_functions(self._network).keys() - {"forward"}:
            return self._write_with_methods(state, declared)
        return self._write_checked(state, self._specs(declared))

    def tidy(self, kind: str) -> None:
        """Remove what only the exporter needed, once it is done."""
        if kind != "pickle":
            _remove(self._prefix, ".pkl")
        if kind != "graph":
            _remove(self._prefix, *GRAPH_FILES)
        elif not self._options.training or unchecked.is_function(self._source.what):
            _remove(self._prefix, ".pdparams")
            if state := self._source.state:
                self._index_weights(state, self._prefix.parent)

    def _index_weights(self, state: TrainState, folder: Path) -> None:
        if not paddle_graphs.is_loaded_graph(state.network):
            weights = state.weights_with(self._source.weights).items()
            weights_index.write(folder, ((k, paddle_core.to_numpy(v)) for k, v in weights))
        elif sources := origins_of(state.network):  # the graph itself has lost the keys
            weights_index.carry_over(sources[0].folder, folder)

    def _write_training_state(self, state: TrainState) -> None:
        states = {".pdopt": state.optimizer_state(), ".pdscaler": state.scaler_state()}
        for suffix, entries in states.items():
            if entries:
                write_paddle_file(entries, self._prefix.with_suffix(suffix))

    def _declared(self, state: TrainState) -> Any:
        if self._options.for_paddle.get("input_spec") is not None:
            return self._options.for_paddle["input_spec"]
        from_model = paddle_hapi.input_specs(state.model) if state.model else None
        return from_model or paddle_static.declared_input_spec(state.network)

    def _specs(self, declared: Any) -> list[Spec] | None:
        options, known = self._options, self._source.facts.known.graph
        if declared:
            return example_batches.from_input_spec(self._network, declared)
        schema = options.signature and options.signature.inputs
        is_usable = schema and (options.input_example is None or schema.is_tensor_spec())
        if is_usable and not any(str(each.type) in _NO_TENSORS for each in schema.inputs):
            return example_batches.from_signature(self._network, schema)
        are_known = all(spec["shape"] is not None for spec in known.inputs)  # of a loaded pickle
        return [{**spec, "by_keyword": known.by_keyword} for spec in known.inputs if are_known]

    def _write_unchecked(self, what: Any, **more: Any) -> ExportResult:
        given, example = {**self._options.for_paddle, **more}, self._options.input_example
        return unchecked.write_graph(what, self._prefix, given, example, self.export)

    def _write_with_methods(self, state: TrainState, declared: Any) -> ExportResult:
        """Each of its static methods gets a graph. A pickle has them all too."""
        try:
            return self._write_unchecked(self._network)
        except unchecked.NoGraph as error:
            if not (candidates := self._candidates(state, self._specs(declared))):
                raise
            self._write_copy(widen=copies.can_widen(self._network))
            try:
                return self._pickle(candidates[0].few_rows(), error.reason)
            except BadCopy as bad:
                return self._weights_alone(str(bad))

    def _candidates(self, state: TrainState, specs: list[Spec] | None) -> list[Sample]:
        is_guess = state.model and paddle_hapi.inputs_were_inferred(state.model)
        are_declared = bool(specs) and ("input_spec" in self._options.for_paddle or not is_guess)
        given = self._source.facts.batch, self._options.input_example, specs, are_declared
        return list(example_batches.candidates(self._network, *given))

    def _write_checked(self, state: TrainState, specs: list[Spec] | None) -> ExportResult:
        candidates = self._candidates(state, specs)
        try:
            return self._write_from(candidates) if candidates else self._write_without_inputs()
        except BadCopy as error:
            if isinstance(error, NoTensor) and not self._options.training:
                raise MlflowException(f"{self._name} makes no model, since {error}.") from None
            return self._weights_alone(str(error))
        except InputRefused as refusal:
            if refusal.for_device:
                return self._pickle_for_device(refusal.for_device, str(refusal))
            if self._options.input_example is not None or not specs or self._source.facts.batch:
                raise MlflowException.invalid_parameter_value(str(refusal)) from None
            self.reporter.warn(
                f"The graph is saved unchecked; pass `input_example` to check it. {refusal}"
            )
            declared = list(map(jobs.input_spec, specs))
            return self._write_unchecked(self._network, input_spec=declared)

    def _write_without_inputs(self) -> ExportResult:
        if paddle_static.static_functions(self._network):
            with suppress(ValueError):  # unless it has run, Paddle does not know either
                return self._write_unchecked(self._network)
        if not self._options.training:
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
        arguments = candidates, self._source.layer_shapes is not None
        if copies.can_widen(self._network):
            with suppress(InputRefused):  # it may call a kernel that takes half precision only
                return self.export.call(jobs.try_network, self._write_copy(widen=True), *arguments)
        return self.export.call(jobs.try_network, self._write_copy(widen=False), *arguments)

    def _write_from(self, candidates: list[Sample]) -> ExportResult:
        try:
            trial = self._try(candidates)
        except WorkerLost as error:  # in dynamic code, which is what a check would run
            return self._pickle(candidates[0].few_rows(), str(error), can_check=False)
        if self._source.layer_shapes is not None:
            self._source.layer_shapes.update(trial.layer_shapes)
        result, outputs = self._write_tried(trial)
        graph = replace(result.graph, activation=trial.activation, by_row=trial.by_row)
        return replace(result, graph=replace(graph, outputs=outputs))

    def _write_tried(self, trial: Trial) -> tuple[ExportResult, list[Spec]]:
        options = {
            name: value for name, value in self._options.for_paddle.items() if name != "input_spec"
        }
        for behaviour in trial.behaviours:
            try:
                self.export.call(jobs.export_checked, self._copy, behaviour.sample, options)
            except (NotExportable, WorkerLost) as error:
                reason = str(error)
                _remove(self._prefix, *GRAPH_FILES)
                if isinstance(error, WorkerLost):
                    break
            else:
                graph = Graph(inputs=behaviour.sample.specs())
                return ExportResult(graph, behaviour.sample, (), self._copy), behaviour.outputs
        behaviour = trial.behaviours[0]
        if trial.replaced_kernel:
            self._write_copy(widen=False)
            reason = f"it calls {trial.replaced_kernel}, and {reason}"
            return self._pickle_for_device(behaviour.sample, reason), behaviour.outputs
        return self._pickle(behaviour.sample, reason, _lacks(trial)), behaviour.outputs

    def _prune(self, sample: Sample | None) -> set[str]:
        """Replace the exporter's copy by what predicting needs. Returns the packages of that.

        On `sample`, the exporter finds what is read by a name that only running the code shows.
        """
        # With time of its own, since tracing may have used up that of the export.
        check = Export(f"a pickle of {self._name}", self._options.export_timeout, self.reporter)
        self._is_checked = False
        (stored := self._prefix.parent / SCRATCH / "stored.pkl").parent.mkdir(exist_ok=True)
        weights, wanted = TrainState(self._network).weights(), set[str]()
        while True:
            with _pickling():
                packages = pruning.write(
                    self._network, weights, stored, widen=self._is_widened, wanted=wanted
                )
            try:
                with suppress(WorkerLost, InputRefused):
                    if sample and self._options.export_timeout:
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

    def _as_pickle(
        self, sample: Sample | None, can_check: bool, needs: str | None = None
    ) -> ExportResult:
        packages = self._prune(sample if can_check else None)
        names = example_batches.default_names(self._network)
        unknown: list[Spec] = [{"name": name, "shape": None, "dtype": None} for name in names]
        inputs, by_keyword = (sample.specs(), sample.by_keyword) if sample else (unknown, False)
        return ExportResult(Graph("pickle", inputs, [], by_keyword, needs=needs), sample, packages)

    def _pickle(
        self, sample: Sample | None, reason: str, lacks: str = "", *, can_check: bool = True
    ) -> ExportResult:
        result = self._as_pickle(sample, can_check)
        if not self._is_checked:
            lacks += " The pickle could not be checked, so try a prediction before you rely on it."
        self.reporter.warn(
            f"{self._name} cannot be exported as a graph ({reason}), so it is saved with "
            f"cloudpickle. It serves, but more slowly, and needs the same Python version.{lacks}"
        )
        return result

    def _pickle_for_device(self, sample: Sample, reason: str) -> ExportResult:
        needs = f"a GPU, or the device that it was trained on ({reason})"
        result = self._as_pickle(sample.few_rows(), False, needs)
        self.reporter.warn(
            f"{self._name} does not run on a CPU, so it is saved with cloudpickle, unchecked. To "
            f"serve, it needs the same Python version and {needs}."
        )
        return result

    def _weights_alone(self, reason: str) -> ExportResult:
        problem = f"{self._name} can be neither exported nor pickled, since {reason}."
        if self._options.is_autologged:
            raise MlflowException(f"{problem} Its weights are in weights/.") from None
        self.reporter.warn(
            f"{problem} Only its weights are saved: load them with load_weights(network, uri)."
        )
        return ExportResult(Graph("weights"))
