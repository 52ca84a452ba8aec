"""Makes the layers that `paddle.jit.load` returns picklable. Their programs are C++ objects.

The functions that rebuild them go into the pickle whole, so they use nothing of this package.
"""

import tempfile
from pathlib import Path
from typing import Any

import paddle

_PLAIN_FIELDS = ("_suffix_varname_dict", "_persistable_names", "_parameter_names", "support_train")
_VALUE_FIELDS = ("_input_vars", "_output_vars", "_parameter_vars")
_DESC_FIELDS = ("_input_descs", "_output_descs")


def is_loaded_graph(layer: Any) -> bool:
    return type(layer).__name__.endswith("TranslatedLayer")


def graph_suffix(layer: Any) -> str:
    """Of the file that a loaded graph came from."""
    return ".json" if type(layer).__name__.startswith("Pir") else ".pdmodel"


def _core() -> Any:
    return (getattr(paddle, "base", None) or paddle.fluid).core


def _results(program: Any) -> list[Any]:
    return [value for operation in program.global_block().ops for value in operation.results()]


def _rebuild(
    layer_class: Any, method: str, kind: Any, fields: dict[str, Any], stored: bytes
) -> Any:
    holder = object.__new__(kind)
    vars(holder).update(fields)
    if "_input_vars" in fields:
        holder._infer_program = paddle.static.Program()
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "graph.json")).write_bytes(stored)
            _core().deserialize_pir_program(str(path), holder._infer_program)
        values = _results(holder._infer_program)
        vars(holder).update({name: [values[i] for i in fields[name]] for name in _VALUE_FIELDS})
    else:
        holder._infer_program_desc = _core().ProgramDesc(stored)
        holder._inner_scope = _core().Scope()
        holder._grad_var_names, find = {}, holder._infer_program_desc.block(0).find_var
        vars(holder).update({n: [find(v.encode()) for v in fields[n]] for n in _DESC_FIELDS})
    # Paddle gives the class its methods only when it loads a graph.
    setattr(layer_class, method, layer_class._execution_method_creator(method, holder))
    return holder


class _PicklableHolder:
    def __init__(self, layer: Any, method: str, holder: Any) -> None:
        self._layer, self._method, self._holder = layer, method, holder

    def __reduce__(self) -> tuple[Any, ...]:
        held, program = vars(self._holder), self._holder.infer_program
        fields = {name: held[name] for name in _PLAIN_FIELDS if name in held}
        if "_input_vars" in held:
            places = {value.id: place for place, value in enumerate(_results(program))}
            fields |= {name: [places[value.id] for value in held[name]] for name in _VALUE_FIELDS}
            with tempfile.TemporaryDirectory() as folder:
                _core().serialize_pir_program(program, str(path := Path(folder, "graph.json")))
                stored = path.read_bytes()
        else:
            fields |= {name: [desc.name() for desc in held[name]] for name in _DESC_FIELDS}
            stored = program.serialize_to_string()
        return _rebuild, (type(self._layer), self._method, type(self._holder), fields, stored)


def picklable_programs(layer: Any) -> dict[str, Any]:
    """The attributes of a loaded graph that must be replaced in its pickle."""
    holders = layer._program_holder_dict.items()
    return {
        "_program_holder_dict": {k: _PicklableHolder(layer, k, holder) for k, holder in holders},
        "_partial_program_layers": {},
        "_is_test": True,
    }


def graph_outputs(layer: Any) -> list[Any]:
    """The `InputSpec` of each output. Paddle 3's own method fails on those that have no name."""
    holder = layer._get_program_holder()
    return list(holder.output_vars) if hasattr(holder, "output_vars") else layer._output_spec()
