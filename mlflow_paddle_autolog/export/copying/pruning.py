"""The pickle that a model stores. It holds no text and no data that predicting cannot read.

A value is needed, spare or left out. A spare one is what the network's other methods name. It keeps
its code and its numbers, so that those methods still work wherever that is harmless.
"""

import copy
import dataclasses
import enum
import functools
import inspect
import numbers
import operator
import os
import sys
import types
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import IO, Any

import numpy as np
import paddle

from ...credentials import MASK
from ...upstream import paddle_core, paddle_graphs, paddle_static, stand_ins
from . import unpicklable, users_code
from .needs import Needs, is_generated, is_installed, package_of
from .pickling import CallOnLoad, NetworkPickler, References, leaves_it_to_pickle
from .reads import Use, reads_of, without_docstrings
from .secret_entries import SecretEntries
from .unpicklable import Reduction

_OURS = {module.__name__ for module in (stand_ins, paddle_graphs)}
_OURS |= {name.replace(".upstream.", ".internals.") for name in _OURS}  # as stored pickles have it
_WITHOUT_DATA = (
    *(type(None), bool, np.dtype, paddle.dtype, types.MemberDescriptorType, types.EllipsisType),
    type(vars(inspect.ArgInfo)["args"]),  # a field of a named tuple
)
_WORDS_OF_PADDLE = {
    *("", "cpu", "gpu", "bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16"),
    *("float32", "float64", "mean", "sum", "none", "NCHW", "NHWC", "nearest", "bilinear"),
}
_MOST_IN_A_SHAPE = 8
_MOST_SETTINGS = 256
_DESCRIPTIONS = {"__doc__", "__annotations__", "__annotations_cache__", "__signature__"}


@dataclass(eq=False)
class _Spare:
    value: Any


@dataclass
class _Findings:
    """What the passes over a network have found. Objects are held, so that no id is used again."""

    wanted: Collection[str]
    needs: Needs = dataclasses.field(default_factory=Needs)
    needed: dict[int, Any] = dataclasses.field(default_factory=dict)
    uses: dict[int, tuple[Any, Use]] = dataclasses.field(default_factory=dict)
    shared: dict[int, Any] = dataclasses.field(default_factory=dict)  # these must not be rebuilt

    def __post_init__(self) -> None:
        self.secrets = SecretEntries(self.needs, self.wanted)


def _is_ours(value: Any) -> bool:
    is_code = isinstance(value, (type, FunctionType))
    return users_code.home_of(value if is_code else type(value)) in _OURS


def _has_entries(kind: type) -> bool:
    """Whether its objects hand out the entries of a dictionary, as a configuration does."""
    is_layer = issubclass(kind, paddle.nn.Layer)
    return not is_layer and (hasattr(kind, "__getattr__") or hasattr(kind, "__getitem__"))


class _PruningPickler(NetworkPickler):
    """One pass. It adds to `found` what the code that it writes may read."""

    def __init__(self, file: IO[bytes], found: _Findings, *arguments: Any, widen: bool) -> None:
        super().__init__(file, *arguments, widen=widen)
        self._found, self._needs = found, found.needs
        self._spares: dict[int, _Spare] = {}
        self._rebuilt: dict[int, tuple[Any, Any]] = {}  # a container, and its pruned copy
        self._written: dict[int, tuple[Any, Any]] = {}  # one, and a copy if it holds a secret
        self._judged: dict[int, tuple[Any, Use]] = {}
        self._used: list[str] = []
        self._is_needed = True  # the value that is being reduced
        self._judged_spare: set[int] = set()

    def is_outdated(self) -> bool:
        """Whether it has learned more about a value after it wrote that."""
        is_needed = not self._found.needed.keys().isdisjoint(self._judged_spare)
        return is_needed or any(self._use_of(v) != use for v, use in self._judged.values())

    def written_twice(self) -> dict[int, Any]:
        """The containers that it has pruned, and has also met where it cannot, as in a partial."""
        return {key: both[0] for key, both in self._rebuilt.items() if key in self._written}

    def persistent_id(self, value: Any) -> Any:
        """No other method is asked about a plain container."""
        if type(value) not in (dict, list, tuple):
            return super().persistent_id(value)
        if id(value) not in self._written:
            safe = self._without_secrets(value, value) if type(value) is dict else value
            self._written[id(value)] = value, None if safe is value else safe
        return self._written[id(value)][1]

    def _without_secrets(self, holder: Any, entries: dict[Any, Any]) -> dict[Any, Any]:
        labels = self._found.secrets.labels(holder, entries)
        if labels and self._found.secrets.are_masked:
            return entries | dict.fromkeys(labels, MASK)
        gone = {key: self._left_out(label, entries[key]) for key, label in labels.items()}
        return entries | gone if gone else entries

    def write(self, source: Any, network: Any = None) -> None:
        for layer in network.sublayers(include_self=True):
            self._needs.add_class(type(layer), Use.WHOLE)
        self._needs.names.update(paddle_static.static_functions(network))  # each would be a graph
        super().write(source, network)

    def _finished(self, source: CallOnLoad) -> CallOnLoad:
        return (
            CallOnLoad((stand_ins.watched, (source, self._used))) if self._needs.catches else source
        )

    def _left_out(self, label: str, value: Any) -> CallOnLoad:
        known = ("builtins", "numpy", "paddle")
        kinds = type(value).__mro__
        kind = next(k for k in kinds if id(k) in self._found.needed or package_of(k) in known)
        is_named = getattr(inspect.getmodule(kind), kind.__name__, None) is kind
        is_usable = is_named or id(kind) in self._found.needed
        return CallOnLoad((stand_ins.left_out, (label, kind if is_usable else object, self._used)))

    def _is_harmless(self, value: Any) -> bool:
        kind = type(value)
        if kind is str:
            return value in _WORDS_OF_PADDLE or value in self._needs.texts
        if kind in (list, tuple, set, frozenset):
            is_flat = len(value) <= _MOST_IN_A_SHAPE and not any(type(v) is list for v in value)
            return is_flat and all(type(v) is not float and self._is_harmless(v) for v in value)
        if kind is inspect.Signature:
            defaults = (each.default for each in value.parameters.values())
            return all(v is inspect.Parameter.empty or self._is_harmless(v) for v in defaults)
        is_written = id(value) in self._keys or id(value) in self._filled_later
        is_plain = issubclass(kind, (*_WITHOUT_DATA, numbers.Number))
        return is_written or is_plain or (kind is dict and not value)

    def _spare(self, value: Any) -> _Spare:
        return self._spares.setdefault(id(value), _Spare(value))

    def _unneeded(self, label: str, value: Any, use: Use = Use.WHOLE) -> Any:
        """For a value that only the other methods name."""
        kind, again = type(value), functools.partial(self._unneeded, label)
        if self._is_harmless(value) or _is_ours(value):
            return value
        if kind in (staticmethod, classmethod):
            return CallOnLoad((kind, (again(value.__func__),)))
        if kind is property:
            return CallOnLoad((kind, tuple(map(again, (value.fget, value.fset, value.fdel)))))
        if kind is MethodType:
            return CallOnLoad((kind, (again(value.__func__), again(value.__self__))))
        if paddle_static.is_static_function(value):
            return again(paddle_static.dynamic_function(value))
        if kind is FunctionType:
            is_public = users_code.is_installed(value.__globals__.get("__name__", ""))
            reads = reads_of(value.__code__)
            texts = reads.texts - set(value.__code__.co_varnames)
            is_kept = is_public or all(map(self._is_harmless, texts))
        elif kind is dict:
            is_kept = use <= Use.PART and not self._needs.mentioned.keys().isdisjoint(value)
        elif kind is types.BuiltinFunctionType:
            is_kept = isinstance(value.__self__, ModuleType | None)
        elif replacement := unpicklable.replacement(value):
            is_kept = replacement[0] is stand_ins.Absent or replacement[1:] == ((),)
        else:
            is_plain = leaves_it_to_pickle(kind) and kind.__new__ in (object.__new__, dict.__new__)
            is_code = issubclass(kind, (type, ModuleType)) and not issubclass(kind, enum.EnumMeta)
            is_kept = is_code or is_plain or kind is types.SimpleNamespace
        if is_kept or id(value) in self._found.needed:
            return self._spare(value)
        self._judged_spare.add(id(value))
        return self._left_out(label, value)

    def _use_of(self, value: Any) -> Use:
        """A value that was reached by no name, as in a list, may be used in any way."""
        return self._found.uses.get(id(value), (None, Use.WHOLE))[1]

    def _needed(self, label: str, value: Any, use: Use) -> Any:
        if label.endswith(("__", "._fields")) and type(value) in (list, tuple):
            return value  # it lists every field
        self._needs.add_text(value)
        self._found.secrets.note_name(label, value)
        if issubclass(type(value), type):
            self._needs.add_class(value, is_called=use > Use.PART)
        uses = self._found.uses
        uses[id(value)] = value, max(use, uses.get(id(value), (None, use))[1])
        if type(value) in (list, tuple) and len(value) <= _MOST_SETTINGS:
            items = [
                each if type(each) in (list, tuple) else self._needed(label, each, Use.PASSED)
                for each in value
            ]
            if id(value) in self._found.shared or all(map(operator.is_, items, value)):
                return value
            return self._rebuilt.setdefault(id(value), (value, type(value)(items)))[1]
        if type(value) is not dict and value is not os.environ:
            return value
        is_table = any(wanted.startswith(f"{label}[") for wanted in self._found.wanted)
        if (is_table and value is not os.environ) or not self._is_record(value, value):
            return value
        return self._record(label, value)

    def _record(self, label: str, entries: Mapping[str, Any]) -> dict[str, Any]:
        if id(entries) not in self._rebuilt:
            record: dict[str, Any] = {}
            self._rebuilt[id(entries)] = entries, record
            self._found.secrets.note_name(label, record)
            record.update(self._entries(label, entries))
        return self._rebuilt[id(entries)][1]

    def _is_record(self, holder: Any, entries: Mapping[Any, Any]) -> bool:
        """Whether code takes only entries that it names. Else it is a table, and needed whole."""
        use = self._use_of(holder)
        self._judged.setdefault(id(holder), (holder, use))
        if use is Use.WHOLE or not self._needs.table_keys.isdisjoint(entries):
            return False
        if id(entries) in self._found.shared or not all(type(key) is str for key in entries):
            return False
        if holder is not os.environ and self._needs.calls_methods_of(type(holder)):
            return False
        names = self._needs.uses.keys()
        return use <= Use.PART or (len(entries) <= _MOST_SETTINGS and not names.isdisjoint(entries))

    def _entries(self, label: str, entries: Mapping[str, Any]) -> dict[str, Any]:
        return self._pruned(entries, lambda key: f"{label}[{key!r}]", self._needs.has_name)

    def _pruned(
        self,
        values: Mapping[Any, Any],
        label_of: Callable[[str], str],
        is_read: Callable[[str], bool],
        *,
        is_mentioned: bool = False,
    ) -> dict[str, Any]:
        needs, kept = self._needs, {}
        for name, value in list(values.items()):
            label = label_of(name)
            if self._is_needed and (is_read(str(name)) or label in self._found.wanted):
                # With no known use, it is read by a name that is computed, or by `getattr`.
                kept[name] = self._needed(label, value, needs.uses.get(name, Use.PASSED))
            elif is_mentioned or name in needs.mentioned:
                kept[name] = self._unneeded(label, value, needs.mentioned.get(name, Use.WHOLE))
            elif type(value) in (int, float) and not needs.computes_names:
                kept[name] = self._left_out(label, value)
            else:
                kept[name] = value if self._is_harmless(value) else self._left_out(label, value)
        return kept

    def _attributes(self, holder: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        kind, needs = type(holder), self._needs
        own, declared = needs.of_objects(kind), needs.declared_by(kind)
        is_layer = issubclass(kind, paddle.nn.Layer)
        if is_installed(kind) and not (needs.is_of_suite(kind) or is_layer):
            declared |= {name for name in values if str(name).startswith("_")}
        label_of, kept = f"{kind.__name__}.{{}}".format, {}
        for name, value in values.items():
            is_inner = (name in own or name in declared) and not needs.has_name(str(name))
            is_store = is_inner and type(value) is dict and _has_entries(kind)
            is_size = type(value) in (int, float) and is_layer
            if not self._is_needed:
                if name in declared:
                    kept[name] = self._unneeded(label_of(name), value)
            elif name == "__dict__":  # as pydantic gives its state
                kept[name] = self._attributes(holder, value)
            elif is_inner and type(value) is kind and _has_entries(kind):  # a section's parent
                kept[name] = self._needed(label_of(name), value, Use.ATTRIBUTE)
            elif is_store and self._is_record(holder, value):
                kept[name] = self._record(label_of(name), value)
            elif name in declared or str(name).startswith("__") or is_size:
                kept[name] = value
        rest = {name: value for name, value in values.items() if name not in kept}
        kept |= self._pruned(rest, label_of, lambda name: name in own or needs.has_name(name))
        return self._without_secrets(values, {name: kept[name] for name in values})

    def _layer_state(self, layer: Any) -> dict[str, Any]:
        state = super()._layer_state(layer)
        if paddle_graphs.is_loaded_graph(layer):
            return state
        kind, needs = type(layer), self._needs
        own = needs.of_objects(kind) | needs.declared_by(kind)
        in_loop = any(name in needs.uses for name in ("buffers", "named_buffers", "_buffers"))

        def is_kept(name: str, tensor: Any) -> bool:
            is_wanted = in_loop or f"{kind.__name__}.{name}" in self._found.wanted
            is_read = self._is_needed and (is_wanted or name in own or needs.has_name(name))
            return is_read or self._is_harmless(tensor)

        return self._attributes(layer, paddle_core.with_fewer_buffers(state, is_kept))

    def _tensor_attributes(self, tensor: Any) -> dict[str, Any]:
        attributes = super()._tensor_attributes(tensor)
        texts = {name: value for name, value in attributes.items() if type(value) is str}
        return attributes | self._pruned(texts, "Tensor.{}".format, self._needs.has_name)

    def reducer_override(self, value: Any) -> Any:
        self._is_needed = type(value) is not _Spare
        if not self._is_needed:
            value = value.value
            if id(value) in self._rebuilt:
                return stand_ins.as_it_is, (self._rebuilt[id(value)][1],)
            if id(value) in self._found.needed or id(value) in self._written:
                return stand_ins.as_it_is, (value,)
            self._judged_spare.add(id(value))
        elif type(value) is not CallOnLoad:
            self._found.needed[id(value)] = value
        return super().reducer_override(value)

    def _reduce(self, value: Any) -> Any:
        if self._is_needed:
            return super()._reduce(value)
        kind = type(value)
        if kind is dict:
            entries = self._pruned(value, "a dictionary's {!r}".format, bool)
            return dict, (), None, None, iter(entries.items())
        if issubclass(kind, (type, ModuleType, FunctionType, types.BuiltinFunctionType)):
            reduction = super()._reduce(value)
            is_by_name = reduction is NotImplemented or isinstance(reduction, str)
            return (stand_ins.as_it_is, (value,)) if is_by_name else reduction
        state = self._attributes(value, vars(value))
        if issubclass(kind, dict):
            both = state, self._pruned(dict(dict.items(value)), "a dictionary's {!r}".format, bool)
            return dict.__new__, (self._spare(kind),), both, None, None, stand_ins.set_items
        new = kind.__new__ if kind is types.SimpleNamespace else object.__new__
        make = new, (self._spare(kind),), kind.__name__
        return stand_ins.made, make, state, None, None, stand_ins.set_attributes

    def _code(self, code: CodeType) -> Reduction:
        return super()._code(without_docstrings(code))

    def _closure(self, function: FunctionType) -> tuple[CellType, ...] | None:
        if self._is_needed:
            return super()._closure(function)
        # Its own, or it would put what was left out in the place of a needed value.
        return tuple(CellType() for _ in function.__closure__ or ()) or None

    def _class_parts(self, kind: type, reduction: Reduction) -> Reduction:
        if _is_ours(kind) or issubclass(kind, enum.Enum):
            return super()._class_parts(kind, reduction)
        make, (metaclass, name, bases, keywords, _, extra), (members, slots), *rest = reduction
        if self._is_needed:
            self._needs.add_class(kind)
        else:
            bases = tuple(map(self._spare, bases))
        self._found.secrets.note_fields(members)
        read, fields = self._needs.of_members(kind), members.pop("__dataclass_fields__", None)
        special = {n: members.pop(n) for n in ("__module__", "__slots__") if n in members}
        members = self._pruned(
            self._without_descriptions(members),
            f"{kind.__name__}.{{}}".format,
            lambda name: name in read or self._needs.has_name(name),
            is_mentioned=True,
        )
        for optional in ("extra_repr", "__repr__", "__del__"):  # these must not raise
            is_for_show = optional != "__repr__" or issubclass(kind, paddle.nn.Layer)
            if is_for_show and type(members.get(optional)) is not FunctionType:
                members.pop(optional, None)
        if fields is not None:
            special["__dataclass_fields__"] = {n: self._field(kind, f) for n, f in fields.items()}
        # Without cloudpickle's id, by which loading would overwrite the user's own class with this.
        arguments = metaclass, name, bases, keywords, None, extra
        return make, arguments, (members | special, slots), *rest

    def _without_descriptions(self, members: Mapping[str, Any]) -> dict[str, Any]:
        unread = _DESCRIPTIONS - self._needs.uses.keys()
        return {name: value for name, value in members.items() if name not in unread}

    def _field(self, kind: type, field: Any) -> Any:
        field, label = copy.copy(field), f"{kind.__name__}.{field.name}"
        field.metadata = dict(field.metadata)
        for name in ("default", "default_factory", "type", "metadata"):
            if (value := getattr(field, name)) is not dataclasses.MISSING:
                setattr(field, name, self._unneeded(label, value))
        return field

    def _function_parts(self, function: FunctionType, reduction: Reduction) -> Reduction:
        if function.__globals__.get("__name__") in _OURS:
            return super()._function_parts(function, reduction)
        make, arguments, (attributes, slots), *rest = reduction
        code, known, needs = function.__code__, function.__globals__, self._needs
        reads, name = reads_of(code), function.__qualname__
        if self._is_needed:
            needs.add_function(function)
        else:
            needs.add_spare(function)

        def part(label: str, value: Any, use: Use = Use.WHOLE) -> Any:
            is_needed = self._is_needed
            return self._needed(label, value, use) if is_needed else self._unneeded(label, value)

        cells = []
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            cells.append(CellType())
            with suppress(ValueError):  # it is empty
                use = reads.uses.get(variable, Use.PART if variable == "__class__" else Use.WHOLE)
                cells[-1].cell_contents = part(f"{variable} in {name}", cell.cell_contents, use)
        default = functools.partial(part, f"a default of {name}", use=Use.PASSED)
        defaults: Any = tuple(map(default, function.__defaults__ or ()))
        if is_generated(function):  # they are those of a dataclass's fields
            parameters = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            by_name = dict(zip(parameters, defaults, strict=False))
            defaults = self._without_secrets(function, by_name).values()
        attributes = {key: part(f"{name}.{key}", value) for key, value in attributes.items()}
        # The functions of a module share their globals, so each must judge them alike.
        self._is_needed, is_needed = True, self._is_needed
        by_text = users_code.looks_up_by_text(function)
        named = slots["__globals__"] | (known if by_text else {})
        held = self._pruned(
            {key: value for key, value in named.items() if not key.startswith("__")},
            str,
            lambda key: needs.has_global(known, key),
        )
        self._is_needed = is_needed
        slots |= {
            "__globals__": {key: v for key, v in named.items() if key == "__name__"} | held,
            "__closure__": tuple(cells) or None,
            "__defaults__": tuple(defaults) or None,
            "__kwdefaults__": {k: default(v) for k, v in (function.__kwdefaults__ or {}).items()},
        }
        blanks: dict[str, Any] = {"__doc__": None, "__annotations__": {}}
        slots |= {key: blank for key, blank in blanks.items() if key not in needs.uses}
        return make, arguments, (attributes, slots), *rest

    def _module_state(self, module: ModuleType) -> dict[str, Any]:
        state = super()._module_state(module)
        if module.__name__ in _OURS:
            return state
        return self._pruned(
            self._without_descriptions(state),
            f"{module.__name__}.{{}}".format,
            lambda name: name in ("__name__", "__getattr__") or self._needs.has_name(name),
        )

    def _object(self, value: Any) -> Any:
        kind, reduction = type(value), super()._object(value)
        if isinstance(reduction, str) or _is_ours(value):
            return reduction
        self._judged.setdefault(id(value), (value, self._use_of(value)))
        is_called = reduction[0] is stand_ins.made and reduction[1][0] is kind
        self._needs.add_class(kind, self._use_of(value), is_called=is_called)
        if issubclass(kind, tuple) and hasattr(kind, "_asdict"):
            if self._is_record(value, fields := value._asdict()):
                fields = self._entries(kind.__name__, fields)
            fields = self._without_secrets(value, fields)
            return tuple.__new__, (kind, tuple(fields.values())), *reduction[2:]
        is_plain = leaves_it_to_pickle(kind) or issubclass(kind, (dict, types.SimpleNamespace))
        is_known = is_plain or issubclass(kind, Mapping)
        is_standard = package_of(kind) in sys.stdlib_module_names
        is_known &= is_standard or id(value) in self._found.uses  # or it is a part of a library's
        if is_installed(kind) and not (is_known or self._needs.is_of_suite(kind)):
            return reduction  # there is no telling what it reads
        whole: Reduction = (*reduction, None, None, None, None)
        make, arguments, state, items, pairs, set_state = whole[:6]
        if set_state is stand_ins.set_items:
            state, pairs = state
        if pairs is not None and self._is_record(value, pairs := dict(pairs)):
            pairs = self._entries(kind.__name__, pairs)
        if pairs:
            pairs = self._without_secrets(value, pairs)
            self._written[id(pairs)] = pairs, None
        if type(state) is dict:
            state = self._attributes(value, state)
        elif type(state) is tuple and not hasattr(kind, "__setstate__"):  # it has slots
            state = tuple(part and self._attributes(value, part) for part in state)
        elif type(state) is list and dataclasses.is_dataclass(kind):  # frozen, with slots
            names = [field.name for field in dataclasses.fields(kind)]
            state = list(self._attributes(value, dict(zip(names, state, strict=True))).values())
        if set_state is stand_ins.set_items:
            return make, arguments, (state, pairs), None, None, set_state
        if self._needs.is_of_suite(kind) and type(state) is dict and leaves_it_to_pickle(kind):
            set_state = stand_ins.set_settings
        return make, arguments, state, items, iter(pairs.items()) if pairs else None, set_state


def write(
    network: Any, weights: Mapping[str, Any], path: Path, *, widen: bool, wanted: Collection[str]
) -> set[str]:
    """Write the pickle, and return the packages that it imports.

    Args:
        wanted: What an earlier one left out and turned out to need, as its errors name that.
    """
    found = _Findings(wanted)
    while True:  # each pass finds code, which names more
        size, references = found.needs.size(), References()
        with open(path, "wb") as file:
            pickler = _PruningPickler(file, found, references, weights, widen=widen)
            pickler.write(network, network)
        found.needs.follow(references.users_modules)
        if found.needs.size() == size and not pickler.is_outdated():
            if not (shared := pickler.written_twice()):
                return references.packages
            found.shared |= shared
