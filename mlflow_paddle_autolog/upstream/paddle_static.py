"""The functions that `paddle.jit.to_static` has taken over."""

from dataclasses import dataclass
from types import MethodType
from typing import Any

import paddle


def is_static_function(value: Any) -> bool:
    return type(value).__name__.endswith("StaticFunction")


def static_functions(layer: paddle.nn.Layer) -> dict[str, Any]:
    """The layer's methods that are static functions."""
    members = {k: v for kind in reversed(type(layer).__mro__) for k, v in vars(kind).items()}
    return {k: v for k, v in (members | vars(layer)).items() if is_static_function(v)}


def dynamic_functions(layer: paddle.nn.Layer) -> dict[str, Any]:
    """The plain functions behind the methods that `to_static` or an export has replaced."""
    originals = {**vars(layer).get("_original_funcs", {})}
    originals.update({k: v._dygraph_function for k, v in static_functions(layer).items()})
    return {name: getattr(function, "__func__", function) for name, function in originals.items()}


def layer_of(function: Any) -> Any:
    """The layer whose method a static function is, or None."""
    held = function._class_instance
    return held if held is None or isinstance(held, paddle.nn.Layer) else held()


def dynamic_function(function: Any) -> Any:
    layer, plain = layer_of(function), function._dygraph_function
    return plain if layer is None else MethodType(plain, layer)


def bound_to(layer: Any, function: Any) -> Any:
    """Of a method that was decorated in its class, the copy that has served this layer."""
    return function._descriptor_cache.get(layer, function)


def declared_input_spec(layer: paddle.nn.Layer) -> Any:
    forward = static_functions(layer).get("forward")
    return forward._input_spec if forward is not None else None


@dataclass
class Declaration:
    """What it takes to make a static function again."""

    input_spec: Any  # as declared, or else as in its last call
    is_property: bool

    @classmethod
    def of(cls, function: Any) -> "Declaration":
        last_call = getattr(function._program_cache, "_recent_cache_key", None)
        spec = (
            function._input_spec
            or getattr(function, "last_call_input_spec", None)
            or (last_call and last_call.input_args_with_spec)
        )
        return cls(list(spec) if spec else None, function._property)

    def applied_to(self, function: Any) -> Any:
        return paddle.jit.to_static(
            function, self.input_spec, full_graph=True, backend=None, property=self.is_property
        )


def _is_same(output: Any, wanted: Any) -> bool:
    if hasattr(output, "is_same"):  # Paddle 3's values have no names
        return type(wanted) is type(output) and output.is_same(wanted)
    return output.name == wanted.name


def _outputs(program: Any) -> list[Any]:
    return [each for each in paddle.utils.flatten(program.outputs) if hasattr(each, "shape")]


def output_positions(function: Any, output_spec: Any) -> list[int] | None:
    """`jit.save`'s `output_spec` as places among the outputs. None if it names all of them."""
    if all(type(wanted) is int for wanted in output_spec):
        return list(output_spec)
    programs = function._program_cache.concrete_programs() if function else []
    for outputs in map(_outputs, programs):
        if len(outputs) == len(output_spec):
            return None
        found = [i for w in output_spec for i, output in enumerate(outputs) if _is_same(output, w)]
        if len(found) == len(output_spec):
            return found
    if len(output_spec) == 1 and not programs:
        return None  # Paddle takes a lone output under any name
    raise ValueError(
        "`output_spec` takes the positions of outputs, or outputs of a `forward` that "
        "`paddle.jit.to_static` has traced."
    )


def output_spec_at(function: Any, positions: list[int], input_spec: Any) -> list[Any]:
    """The reverse of `output_positions`. Paddle 3 takes the positions themselves."""
    if getattr(paddle.framework, "use_pir_api", bool)() or not is_static_function(function):
        return positions
    outputs = _outputs(function.concrete_program_specify_input_spec(input_spec))
    return [outputs[position] for position in positions]
