"""A batch to export a network with, from the best source that there is."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from mlflow.exceptions import MlflowException

from ..export.sample import ROWS, Axis, Sample
from ..serving import inputs, nesting, tables
from ..serving.graphs import Graph, Spec, dtype_name, spec_of
from ..split_tensors import holds_split
from ..upstream import paddle_core, paddle_static
from .facts import NetworkFacts
from .token_batches import TokenBatches

if TYPE_CHECKING:
    from ..serving.tasks.base import Task

# Tried in turn for dimensions that a declaration leaves open. Each is also tried at half its size,
# and Paddle crashes on a picture that is smaller than a kernel.
_GUESSED_SIZES = (32, 8, 224)
_BATCHES_READ = 256  # the first ones, and then one of so many
_MOST_VALUES_READ = 2**20


def _sample_of(arguments: Mapping[str, Any], by_keyword: bool) -> Sample:
    """The arguments may hold lists and dictionaries."""
    leaves = {path: leaf for path, leaf in nesting.leaves(arguments) if leaf is not None}
    paths = [path for path, leaf in leaves.items() if hasattr(leaf, "shape")]
    arrays = [paddle_core.own_rows(leaves[path]) for path in paths]
    sample = Sample(nesting.names_of(paths), arrays, by_keyword=by_keyword)
    if not any(path[1:] for path in paths):
        return sample
    return replace(sample, paths=paths, left_out=frozenset(leaves) - {*paths})


class BatchWatcher:
    """Keeps a network's first training batch, and notes varying sizes and missing values."""

    def __init__(self, network: Any, facts: NetworkFacts) -> None:
        self._network, self._facts = network, facts
        self.sample: Sample | None = None
        self._shapes: list[Any] = []
        self._count, facts.has_missing_values, facts.tokens = 0, False, None

    def _read(self, tensors: list[Any], shapes: list[Any]) -> None:
        """A picture has no gaps, and takes long to read."""
        arrays = {}
        for at, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True)):
            if len(shape) < 4 and math.prod(shape) <= _MOST_VALUES_READ:
                array = arrays[at] = paddle_core.own_part(tensor)
                self._facts.has_missing_values |= inputs.has_missing(array)
                if len(tensors) == 1 and array.ndim == 2 and self._facts.data:
                    self._facts.data.see_rows(array)
        if self._facts.tokens:
            self._facts.tokens.see(arrays)

    def see(
        self,
        values: Sequence[Any],
        names: Sequence[str] | None,
        by_keyword: bool,
        preferably_free: set[Axis] | None,
    ) -> None:
        tensors = [each for _, each in nesting.leaves(values) if hasattr(each, "shape")]
        shapes = paddle_core.shapes_of(tensors)
        if shapes != self._shapes and not holds_split(tensors, rows_suffice=True):
            if self.sample is None:
                names = default_names(self._network, len(values)) if names is None else names
                sample = _sample_of(dict(zip(names, values, strict=True)), by_keyword)
                sample.preferably_free, sample.is_from_training = preferably_free or set(), True
                self.sample = self._facts.batch = sample
                self._facts.tokens = TokenBatches.like(sample)
            self._note_shapes(self.sample, shapes)
        self._count += 1
        if self._count <= _BATCHES_READ or self._count % _BATCHES_READ == 0:
            self._read(tensors, shapes)

    def _note_shapes(self, sample: Sample, shapes: list[Any]) -> None:
        self._shapes = shapes
        for index, (first, shape) in enumerate(zip(sample.arrays, shapes, strict=False)):
            sizes = enumerate(zip(first.shape, shape, strict=False))
            sample.free.update((index, axis) for axis, (a, b) in sizes if axis and a != b)
        if self._facts.tokens:
            self._facts.tokens.see_shapes(shapes)


def forward_arguments(network: Any) -> tuple[list[str], list[str]]:
    """The names that `forward` takes, and those among them that it requires."""
    function = paddle_static.dynamic_functions(network).get("forward", type(network).forward)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [p.name for p in named], [p.name for p in named if p.default is p.empty]


def default_names(network: Any, count: int | None = None) -> list[str]:
    names, required = forward_arguments(network)
    count = count or max(len(required), 1)
    return [names[index] if index < len(names) else f"input_{index}" for index in range(count)]


def from_input_spec(network: Any, declared: Sequence[Any]) -> list[Spec]:
    given = [None if paddle_core.is_tensor(spec) else spec.name for spec in declared]
    named = zip(declared, given, default_names(network, len(declared)), strict=True)
    return [spec_of(name or default, spec.shape, spec.dtype) for spec, name, default in named]


def from_signature(network: Any, schema: Any) -> list[Spec]:
    names = default_names(network, len(schema.inputs) if schema.is_tensor_spec() else 1)
    if not schema.is_tensor_spec():
        return [{"name": names[0], "shape": [-1, len(schema.inputs)], "dtype": "float32"}]
    specs = {
        spec.name or name: {"shape": list(spec.shape), "dtype": spec.type.name}
        for spec, name in zip(schema.inputs, names, strict=True)
    }
    # A signature's order is that of whatever dictionary it was inferred from.
    ordered, by_keyword = call_style(network, list(specs))
    return [{"name": name, **specs[name], "by_keyword": by_keyword} for name in ordered]


def _open_axes(specs: Sequence[Spec], arrays: Sequence[np.ndarray]) -> set[Axis]:
    return {
        (index, axis)
        for index, (spec, array) in enumerate(zip(specs, arrays, strict=False))
        if len(spec["shape"]) == array.ndim
        for axis, size in enumerate(spec["shape"])
        if axis and size == -1
    }


def call_style(network: Any, names: list[str]) -> tuple[list[str], bool]:
    """The names in `forward`'s order, and whether they skip any of its arguments."""
    taken, _ = forward_arguments(network)
    if not set(names) <= set(taken):
        return names, False
    ordered = [name for name in taken if name in names]
    return ordered, ordered != taken[: len(ordered)]


def _holds_arrays(value: Any) -> bool:
    first = next(iter(value.values() if isinstance(value, Mapping) else value), None)
    is_nested = isinstance(first, (Mapping, list, tuple))
    return _holds_arrays(first) if is_nested else bool(getattr(first, "shape", ()))


def _as_arrays(value: Any, *, lists_too: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_arrays(item, lists_too=lists_too) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        if _holds_arrays(value):
            return [_as_arrays(item, lists_too=lists_too) for item in value]
        return np.asarray(value) if lists_too else value
    return paddle_core.own_rows(value) if paddle_core.is_tensor(value) else value


def without_params(example: Any) -> tuple[Any, Any]:
    """In MLflow, an example may be a pair of the input and its params."""
    is_pair = isinstance(example, tuple) and len(example) == 2 and isinstance(example[1], dict)
    return example if is_pair and not _holds_arrays(example[1]) else (example, None)


def without_tensors(example: Any, network: Any) -> Any:
    """Paddle's users hold tensors, and tuples of `forward`'s arguments. MLflow stores neither."""
    plain = _as_arrays(example := tables.with_names(example))
    if network is None or not (isinstance(example, (list, tuple)) and _holds_arrays(example)):
        return plain
    are_arguments = isinstance(example, tuple) and len(forward_arguments(network)[0]) != 1
    if not (are_arguments or len(plain) == len(default_names(network))):
        return plain
    if plain[1:]:
        return dict(zip(default_names(network, len(plain)), plain, strict=True))
    return plain if isinstance(example, list) and isinstance(plain[0], np.ndarray) else plain[0]


def as_request(example: Any, specs: Sequence[Spec]) -> Any:
    """Unless `forward` takes a list, one array in a list is its argument, and several are rows."""
    are_arrays = isinstance(example, list) and all(isinstance(x, np.ndarray) for x in example)
    if are_arrays and example and not specs[1:] and not any("path" in spec for spec in specs):
        return inputs.split(example, ["input_example"])[0] if example[1:] else example[0]
    return inputs.named(example, specs)


def is_for_task(example: Any, task: "Task | None") -> bool:
    """Whether it is what a task makes the network's tensors of, such as a history."""
    if task is None or (schema := task.input_schema(Graph())) is None:
        return False
    table = tables.as_table(example)
    return table is not None and not set(table).isdisjoint(schema.input_names())


def _nested(network: Any, example: Any) -> Sample | None:
    """The example as lists and dictionaries of tensors, if it can be read so."""
    if not (isinstance(example, Mapping) or (isinstance(example, list) and _holds_arrays(example))):
        return None
    arguments, by_keyword = {default_names(network)[0]: example}, False
    if isinstance(example, Mapping) and set(example) <= set(forward_arguments(network)[0]):
        names, by_keyword = call_style(network, list(example))
        arguments = {name: example[name] for name in names}
    with suppress(ValueError):  # rows of different lengths
        sample = _sample_of(_as_arrays(arguments, lists_too=True), by_keyword)
        return sample if sample.paths else None
    return None


def _from_example(network: Any, example: Any, specs: list[Spec] | None) -> Sample:
    if specs and any("path" in spec for spec in specs):
        parts = inputs.split(inputs.named(example, specs), [spec["name"] for spec in specs])
        return fitting(specs, [inputs.conform(*pair) for pair in zip(parts, specs, strict=True)])
    names, by_keyword = [spec["name"] for spec in specs or []] or default_names(network), False
    keys = list(example) if isinstance(example, Mapping) else []
    is_table = all(tables.is_column(example[key]) for key in keys)
    if keys and (set(keys) <= set(forward_arguments(network)[0]) or not (specs or is_table)):
        names, by_keyword = call_style(network, keys)
    arrays = inputs.split(as_request(example, ()), names)
    if specs and len(specs) == len(arrays):
        arrays = [inputs.conform(array, spec) for array, spec in zip(arrays, specs, strict=True)]
    return Sample(names, arrays, _open_axes(specs or [], arrays), set(), by_keyword)


def column_names(example: Any, specs: Sequence[Spec]) -> list[str] | None:
    """Where an example names the features of a model's one input, they are matched by name."""
    if len(specs) != 1 or (table := tables.as_table(example)) is None or table.empty:
        return None
    names = list(table.columns)
    holds_arrays = any(np.ndim(value) for value in table.iloc[0])
    if holds_arrays or names in ([specs[0]["name"]], list(range(len(names)))):
        return None
    return [str(name) for name in names]


def _retyped(sample: Sample, floats: str) -> Iterator[Sample]:
    """An example's types are often the reader's: float64 features, or ids read as floats."""

    def is_whole(array: np.ndarray) -> bool:
        return array.dtype.kind == "f" and bool((array == np.floor(array)).all())

    for choose in (
        lambda array: floats if array.dtype.kind == "f" else array.dtype,
        lambda array: floats,
        lambda array: "int64" if is_whole(array) or array.dtype.kind in "iu" else floats,
    ):
        yield replace(sample, arrays=[a.astype(choose(a), copy=False) for a in sample.arrays])


def _made_up(specs: list[Spec], size: int) -> Sample:
    generator = np.random.default_rng(0)
    arrays = []
    for spec in specs:
        shape = [n if n != -1 else size if axis else ROWS for axis, n in enumerate(spec["shape"])]
        is_float = np.dtype(spec["dtype"]).kind == "f"
        values = generator.normal(size=shape) if is_float else generator.integers(0, 2, shape)
        arrays.append(np.asarray(values, spec["dtype"]))
    return fitting(specs, arrays)


def made_up(specs: list[Spec]) -> list[Sample]:
    """Random batches, with several guesses for the dimensions that are open."""
    return [_made_up(specs, size) for size in _GUESSED_SIZES if specs]


def fitting(specs: list[Spec], arrays: list[np.ndarray]) -> Sample:
    """The arrays, with the names and the free dimensions of `specs`."""
    names, by_keyword = [spec["name"] for spec in specs], specs[0].get("by_keyword", False)
    paths = nesting.paths_in(specs) if any("path" in spec for spec in specs) else None
    return Sample(names, arrays, _open_axes(specs, arrays), set(), by_keyword, paths)


def _with_free_length(sample: Sample) -> Sample:
    """One batch of sequences says nothing of how long the next will be."""

    def is_sequence(array: np.ndarray) -> bool:
        return array.ndim == 3 or (array.ndim == 2 and array.dtype.kind in "iu")

    shapes = {array.shape[:2] for array in sample.arrays if is_sequence(array)}
    free = {
        (index, 1)
        for index, array in enumerate(sample.arrays)
        if is_sequence(array) or (array.shape in shapes and np.isin(array, (0, 1)).all())  # a mask
    }
    return replace(sample, preferably_free=free)


def _training_batch(trained: Sample | None, specs: list[Spec] | None) -> Sample | None:
    """The batch that autologging saw, unless the specs ask for other inputs."""
    if trained is None or not specs:
        return trained
    if len(specs) != len(trained.arrays):
        return None
    for index, (spec, array) in enumerate(zip(specs, trained.arrays, strict=True)):
        for axis, size in enumerate(spec["shape"] if len(spec["shape"]) == array.ndim else ()):
            if axis and size not in (-1, array.shape[axis]) and (index, axis) not in trained.free:
                return None
    if not (trained.by_keyword or trained.paths):
        trained = replace(trained, names=[spec["name"] for spec in specs])
    return replace(trained, free=trained.free | _open_axes(specs, trained.arrays))


def _readings(network: Any, example: Any, specs: list[Spec] | None) -> list[Sample]:
    nested = _nested(network, example)
    for wanted in [specs] * bool(specs) + [None]:
        try:
            flat = _from_example(network, example, wanted)
        except MlflowException:
            if wanted is None and nested is None:
                raise
            continue
        if nested is None:
            return [flat]
        # A network that takes a list may also run on one stacked tensor, but no other on a list.
        has_lists = any(isinstance(key, int) for path in nested.paths or () for key in path)
        return [nested, flat] if has_lists and not wanted else [flat, nested]
    return [nested] if nested else []


def candidates(
    network: Any, batch: Sample | None, example: Any, specs: list[Spec] | None, are_declared: bool
) -> Iterator[Sample]:
    """Best first; the caller takes the first that the network accepts."""
    trained = _training_batch(batch, specs)
    if example is None and trained is not None:
        yield trained
        if any(array.dtype == np.float16 for array in trained.arrays):  # for widened weights
            yield next(_retyped(trained, "float32"))
        return
    specs = trained.specs() if trained else specs
    found = made_up(specs or []) if example is None else _readings(network, example, specs)
    weights = [dtype_name(parameter.dtype) for parameter in network.parameters()]
    for sample in found:
        for typed in _retyped(sample, "float64" if "float64" in weights else "float32"):
            if trained and trained.names == typed.names:
                typed = replace(typed, preferably_free=trained.preferably_free)
            yield typed if are_declared or trained else _with_free_length(typed)
