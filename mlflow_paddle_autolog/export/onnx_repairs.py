"""Mends the places where paddle2onnx's graph computes something else than Paddle does."""

from collections import Counter
from typing import Any

_LOG_SOFTMAX_RANGE = 64.0
_SEQUENCE_LENGTHS = 4  # their place among the inputs of ONNX's LSTM and GRU


def _makers(model: Any) -> dict[str, Any]:
    return {name: node for node in model.graph.node for name in node.output}


def bound_log_softmax(model: Any) -> None:
    """Make it cut scores that lie far below the largest, as Paddle does on a CPU."""
    from onnx.helper import get_node_attr_value, make_node

    has_axes_as_input = model.opset_import[0].version >= 18
    nodes = model.graph.node
    for place in reversed([i for i, node in enumerate(nodes) if node.op_type == "LogSoftmax"]):
        scores = nodes[place].input[0]
        axes = [get_node_attr_value(nodes[place], "axis")]
        along, top, gap, typed, least, cut = (f"bound.{place}.{step}" for step in range(6))
        steps = [
            make_node("Constant", [], [along], value_ints=axes),
            make_node("ReduceMax", [scores, along], [top])
            if has_axes_as_input
            else make_node("ReduceMax", [scores], [top], axes=axes),
            make_node("Constant", [], [gap], value_float=_LOG_SOFTMAX_RANGE),
            make_node("CastLike", [gap, scores], [typed]),
            make_node("Sub", [top, typed], [least]),
            make_node("Max", [scores, least], [cut]),
        ]
        nodes[place].input[0] = cut
        for step in reversed(steps):
            nodes.insert(place, step)


def pass_sequence_lengths(model: Any, names: list[str | None]) -> None:
    """Give each recurrent layer the lengths that are dropped. They are the outputs `names`."""
    if not any(names):
        return
    makers = _makers(model)
    layers = [node for node in model.graph.node if node.op_type in ("LSTM", "GRU")]
    for layer, name in zip(layers, names, strict=False):
        # An output may be a copy that is made after the layer.
        while name in makers and makers[name].op_type == "Identity":
            name = makers[name].input[0]
        layer.input[_SEQUENCE_LENGTHS] = name or ""
    for output in [each for each in model.graph.output if each.name in names]:
        model.graph.output.remove(output)


def divide_integers_as_doubles(model: Any) -> None:
    """For `//` they are cast to float32, which is exact only up to 2**24."""
    from onnx import TensorProto

    makers = _makers(model)
    readers = Counter(name for node in model.graph.node for name in node.input)

    def making(names: Any, operator: str) -> list[Any]:
        own = (makers[name] for name in names if name in makers and readers[name] == 1)
        return [node for node in own if node.op_type == operator]

    for back in (node for node in model.graph.node if node.op_type == "Cast"):
        for floor in making(back.input, "Floor"):
            casts = [c for div in making(floor.input, "Div") for c in making(div.input, "Cast")]
            for cast in casts if len(casts) == 2 else ():
                cast.attribute[0].i = TensorProto.DOUBLE


def refuse_unknown_classes(model: Any) -> None:
    """Paddle's `one_hot` fails on an id that it lacks. ONNX's gives zeros, or counts backwards."""
    from onnx import TensorProto
    from onnx.helper import make_node

    nodes = model.graph.node
    for place in reversed([i for i, node in enumerate(nodes) if node.op_type == "OneHot"]):
        given, depth, _ = nodes[place].input
        zero, one, ids, wide, count, every, below, large, known = (
            f"known.{place}.{step}" for step in range(9)
        )
        steps = [
            make_node("Constant", [], [zero], value_int=0),
            make_node("Constant", [], [one], value_int=1),
            make_node("Cast", [given], [ids], to=TensorProto.INT64),
            make_node("Cast", [depth], [wide], to=TensorProto.INT64),
            make_node("ReduceMax", [wide], [count], keepdims=0),
            make_node("Range", [zero, count, one], [every]),
            make_node("Less", [ids, zero], [below]),
            make_node("Where", [below, count, ids], [large]),
            make_node("Gather", [every, large], [known]),
        ]
        nodes[place].input[0] = known
        for step in reversed(steps):
            nodes.insert(place, step)
