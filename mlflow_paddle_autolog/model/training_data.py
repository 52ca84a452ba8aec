"""What a network's data sets say about using it: their transform, classes and columns.

No data set is asked for a sample here. The exporter does that, with a copy.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import paddle
import pandas as pd

from ..export.copying.users_code import codes_in, home_of, is_installed
from ..export.messages import DatasetParts
from ..upstream import paddle_core
from . import column_names

_TRANSFORM_NAMES = ("transform", "transforms")
_MAPPINGS = ("class_to_idx", "label2id")
_CLASS_NAMES = ("classes", "class_names", "CLASSES", "label_list", *_MAPPINGS)
_ROWS_TO_MATCH = 512
_ROWS_KEPT = 8


def _names_opencv(value: Any) -> bool:
    if type(value) in (ModuleType, BuiltinFunctionType):
        return value.__name__ in ("cv2", "imread", "imdecode")
    is_own_class = issubclass(type(value), type) and not is_installed(home_of(value))
    functions = [
        x for x in (vars(value).values() if is_own_class else [value]) if type(x) is FunctionType
    ]
    own = (each for each in functions if not is_installed(home_of(each)))
    return any("cv2" in code.co_names for each in own for code in codes_in(each.__code__))


def is_opencv_near(kind: type) -> bool:
    """In the script, in the data set's module, or in a module of the user's that those use."""
    if "cv2" not in sys.modules or kind.__module__.startswith("paddle."):
        return False

    def values_in(names: Iterable[str]) -> list[Any]:
        return [
            v for name in names if name in sys.modules for v in vars(sys.modules[name]).values()
        ]

    near = values_in({"__main__", kind.__module__})
    used = {
        v.__name__ if type(v) is ModuleType else home_of(v)
        for v in near
        if issubclass(type(v), (ModuleType, FunctionType, type))
    }
    return any(map(_names_opencv, near + values_in(n for n in used if not is_installed(n))))


def _parts_of(data: Any) -> Iterator[Any]:
    """The data set and those inside it, outermost first."""
    seen, waiting = set(), [data]
    while waiting:
        if id(part := waiting.pop(0)) not in seen:
            seen.add(id(part))
            yield part
            inside = list(getattr(part, "__dict__", {}).values())
            inside += part.datasets if isinstance(part, paddle.io.ConcatDataset) else []
            waiting += [each for each in inside if isinstance(each, paddle.io.Dataset)]


def _shortened(value: Any, length: int) -> Any:
    shape: Any = value.shape if hasattr(type(value), "ndim") else ()
    rows = len(value) if isinstance(value, (list, tuple)) else shape[0] if len(shape) else 0
    if rows != length or length <= _ROWS_KEPT:
        return value
    first = value[:_ROWS_KEPT]
    return first.copy() if isinstance(first, np.ndarray) else first


def _with_transform(data: Any, collate: Any) -> DatasetParts | None:
    for part in _parts_of(data):
        attributes = getattr(part, "__dict__", {})
        composed = [k for k, v in attributes.items() if type(v) is paddle.vision.transforms.Compose]
        for name in (*_TRANSFORM_NAMES, *composed):
            if callable(value := attributes.get(name)) or (isinstance(value, list) and value):
                length = 0
                with suppress(Exception):  # a stream has none
                    length = len(part)
                kept = {
                    k: v if v is value else _shortened(v, length) for k, v in attributes.items()
                }
                return DatasetParts(type(part), kept, name, collate, is_opencv_near(type(part)))
        # A wrapper of the user's may change the samples; Paddle's own only choose among them.
        if type(part) not in (paddle.io.Subset, paddle.io.ConcatDataset):
            break
    return None


def class_names(given: Any) -> list[Any] | None:
    """From a sequence, or a mapping to or from the indices. None if it is neither."""
    if isinstance(given, Mapping):
        for by_index in (given, {str(index): name for name, index in given.items()}):
            numbered = {str(index): name for index, name in by_index.items()}
            if numbered.keys() == set(map(str, range(len(given)))):
                return class_names([numbered[str(index)] for index in range(len(given))])
        return None
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, (str, bytes)) or not isinstance(given, Sequence) or not given:
        return None
    names = [name.item() if isinstance(name, np.generic) else name for name in given]
    if all(type(name) is int for name in names):
        return names
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else None


def _read_for_a_sample(kind: type) -> set[str]:
    """The names in the code that gives a sample, and in the methods that it calls."""
    found, waiting = set[str](), ["__getitem__", "__iter__"]
    while waiting:
        code = getattr(getattr(kind, waiting.pop(), None), "__code__", None)
        new = {name for each in codes_in(code) for name in each.co_names} - found if code else set()
        found |= new
        waiting += new
    return found


def _classes_of(data: Any) -> list[Any] | None:
    """A mapping wins over a list, unless a sample is made with the list's `index`."""
    for part in _parts_of(data):
        attributes = {name: inspect.getattr_static(part, name, None) for name in _CLASS_NAMES}
        given = {name: value for name, value in attributes.items() if class_names(value)}
        mapping = next(
            (v for v in map(attributes.get, _MAPPINGS) if v and isinstance(v, Mapping)), {}
        )
        read = _read_for_a_sample(type(part))
        indexed = [name for name in given if name in read and "index" in read]
        if mapping and (not indexed or read & set(_MAPPINGS)):
            return class_names(mapping) or _agreeing(map(class_names, given.values()), mapping)
        for name in [*indexed, *given]:
            return class_names(given[name])
    return None


def _agreeing(lists: Iterable[Any], mapping: Mapping[Any, Any]) -> list[Any] | None:
    """A mapping that has gaps, or several names for a class, can only bear a list out."""
    fitting = (
        names for names in lists if all(mapping.get(n, at) == at for at, n in enumerate(names))
    )
    return next(fitting, None)


def _held_by(data: Any, kinds: Any) -> list[Any]:
    held = (value for part in _parts_of(data) for value in getattr(part, "__dict__", {}).values())
    return [value for value in held if isinstance(value, kinds)]


def _form_of(labels: Sequence[Any]) -> str | None:
    is_one_tensor = len(labels) == 1 and hasattr(labels[0], "shape")
    array = paddle_core.own_part(labels[0]) if is_one_tensor else np.empty(0)
    if array.ndim == 3 or (array.ndim == 4 and 1 in array.shape[1:]):
        return "mask"
    if array.ndim not in (2, 4) or not ((array == 0) | (array == 1)).all():
        return None
    return "several" if all(array.sum(axis).max(initial=0) > 1 for axis in (1, -1)) else None


@dataclass
class TrainingData:
    dataset: DatasetParts | None = None
    classes: list[Any] | None = None
    labels: str | None = None  # "several" for a row or a pixel, or a "mask" of class numbers
    lacks_evaluations_transform: bool = False
    last_weights: bytes | None = None  # a sample of them, once the training has ended
    columns: list[str] | None = None
    table_columns: list[str] | None = None  # all that the features may have been made of
    # Until the columns are found: the data set's tables and lists of names, and rows of features.
    _tables: list[Any] = field(default_factory=list)
    _names: list[Any] = field(default_factory=list)
    _rows: list[np.ndarray] = field(default_factory=list)

    def see_rows(self, batch: np.ndarray) -> None:
        if self._tables and sum(map(len, self._rows)) < _ROWS_TO_MATCH:
            self._rows.append(batch[:_ROWS_TO_MATCH])

    def find_columns(self) -> list[str] | None:
        """The names of the network's features, if its data sets have them in a table."""
        tables, batches, self._tables, self._rows = self._tables, self._rows, [], []
        if batches and len({batch.shape[1] for batch in batches}) == 1:
            rows = np.concatenate(batches)
            numbers = (column_names.named_numbers(table, rows.shape[1]) for table in tables)
            tables = [table for table in numbers if table is not None]
            found = (column_names.of_features(table, rows, self._names) for table in tables)
            self.columns = next(filter(None, found), None)
            if rows.shape[1] > 1:
                self.table_columns = [str(name) for table in tables for name in table]
        return self.columns

    def see(self, data: Any, context: str, labels: Sequence[Any]) -> None:
        """The evaluation's transform is preferred, and the training's classes, which are whole."""
        is_loader, is_training = isinstance(data, paddle.io.DataLoader), context == "train"
        collate, data = (data.collate_fn, data.dataset) if is_loader else (None, data)
        if not (is_training and self.dataset):
            found = _with_transform(data, collate)
            self.dataset = found or self.dataset
            self.lacks_evaluations_transform = not (is_training or found)
        if is_training:
            self._tables, self._rows = _held_by(data, pd.DataFrame), []
            lists = _held_by(data, (list, tuple, pd.Index, np.ndarray)) if self._tables else []
            self._names = [
                each
                for each in lists
                if getattr(each, "ndim", 1) and len(each) and isinstance(each[0], str)
            ]
        else:
            self.find_columns()  # before rows come that are another table's
        if is_training or not self.classes:
            self.classes = _classes_of(data) or self.classes
        self.labels = self.labels or _form_of(labels)
