"""Pickles a network as a dynamic one, with the user's own code in it."""

import copyreg
import enum
import importlib
import marshal
import pickle
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import numpy as np
import paddle

from ...signals.interruptions import is_interruption
from ...upstream import paddle_core, paddle_graphs, paddle_static, stand_ins
from . import unpicklable, users_code
from .unpicklable import Reduction

_PICKLING_METHODS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
)
_NOT_OF_A_COPY = ("__builtins__", "__loader__", "__spec__")
# cloudpickle has one list for the whole process of the modules that it copies.
_lock = threading.RLock()


@dataclass
class References:
    """What a pickle refers to, and does not hold."""

    packages: set[str] = field(default_factory=set)
    modules: set[ModuleType] = field(default_factory=set)  # installed ones that its code holds
    names: set[str] = field(default_factory=set)  # that occur in its code
    users_modules: set[str] = field(default_factory=set)  # that its functions import
    source_files: set[str] = field(default_factory=set)
    operator_libraries: set[str] = field(default_factory=set)


@dataclass
class _Stored:
    reference: tuple[Any, ...]  # as the loader's `persistent_load` takes it


@dataclass
class CallOnLoad:
    reduction: Reduction


def leaves_it_to_pickle(kind: type) -> bool:
    has_own_way = any(getattr(kind, n, None) != getattr(object, n, None) for n in _PICKLING_METHODS)
    return kind.__dictoffset__ != 0 and not has_own_way


def _with_more(reduction: Reduction, more: dict[str, Any]) -> Reduction:
    make, arguments, state, _, _, set_state = reduction
    with_more = make, arguments, (set_state, state, more), None, None, stand_ins.set_more
    return with_more if more else reduction


def _own_attributes(member: enum.Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if not name.endswith("_")}


def _sparse(tensor: Any) -> Reduction:
    if tensor.is_sparse_coo():
        return paddle.sparse.sparse_coo_tensor, (tensor.indices(), tensor.values(), tensor.shape)
    parts = tensor.crows(), tensor.cols(), tensor.values()
    return paddle.sparse.sparse_csr_tensor, (*parts, tensor.shape)


class NetworkPickler(cloudpickle.CloudPickler):
    """Leaves out `weights`, which are saved beside the pickle in Paddle's own format."""

    def __init__(
        self,
        file: IO[bytes],
        references: References,
        weights: Mapping[str, Any] | None = None,
        *,
        widen: bool = False,
    ) -> None:
        super().__init__(file)
        self._references = references
        self._weights = weights or {}  # held, so that no other tensor gets one of these ids
        self._keys = {id(tensor): key for key, tensor in self._weights.items()}
        self._widen, self._is_layer = widen, False
        self._filled_later: set[int] = set()
        self._static_parameters: set[int] = set()
        self._copied_modules: list[ModuleType] = []
        self._cells: dict[int, tuple[CellType, CellType]] = {}  # each with its empty copy

    def write(self, source: Any, network: Any = None) -> None:
        """`network`'s layers are written side by side, so that no depth exhausts the stack."""
        layers = [] if network is None else network.sublayers(include_self=True)
        self._filled_later, self._is_layer = set(map(id, layers)), source is network
        self._static_parameters = {
            id(p) for each in layers for p in paddle_core.own_parameters(each)
        }
        with _lock:
            try:
                self._copy_module(stand_ins)
                self._copy_module(paddle_graphs)
                states = [(layer, self._layer_state(layer)) for layer in layers]
                self.dump(self._finished(CallOnLoad((stand_ins.filled, (source, states)))))
            finally:
                for module in self._copied_modules:
                    cloudpickle.unregister_pickle_by_value(module)

    def _finished(self, source: CallOnLoad) -> CallOnLoad:
        return source

    def _copy_module(self, module: ModuleType) -> None:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._copied_modules.append(module)

    def _note_home(self, name: object) -> bool:
        """Returns whether the module of that name is the user's."""
        module = sys.modules.get(name) if isinstance(name, str) else None
        if module is None or name == "__main__":
            return True
        if is_users := users_code.is_users(module) and module.__name__ == name:
            self._copy_module(module)
        else:
            self._references.packages.add(module.__name__.partition(".")[0])
        return is_users

    def persistent_id(self, value: Any) -> Any:
        return value.reference if type(value) is _Stored else None

    def reducer_override(self, value: Any) -> Any:
        try:
            return unpicklable.replacement(value) or self._reduce(value)
        except Exception as error:
            if is_interruption(error) or isinstance(error, (RecursionError, MemoryError)):
                raise
            return unpicklable.absent(value)

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        if kind is CallOnLoad:
            return value.reduction
        if kind is CodeType:
            return self._code(value)
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return self._module(value)
        if issubclass(kind, paddle.Tensor) or paddle_core.is_static(value):
            return _sparse(value) if paddle_core.is_sparse(value) else self._tensor(value)
        if issubclass(kind, paddle.nn.Layer):
            if id(value) in self._filled_later:
                return object.__new__, (kind,)
            state = self._layer_state(value)
            return object.__new__, (kind,), state, None, None, stand_ins.set_layer_state
        if paddle_static.is_static_function(value):
            return stand_ins.as_it_is, (paddle_static.dynamic_function(value),)
        return NotImplemented if kind in self.dispatch_table else self._object(value)

    def _layer_state(self, layer: paddle.nn.Layer) -> dict[str, Any]:
        restores_itself = type(layer).__setstate__ is not paddle.nn.Layer.__setstate__
        state = paddle_core.state_for_export(
            layer, layer.__getstate__() if restores_itself else vars(layer)
        )
        if paddle_graphs.is_loaded_graph(layer):
            state |= paddle_graphs.picklable_programs(layer)
        # A network's `eval` reaches the layers that it does in the original. A function has none.
        return state if self._is_layer else state | {"training": False}

    def _code(self, code: CodeType) -> Reduction:
        # cloudpickle would drop the file's name, by which Paddle finds the source.
        self._references.source_files.add(code.co_filename)
        self._references.names.update(code.co_names)
        return marshal.loads, (marshal.dumps(code),)

    def _class(self, kind: type) -> Any:
        self._note_home(users_code.home_of(kind))
        reduction = super().reducer_override(kind)
        if reduction is NotImplemented or len(reduction) < 6:
            return reduction
        # It has done its work, and would be called again without the subclass's arguments.
        reduction[2][0].pop("__init_subclass__", None)
        return self._class_parts(kind, reduction)

    def _class_parts(self, kind: type, reduction: Reduction) -> Reduction:
        members = kind.__members__.items() if issubclass(kind, enum.Enum) else ()
        return _with_more(reduction, {name: _own_attributes(each) for name, each in members})

    def _function(self, function: FunctionType) -> Any:
        self._note_home(function.__module__)
        reduction = super().reducer_override(function)
        if reduction is NotImplemented:
            return reduction
        references = self._references
        references.operator_libraries.update(users_code.operator_libraries(function))
        for name in sys.modules.keys() & users_code.imports_in(function):
            if self._note_home(name):
                references.users_modules.add(name)
        make, (*arguments, _), *rest = reduction
        return self._function_parts(function, (make, (*arguments, self._closure(function)), *rest))

    def _closure(self, function: FunctionType) -> tuple[CellType, ...] | None:
        """cloudpickle would give each function its own copy of a `nonlocal` variable."""
        cells = function.__closure__ or ()
        return tuple(self._cells.setdefault(id(c), (c, CellType()))[1] for c in cells) or None

    def _function_parts(self, function: FunctionType, reduction: Reduction) -> Reduction:
        home = function.__globals__
        more = users_code.globals_by_text(function) | users_code.globals_of_decorators(function)
        # Paddle converts the control flow only of a function that is among its own globals.
        if home.get(function.__name__) is function and home is not vars(stand_ins):
            more[function.__name__] = function
        return _with_more(reduction, more)

    def _module(self, module: ModuleType) -> Any:
        if not self._note_home(module.__name__):
            self._references.modules.add(module)
            # cloudpickle knows no module of a class of its own, such as `paddle.device`.
            return importlib.import_module, (module.__name__,)
        state = self._module_state(module)
        return ModuleType, (module.__name__,), state, None, None, stand_ins.set_attributes

    def _module_state(self, module: ModuleType) -> dict[str, Any]:
        return {name: value for name, value in vars(module).items() if name not in _NOT_OF_A_COPY}

    def _tensor(self, tensor: Any) -> Reduction:
        source: Any = self._keys.get(id(tensor))
        if source is None:
            has_value = paddle_core.has_value(tensor)
            source = paddle_core.to_numpy(tensor) if has_value else np.zeros(0, "uint8")
        is_parameter = id(tensor) in self._static_parameters or paddle_core.is_parameter(tensor)
        frozen = tensor.stop_gradient or not is_parameter
        stored = _Stored((id(tensor), source, paddle_core.name_of(tensor), is_parameter, frozen))
        widen = self._widen and paddle_core.is_half(tensor)
        return stand_ins.finished_tensor, (stored, self._tensor_attributes(tensor), widen)

    def _tensor_attributes(self, tensor: Any) -> dict[str, Any]:
        return paddle_core.plain_attributes(tensor)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, dict) and leaves_it_to_pickle(kind):
            state = None if vars(value) is value else vars(value), dict(dict.items(value))
            return dict.__new__, (kind,), state, None, None, stand_ins.set_items
        if hasattr(kind, "__getattr__") and leaves_it_to_pickle(kind):
            # It may answer pickle's own questions with any error.
            items = iter(value) if isinstance(value, list) else None
            make = copyreg.__newobj__  # type: ignore[attr-defined]
            return make, (kind,), vars(value), items, None, stand_ins.set_attributes
        reduction = value.__reduce_ex__(self.proto)
        if isinstance(reduction, str):  # the name under which its module has it
            is_users = self._note_home(getattr(value, "__module__", None))
            if is_users and hasattr(value, "__wrapped__"):  # as `functools.cache` makes
                return stand_ins.as_it_is, (value.__wrapped__,)
            pickle.dumps(value)  # raises if it is not found there
            return reduction
        return stand_ins.made, (*reduction[:2], kind.__name__), *reduction[2:]
