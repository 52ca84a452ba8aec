"""Writes the network itself into a model's folder, in the best form that it allows."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from mlflow.exceptions import MlflowException

from ..faults import describe
from ..internals import paddle_core, paddle_hapi, paddle_tracing
from . import export, samples
from .isolation import undisturbed
from .pickling import write_pickle
from .runtime.engines import PlainEngine
from .runtime.graphs import dynamic_mode, graph_inputs, open_graph
from .runtime.manifest import PREFIX, Manifest
from .samples import Sample, Spec
from .state import NAME_TABLE, Trainee, write_paddle_file
from .twin import make_twin

# With these the graph is meant to differ from `forward`, so it cannot be compared with it.
_RESHAPING_OPTIONS = {"output_spec", "input_names_after_prune", "skip_forward", "combine_params"}
_SAVE_OPTIONS = {"input_spec", "with_hook", "clip_extra", "skip_prune_program"}


@dataclass
class Contents:
    manifest: Manifest
    engine: PlainEngine | None = None
    sample: Sample | None = None


def from_graph_files(graph: Path, weights: Path, folder: Path) -> Contents:
    """Take over a graph that something else exported."""
    shutil.copyfile(graph, folder / (PREFIX + graph.suffix))
    shutil.copyfile(weights, folder / f"{PREFIX}.pdiparams")
    return _described_by_graph(folder / PREFIX)


def _described_by_graph(prefix: Path) -> Contents:
    layer = open_graph(prefix)
    return Contents(Manifest(inputs=graph_inputs(layer)), PlainEngine(layer))


@dataclass
class NetworkWriter:
    source: Any  # a paddle.Model, a layer, or a function that Paddle can export
    warn: Callable[[str], None]
    training: bool = False
    optimizer: Any = None
    weights: Mapping[str, np.ndarray] | None = None
    example: Any = None
    input_schema: Any = None
    options: dict[str, Any] = field(default_factory=dict)  # for `paddle.jit.save`
    must_predict: bool = False  # raise, rather than save the weights alone

    def __call__(self, folder: Path) -> Contents:
        if unknown := self.options.keys() - _RESHAPING_OPTIONS - _SAVE_OPTIONS:
            raise TypeError(f"Unexpected arguments for a Paddle model: {sorted(unknown)}.")
        contents = self._write(folder / PREFIX)
        contents.manifest.columns = samples.column_names(self.example, contents.manifest.inputs)
        return contents

    def _write(self, prefix: Path) -> Contents:
        if paddle_core.is_static_function(self.source) or type(self.source).__name__ == "function":
            return self._write_as_it_is(self.source, prefix)
        trainee = Trainee.of(self.source, self.optimizer)
        with undisturbed(trainee.network), dynamic_mode():
            if self.training:  # first, while the loaded graph does not yet take up memory
                self._write_training_state(trainee, prefix)
            if self._needs_paddles_own_export(trainee):
                return self._write_as_it_is(trainee.network, prefix)
            return self._write_network(trainee, prefix)

    def _declared(self, trainee: Trainee) -> Any:
        if self.options.get("input_spec") is not None:
            return self.options["input_spec"]
        from_model = paddle_hapi.input_specs(trainee.model) if trainee.model else None
        return from_model or paddle_core.declared_input_spec(trainee.network)

    def _needs_paddles_own_export(self, trainee: Trainee) -> bool:
        return bool(
            paddle_core.is_loaded_graph(trainee.network)
            or self.options.keys() & _RESHAPING_OPTIONS
            or paddle_core.static_functions(trainee.network).keys() - {"forward"}
            or not all(hasattr(spec, "shape") for spec in self._declared(trainee) or [])
        )

    def _write_as_it_is(self, source: Any, prefix: Path) -> Contents:
        if paddle_core.is_loaded_graph(source) and "input_spec" not in self.options:
            export.write_graph(source, graph_inputs(source), prefix, self.options)
        else:
            with paddle_tracing.empty_tables():
                paddle.jit.save(source, str(prefix), **self.options)
        return _described_by_graph(prefix)

    def _specs(self, trainee: Trainee) -> list[Spec] | None:
        if declared := self._declared(trainee):
            return samples.from_input_spec(trainee.network, declared)
        if self.input_schema and (self.example is None or self.input_schema.is_tensor_spec()):
            return samples.from_signature(trainee.network, self.input_schema)
        return None

    def _write_network(self, trainee: Trainee, prefix: Path) -> Contents:
        new_twin = partial(make_twin, trainee.network, self.weights)
        specs = self._specs(trainee)
        options = {k: v for k, v in self.options.items() if k != "input_spec"}
        is_guess = trainee.model and paddle_hapi.inputs_were_inferred(trainee.model)
        are_declared = bool(specs) and ("input_spec" in self.options or not is_guess)
        candidates = samples.candidates(trainee.network, self.example, specs, are_declared)
        try:
            accepted = export.first_accepted(new_twin(), candidates)
        except export.InputRefused as refusal:
            if self.example is not None or not specs or samples.has_trained(trainee.network):
                raise
            self.warn(f"The graph is saved unchecked; pass `input_example` to check it. {refusal}")
            export.write_graph(new_twin(), specs, prefix, options)
            return _described_by_graph(prefix)
        if accepted is None:
            if paddle_core.static_functions(trainee.network):
                with suppress(ValueError):  # unless it has run, Paddle does not know either
                    return self._write_as_it_is(trainee.network, prefix)
            if not self.training:
                raise MlflowException.invalid_parameter_value(
                    "Cannot export the network, because its inputs are unknown. Pass "
                    "`input_example`, `signature` or `input_spec`, or give paddle.Model `inputs`."
                )
            names = samples.default_names(trainee.network)
            manifest = Manifest(inputs=[{"name": n, "shape": None, "dtype": None} for n in names])
            return self._write_pickle(new_twin(), prefix, manifest, "its inputs are unknown", None)
        sample, outputs = accepted
        manifest = Manifest(outputs=outputs)
        try:
            engine, sample = export.export_checked(new_twin, sample, prefix, options)
        except export.NotExportable as error:
            sample = export.with_preferred_freedom(new_twin(), sample)
            manifest.inputs, manifest.by_keyword = sample.specs(), sample.by_keyword
            return self._write_pickle(new_twin(), prefix, manifest, str(error), sample)
        manifest.inputs = sample.specs()
        return Contents(manifest, engine, sample)

    def _write_pickle(
        self, twin: Any, prefix: Path, manifest: Manifest, reason: str, sample: Sample | None
    ) -> Contents:
        write_weights(Trainee(twin), prefix.with_suffix(".pdparams"))
        name = type(twin).__name__
        try:
            write_pickle(twin, prefix.with_suffix(".pkl"))
        except Exception as error:
            problem = f"{name} can be neither exported ({reason}) nor pickled ({describe(error)})."
            if self.must_predict:
                raise MlflowException(f"{problem} Its weights are in weights/.") from None
            self.warn(
                f"{problem} Only its weights are saved: load them with load_model(uri, model=...)."
            )
            return Contents(Manifest(kind="weights"))
        self.warn(
            f"{name} cannot be exported as a graph ({reason}), so it is saved with cloudpickle. "
            "It serves, but more slowly, and needs the same Python version."
        )
        manifest.kind = "pickle"
        return Contents(manifest, PlainEngine(twin, sample.keywords if sample else None), sample)

    def _write_training_state(self, trainee: Trainee, prefix: Path) -> None:
        write_weights(trainee, prefix.with_suffix(".pdparams"), self.weights)
        for suffix, state in (
            (".pdopt", trainee.optimizer_state()),
            (".pdscaler", trainee.scaler_state()),
        ):
            if state:
                write_paddle_file(state, prefix.with_suffix(suffix))


def write_weights(trainee: Trainee, path: Path, instead: Mapping[str, Any] | None = None) -> None:
    state = {**trainee.weights(), **(instead or {}), NAME_TABLE: trainee.parameter_names()}
    write_paddle_file(state, path)
