"""A network's own outputs, for tensors, tables or pictures. Most other tasks build on this."""

import numbers
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from mlflow.types import ColSpec, DataType, Schema

from .. import batches, inputs, picture_input, tables
from ..batches import Batch, PreparedRequest
from ..config import Config, Setting, count, is_count, is_integer, one_of
from ..engines import Arrays
from ..errors import refuse
from ..geometry import GeometryHistory, fits
from ..graphs import Graph
from ..networks import LoadedModel, Network
from .base import Task, schema_of

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None


def _table(array: np.ndarray) -> pd.DataFrame:
    if array.ndim != 2 or create_dataframe_from_blocks is None:
        return pd.DataFrame(np.atleast_1d(array), copy=False)
    # The same in half the time, which is as much as a small network takes.
    (rows, columns), counting = array.shape, pd.RangeIndex.from_range
    block = array.T, slice(0, columns)
    return create_dataframe_from_blocks([block], counting(range(rows)), counting(range(columns)))


def as_raw(outputs: list[Any], graph: Graph) -> Any:
    if not outputs:
        raise refuse("The network gives no tensor.")
    if len(outputs) != 1:
        names = [spec["name"] for spec in graph.outputs if len(graph.outputs) == len(outputs)]
        return {names[at] if names else f"output_{at}": each for at, each in enumerate(outputs)}
    if isinstance(outputs[0], list) or outputs[0].ndim > 2:
        return outputs[0]
    return _table(outputs[0])


def with_index(answer: Any, request: Any) -> Any:
    has_index = isinstance(request, (pd.DataFrame, pd.Series))
    if has_index and isinstance(answer, pd.DataFrame) and len(answer) == len(request):
        answer.index = request.index
    return answer


def to_arrays(data: Any, graph: Graph, config: Config, first_row: int = 0) -> Arrays:
    table = tables.as_table(data) if graph.unplaced_columns else None
    if table is not None and (named := tables.matched(table, graph.unplaced_columns or ())):
        raise refuse(
            f"The model cannot tell where columns such as {list(named)[:3]} belong, because its "
            "data set changed or chose them in a way that their values do not show. Send an array "
            "of what the network takes, or log it with an `input_example` that names the columns."
        )
    parts = inputs.split(data, graph.input_names, graph.columns)
    for part, spec in () if config["allow_missing"] else zip(parts, graph.inputs, strict=True):
        if inputs.has_missing(part):
            table = None if parts[1:] else tables.as_table(data)
            headers = None if table is None else table.columns.tolist()
            shaped = inputs.conform(part, spec | {"dtype": part.dtype.name})
            raise inputs.missing_refusal(shaped, spec["name"], graph.columns or headers, first_row)
    arrays = [inputs.conform(*pair) for pair in zip(parts, graph.inputs, strict=True)]
    if graph.largest_value and not config["raw_pixels"]:
        picture_input.refuse_raw_pixels(parts[graph.inputs.index(graph.picture_input)], graph)
    return arrays


def _is_ready(array: np.ndarray, network: Network, config: Config) -> bool:
    """Whether it is one batch just as the network takes it."""
    if (array.dtype, array.shape) != network.ready:
        graph, spec = network.graph, network.graph.inputs[0]
        if graph.inputs[1:] or graph.images or (graph.largest_value and array.ndim == 4):
            return False
        if not (array.dtype.name == spec["dtype"] and array.dtype.kind in "if" and spec["shape"]):
            return False
        if not (array.size and fits(array.shape, spec["shape"])):
            return False
        if len(array) > batches.size(config, batches.values_in_a_row(array)):
            return False
        network.ready = array.dtype, array.shape
    return array.flags.c_contiguous and (config["allow_missing"] or not inputs.has_missing(array))


class Tensors(Task):
    """A subclass lists its `outputs`, and makes all but "raw" in `postprocess`."""

    name = "tensors"
    changes_outputs: ClassVar[bool] = False  # in `run`, so that no request may go round that
    # With those for scores, since `task` can make a classifier of any network when it is loaded.
    settings: ClassVar[Mapping[str, Setting]] = {
        **Task.settings,
        "batch_size": Setting(
            "auto", lambda v: v == "auto" or is_count(v), "auto or a positive integer"
        ),
        "max_pixels": count(80_000_000),
        "allow_missing": one_of(False, True),
        "raw_pixels": one_of(False, True),
        "pad_value": Setting(None, lambda v: v is None or is_integer(v), "an integer or None"),
        "pad_side": one_of("right", "left"),
        "from_logits": one_of(None, True, False),
        "top_k": count(5, is_param=True),
        "threshold": Setting(
            0.5,
            lambda v: isinstance(v, numbers.Real) and 0 <= v <= 1,  # type: ignore[operator]
            "a number from 0 to 1",
            True,
        ),
    }

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        network, graph, is_raw = model.network, model.network.graph, config["output"] == "raw"
        is_plain = is_raw and type(request) is np.ndarray and not self.changes_outputs
        if is_plain and _is_ready(request, network, config):
            return as_raw(network.run([request]), graph)
        rows, run = self.run(request, network, config)
        if is_raw:
            answer = as_raw(self.joined(run, rows), graph)
        else:
            answer = self._answer(run, rows, graph, config)
        return with_index(answer, request)

    def preprocess(
        self, request: Any, graph: Graph, config: Config
    ) -> tuple[int, Iterator[tuple[Arrays, list[GeometryHistory] | None]]]:
        """The number of rows, and the network's inputs batch by batch."""
        if (pictures := picture_input.pictures_in(request, graph)) is not None:
            # Pictures have nothing to do with each other, so one at a time is always right.
            is_free = (graph.picture_input["shape"] or [-1])[0] == -1
            if config["batch_size"] == "auto" and is_free and not graph.by_row:
                config = config | {"batch_size": 1}
            stacks = picture_input.in_batches(pictures, graph, config)
            return len(pictures), ((self.inputs_for(*each, graph), each[1]) for each in stacks)
        request = inputs.named(request, graph.inputs)
        if batches.takes_tokens(graph.inputs):
            request = batches.pad(request, graph.inputs, config)
        convert = partial(to_arrays, graph=graph, config=config)
        parts = batches.of_inputs(request, convert, config, graph.by_row)
        return batches.row_count(request), ((arrays, None) for arrays in parts)

    def inputs_for(
        self, pictures: np.ndarray, histories: list[GeometryHistory], graph: Graph
    ) -> Arrays:
        return [inputs.conform(pictures, graph.picture_input)]

    def outputs_for(
        self,
        arrays: Arrays,
        histories: list[GeometryHistory] | None,
        network: Network,
        config: Config,
    ) -> Arrays:
        return network.run(arrays)

    def run(self, request: Any, network: Network, config: Config) -> tuple[int, Iterator[Batch]]:
        if isinstance(request, PreparedRequest):
            return len(request), request.batches(list)
        rows, parts = self.preprocess(request, network.graph, config)

        def outputs() -> Iterator[Batch]:
            done, place = 0, network.graph.inputs.index(network.graph.picture_input)
            for arrays, histories in parts:
                shape = arrays[place].shape or (1,)
                given = self.outputs_for(arrays, histories, network, config)
                yield Batch(shape, given, histories, done)
                done += shape[0]

        return rows, outputs()

    def joined(self, run: Iterator[Batch], rows: int) -> list[Any]:
        return batches.joined(((batch.shape[0], batch.outputs) for batch in run), rows)

    def postprocess(self, batch: Batch, graph: Graph, config: Config) -> Any:
        """A list, an array or a table, with an item for each row of the batch."""
        raise NotImplementedError

    def _answer(self, run: Iterator[Batch], rows: int, graph: Graph, config: Config) -> Any:
        others = (self.postprocess(batch, graph, config) for batch in run)
        first, second = next(others), next(others, None)
        if second is None:
            return first
        parts = chain([first, second], others)
        if isinstance(first, list):
            return [row for part in parts for row in part]
        [whole] = batches.joined(((len(part), [np.asarray(part)]) for part in parts), rows)
        is_table = isinstance(first, pd.DataFrame)
        return pd.DataFrame(whole, columns=first.columns, copy=False) if is_table else whole

    def input_schema(self, graph: Graph) -> Schema | None:
        if graph.takes_pictures:
            return Schema([ColSpec(DataType.binary, "image")])
        return super().input_schema(graph)

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        if config["output"] == "raw" or not graph.scores["shape"]:
            return None
        shapes = [
            [1, *map(abs, (spec["shape"] or ())[1:])] for spec in (graph.inputs[0], *graph.outputs)
        ]
        zeros = [
            np.zeros(s, spec["dtype"]) for s, spec in zip(shapes[1:], graph.outputs, strict=True)
        ]
        # With no threshold to pass, an answer is never an empty list of unknown type.
        given = self.postprocess(Batch(tuple(shapes[0]), zeros), graph, config | {"threshold": -1})
        if isinstance(given, pd.DataFrame):
            return Schema([ColSpec(DataType.float, str(name)) for name in given.columns])
        return schema_of(given[0])

    def requirements(self, graph: Graph) -> list[str]:
        if not (graph.images and graph.takes_pictures):
            return []
        used = {part.get("library") for part in [graph.images["reading"], *graph.images["steps"]]}
        return ["pillow", *["opencv-python-headless"] * ("opencv" in used)]

    def refusal(self, output: str, graph: Graph) -> str:
        if self.name != Tensors.name:
            return super().refusal(output, graph)
        return (
            f"output={output!r} needs one score for each row and class, and this model gives "
            f"other tensors, of shape {graph.scores['shape']}. Ask for output='raw', or set `task`."
        )
