"""Writes a network into a model's folder, in the best form that it allows: as a graph that is
checked, else as a pickle, else as its weights. The exporter makes them of a copy that answers as
the live network does. Failing that, a forked child makes a graph of the live network itself.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..export import jobs
from ..export.answers import EvaluationSample
from ..export.copying import copies
from ..export.messages import (
    BadCopy,
    Behaviour,
    InputRefused,
    NetworkCopy,
    NoTensor,
    NotExportable,
    Trial,
)
from ..export.process import Export
from ..export.sample import Sample
from ..faults import Reporter
from ..options import Options
from ..serving.engines import Arrays, Kernels
from ..serving.graphs import GRAPH_FILES, PREFIX, Graph, Spec, short_reason
from ..serving.pickles import CAUSES
from ..upstream import paddle_core, paddle_graphs, paddle_hapi, paddle_static
from ..workers.process import WorkerLost
from . import example_batches, paddles_export, pickle_writer, weights_index
from .facts import GraphFiles, NetworkFacts, origins_of
from .live import LiveNetwork, NotRunnable
from .paddles_export import ExportResult
from .save_options import RESHAPING, SaveOptions
from .state import TrainState, write_paddle_file

_SECONDS_FOR_A_PROBE = 30
_NO_TENSORS = re.compile(r"binary|string|object|<U")  # columns of pictures, or of text


def _remove(prefix: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        prefix.with_name(prefix.name + suffix).unlink(missing_ok=True)


def _lacks(trial: Trial) -> str:
    if not (names := ", ".join(trial.imported_modules[:5])):
        return ""
    return f" It lacks what its functions import, such as {names}: pass that in `code_paths`."


@dataclass(frozen=True)
class Source:
    """One network that is to be written."""

    what: (
        Any  # a paddle.Model, a layer, a function that Paddle can export, `GraphFiles` or a folder
    )
    facts: NetworkFacts
    optimizer: Any = None
    weights: Mapping[str, np.ndarray] | None = None  # in place of its own
    layer_shapes: dict[str, str] | None = None  # filled, if one is given
    evaluations: Sequence[EvaluationSample] = ()  # some of which may be of these weights

    @property
    def state(self) -> TrainState | None:
        """None for files, and for a function that belongs to no layer."""
        owner = (
            None
            if isinstance(self.what, (GraphFiles, Path))
            else paddles_export.network_of(self.what)
        )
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
        self.notice: str | None = None  # a warning for when the model has passed its last check
        self.live = LiveNetwork(source.state, source.weights)

    def write(self, fault: str | None = None) -> ExportResult:
        """With the `fault` that an earlier attempt has shown, only the weights are written."""
        source, options = self._source, self._options
        if isinstance(source.what, GraphFiles):
            # The graph is only read, so a short timeout has nothing to give up but the model.
            self.export.renew(Options.export_timeout)
            kind = source.facts.known.kind
            return paddles_export.take_over(source.what, kind, self._prefix, self.export)
        if (state := source.state) is None:
            write_paddle_file({}, self._prefix.with_suffix(".pdparams"))
            return self._leave_to_paddle(source.what)
        copies.start_exporter(self._network)
        state.write_weights(self._prefix.with_suffix(".pdparams"), source.weights)
        if paddles_export.is_function(source.what):
            return self._leave_to_paddle(source.what)
        if options.training:
            self._write_training_state(state)
        if fault:
            return self._weights_alone(fault)
        declared = self._declared(state)
        if (
            paddle_graphs.is_loaded_graph(self._network)
            or options.for_paddle.keys() & RESHAPING
            or not all(hasattr(spec, "shape") for spec in declared or [])
        ):
            return self._leave_to_paddle(self._network)
        if paddle_static.static_functions(self._network).keys() - {"forward"}:
            return self._write_with_methods(state, declared)
        return self._write_checked(state, self._specs(declared))

    def tidy(self, kind: str) -> None:
        """Remove what only the exporter needed, once it is done."""
        if kind != "pickle":
            _remove(self._prefix, ".pkl")
        if kind != "graph":
            _remove(self._prefix, *GRAPH_FILES)
        elif not self._options.training or paddles_export.is_function(self._source.what):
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
        if is_usable and not any(_NO_TENSORS.search(str(each.type)) for each in schema.inputs):
            return example_batches.from_signature(self._network, schema)
        are_known = all(spec["shape"] is not None for spec in known.inputs)  # of a loaded pickle
        return [{**spec, "by_keyword": known.by_keyword} for spec in known.inputs if are_known]

    def _leave_to_paddle(self, what: Any, **more: Any) -> ExportResult:
        given, example = {**self._options.for_paddle, **more}, self._options.input_example
        try:
            return paddles_export.write_graph(
                what, self._prefix, given, example, self.live, self.export
            )
        except (TypeError, ValueError, AssertionError) as error:
            if given or not paddle_graphs.is_loaded_graph(what):
                raise
            raise MlflowException(
                f"Paddle cannot export this loaded graph again: {short_reason(error)} To register "
                "the model that it came from under another name, call mlflow.register_model."
            ) from None

    def _write_with_methods(self, state: TrainState, declared: Any) -> ExportResult:
        """Each of its static methods gets a graph. A pickle has them all too."""
        try:
            return self._leave_to_paddle(self._network)
        except paddles_export.NoGraph as error:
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
            return self._write_live(self._try_live(candidates), str(error))
        except InputRefused as refusal:
            if refusal.for_device:
                return self._pickle_for_device(refusal.for_device, str(refusal))
            if trial := self._try_live(candidates):
                return self._write_live(trial, f"its copy fails ({refusal}). {CAUSES}")
            if self._options.input_example is not None or not specs or self._source.facts.batch:
                raise MlflowException.invalid_parameter_value(str(refusal)) from None
            self.reporter.warn(
                f"The graph is saved unchecked; pass `input_example` to check it. {refusal}"
            )
            declared = list(map(jobs.input_spec, specs))
            return self._leave_to_paddle(self._network, input_spec=declared)

    def _write_without_inputs(self) -> ExportResult:
        if paddle_static.static_functions(self._network):
            with suppress(ValueError):  # unless it has run, Paddle does not know either
                return self._leave_to_paddle(self._network)
        if not self._options.training:
            raise MlflowException.invalid_parameter_value(
                "Cannot export the network, because its inputs are unknown. Pass "
                "`input_example`, `signature` or `input_spec`, or give paddle.Model `inputs`."
            )
        self._write_copy(widen=copies.can_widen(self._network))
        return self._pickle(None, "its inputs are unknown")

    def _write_copy(self, *, widen: bool) -> NetworkCopy:
        self._is_widened = widen
        with pickle_writer.pickling():
            self._copy = copies.write_pickle(
                self._network, self._network, self._prefix, widen=widen
            )
        return self._copy

    def _try(self, candidates: list[Sample]) -> Trial:
        arguments = candidates, self._source.evaluations, self._source.layer_shapes is not None
        if copies.can_widen(self._network):
            with suppress(InputRefused):  # it may call a kernel that takes half precision only
                return self.export.call(jobs.try_network, self._write_copy(widen=True), *arguments)
        return self.export.call(jobs.try_network, self._write_copy(widen=False), *arguments)

    def _try_live(self, candidates: list[Sample]) -> Trial | None:
        arguments = self._network, candidates, (), self._source.layer_shapes is not None
        with suppress(BadCopy, InputRefused, WorkerLost):
            if candidates and self.live.can_be_traced:
                return self.live.in_fork(self.export, jobs.trial_of, *arguments)
        return None

    def _ask_copy(self, export: Export, sample: Sample, count: int) -> list[Arrays]:
        return export.call(jobs.answers_of_copy, self._copy, sample, count)

    def _compare_with_live(self, trial: Trial) -> None:
        sample, found = trial.answers.sample, trial.answers.outputs
        again = partial(self._ask_copy, self.export, sample)
        try:
            if trial.repeats_evaluation or self.live.answers_so(self.export, sample, found, again):
                return
        except (NotRunnable, InputRefused, WorkerLost) as reason:
            self.reporter.warn(
                f"The model of {self._name} is checked only against a copy, because the network "
                f"itself could not be run ({reason}). Compare a prediction before you rely on it."
            )
        else:
            raise BadCopy(f"its copy answers otherwise than it does. {CAUSES}")

    def _write_from(self, candidates: list[Sample]) -> ExportResult:
        try:
            trial = self._try(candidates)
        except WorkerLost as error:  # in dynamic code, which is what a check would run
            return self._pickle(candidates[0].few_rows(), str(error), can_check=False)
        self._compare_with_live(trial)
        try:
            trace = partial(self.export.call, jobs.export_checked, self._copy)
            return replace(self._write_graph(trial, trace), checked_copy=self._copy)
        except NotExportable as error:
            reason, behaviour = str(error), trial.behaviours[0]
        if trial.replaced_kernel:
            self._write_copy(widen=False)
            reason = f"it calls {trial.replaced_kernel}, and {reason}"
            result = self._pickle_for_device(behaviour.sample, reason)
        else:
            result = self._pickle(behaviour.sample, reason, _lacks(trial))
        return self._as_tried(result, trial, behaviour)

    def _trace_live(self, sample: Sample, options: Mapping[str, Any]) -> None:
        given = self._network, self._prefix, sample
        dropped = self.live.in_fork(self.export, jobs.trace_live, *given, options)
        self.live.in_fork(self.export, jobs.check_live, *given, dropped)

    def _write_live(self, trial: Trial | None, reason: str) -> ExportResult:
        """`reason` is why its copy is of no use."""
        if trial is None:
            return self._weights_alone(reason)
        try:
            return self._write_graph(trial, self._trace_live)
        except NotExportable as error:
            return self._weights_alone(f"{reason.rstrip('.')}. Nor can it be traced ({error})")

    def _write_graph(self, trial: Trial, trace: Callable[..., None]) -> ExportResult:
        """With as many free dimensions as `trace` manages. Raises `NotExportable`."""
        options = {k: v for k, v in self._options.for_paddle.items() if k != "input_spec"}
        for behaviour in trial.behaviours:
            try:
                trace(behaviour.sample, options)
            except (NotExportable, WorkerLost) as error:
                reason = str(error)
                _remove(self._prefix, *GRAPH_FILES)
                if isinstance(error, WorkerLost):
                    break
            else:
                result = ExportResult(Graph(inputs=behaviour.sample.specs()), behaviour.sample)
                return self._as_tried(result, trial, behaviour)
        raise NotExportable(reason)

    def _as_tried(self, result: ExportResult, trial: Trial, behaviour: Behaviour) -> ExportResult:
        if self._source.layer_shapes is not None:
            self._source.layer_shapes.update(trial.layer_shapes)
        graph = replace(result.graph, activation=trial.activation, by_row=trial.by_row)
        runs_here = graph.kind == "graph" or result.checked_copy
        graph = replace(graph, outputs=behaviour.outputs)
        return replace(result, graph=graph, answers=trial.answers if runs_here else None)

    def _as_pickle(
        self, sample: Sample | None, can_check: bool, needs: str | None = None
    ) -> ExportResult:
        export, probe = self.export, None
        export.renew()
        to_check = sample if can_check and self._options.export_timeout else None
        arguments = self._network, self._copy, self._is_widened, to_check, export
        packages, is_checked = pickle_writer.write(*arguments)
        is_spared = bool(needs) or not self._options.export_timeout  # and has not failed
        export.renew(_SECONDS_FOR_A_PROBE)
        if sample and is_checked:
            probe = pickle_writer.probe_for(sample, partial(self._ask_copy, export), "gpu")
        elif sample and is_spared:
            ask = partial(self.live.answers, export, here=bool(needs))
            kernels: Kernels = "half" if self.live.kernels == "half" else "gpu"
            probe = pickle_writer.probe_for(sample, ask, kernels)
        names = example_batches.default_names(self._network)
        unknown: list[Spec] = [{"name": name, "shape": None, "dtype": None} for name in names]
        inputs, by_keyword = (sample.specs(), sample.by_keyword) if sample else (unknown, False)
        graph = Graph("pickle", inputs, [], by_keyword, needs=needs, probe=probe)
        return ExportResult(graph, sample, packages, self._copy if is_checked else None)

    def _pickle(
        self, sample: Sample | None, reason: str, lacks: str = "", *, can_check: bool = True
    ) -> ExportResult:
        result = self._as_pickle(sample, can_check)
        if result.checked_copy is None:
            lacks += " The pickle could not be checked, so try a prediction before you rely on it."
        self.notice = (
            f"{self._name} cannot be exported as a graph ({reason}), so it is saved with "
            f"cloudpickle. It serves, but more slowly, and needs the same Python version.{lacks}"
        )
        return result

    def _pickle_for_device(self, sample: Sample, reason: str) -> ExportResult:
        needs = f"a GPU, or the device that it was trained on ({reason})"
        result = self._as_pickle(sample.few_rows(), False, needs)
        self.notice = (
            f"{self._name} does not run on a CPU, so it is saved with cloudpickle, and is checked "
            f"only when it is loaded. To serve, it needs the same Python version and {needs}."
        )
        return result

    def _weights_alone(self, reason: str) -> ExportResult:
        problem = f"{self._name} can be neither exported nor pickled, since {reason.rstrip('.')}."
        if self._options.is_autologged:
            raise MlflowException(f"{problem} Its weights are in weights/.") from None
        self.reporter.warn(
            f"{problem} Only its weights are saved: load them with load_weights(network, uri)."
        )
        return ExportResult(Graph("weights"))
