"""The examples of a Paddle `Dataset`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ...reports.findings import as_array
from ...serving.errors import refuse
from .examples import Data, Example, Wanted
from .rows import examples_in


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return as_array(value) if hasattr(value, "numpy") else value


def _example(name: str, line: str, item: Any, wanted: Wanted) -> Example:
    if isinstance(item, Mapping):
        return next(examples_in(name, [(line, _plain(item))], wanted))
    fields = list(map(_plain, item if isinstance(item, (list, tuple)) else [item]))
    if wanted.kind == "tensors":
        count = max(len(wanted.inputs), 1)
    else:  # a pair of texts, or one input
        count = 1 + (wanted.kind == "text" and len(fields) > 2 and isinstance(fields[1], str))
    if len(fields) < count + bool(wanted.label_names):
        raise refuse(
            f"{name}, {line}: it has {len(fields)} of {count + 1} fields. The last is its label."
        )
    if wanted.kind == "text" and not isinstance(fields[0], str):  # token ids
        count = max(min(len(wanted.inputs), len(fields) - 1), 1)
    given: Any = fields[:count]
    if count > 1 and not isinstance(given[0], str):
        given = dict(zip(wanted.inputs, given, strict=True))
    return Example(name, line, given if count > 1 else given[0], next(iter(fields[count:]), None))


def _examples(name: str, dataset: Any, length: int | None, wanted: Wanted) -> Iterator[Example]:
    items = dataset if length is None else map(dataset.__getitem__, range(length))
    return (_example(name, f"item {at}", item, wanted) for at, item in enumerate(items))


def of_dataset(dataset: Any, wanted: Wanted) -> Data:
    import paddle

    from ...model.training_data import TrainingData

    if isinstance(dataset, paddle.io.DataLoader):
        raise refuse("`data` takes a loader's `dataset`, and not the loader.")
    if not (isinstance(dataset, paddle.io.Dataset) or hasattr(dataset, "__getitem__")):
        raise refuse(
            f"`data` takes a path, a DataFrame or a Dataset, not {type(dataset).__name__}."
        )
    length = None if isinstance(dataset, paddle.io.IterableDataset) else len(dataset)
    (seen := TrainingData()).see(dataset, "eval", ())
    read = partial(_examples, name := type(dataset).__name__, dataset, length, wanted)
    return Data(name, read, None, length, "positions", seen.classes)
