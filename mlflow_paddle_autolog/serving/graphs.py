"""Describes saved networks, and opens their graphs across Paddle's formats and modes."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .errors import EngineError, mlflow_error

PREFIX = "model"
GRAPH_SUFFIXES = (".json", ".pdmodel")
GRAPH_FILES = (*GRAPH_SUFFIXES, ".pdiparams", ".pdiparams.info")
# An input or an output: `name`, `shape` (-1 where free) and `dtype`, the last two None if unknown.
# An input that lies inside a list or a dictionary also has its `path`.
Spec = dict[str, Any]
_PADDLE_REASON = re.compile(r"(?:\([A-Z]\w+\)|\w+Error:) ([^\n]+)")


@dataclass(frozen=True)
class Graph:
    """One network of a model: its files, what it takes and what it gives."""

    kind: str = "graph"  # or "onnx", "pickle", "pretrained" or "weights"
    inputs: list[Spec] = field(default_factory=list)
    outputs: list[Spec] = field(default_factory=list)  # empty if they are not known
    by_keyword: bool = False
    columns: list[str] | None = None
    unplaced_columns: list[str] | None = None  # of training's table, if `columns` were not found
    images: dict[str, Any] | None = None  # `reading` and `steps`, or else `refusal`
    largest_value: float | None = None  # of a normalised input, to tell raw pixels from it
    classes: list[Any] | None = None
    activation: str | None = None  # "softmax" or "sigmoid", if the network ends in one
    by_row: bool = False  # each row's result is the same in any batch
    needs: str | None = None  # in words, for a network that does not run on a CPU
    probe: dict[str, Any] | None = None  # what a pickle must answer to made-up rows
    onnx: str | None = None  # its file; one of large weights adds ".data" to the name
    pretrained: dict[str, Any] | None = None  # how its suite opens a language model
    pickled_model: str = PREFIX  # stock's name for the prefix of Paddle's files

    @property
    def input_names(self) -> list[str]:
        return [spec["name"] for spec in self.inputs]

    @property
    def takes_pictures(self) -> bool:
        return "steps" in (self.images or {})

    @property
    def picture_input(self) -> Spec:
        """A detector has further inputs, which are worked out from the picture."""
        return next((spec for spec in self.inputs if spec["name"] == "image"), self.inputs[0])

    @property
    def scored(self) -> int:
        """Which of the outputs has the scores of its classes."""
        return next((at for at, spec in enumerate(self.outputs) if spec["name"] == "logits"), 0)

    @property
    def scores(self) -> Spec:
        return self.outputs[self.scored] if self.outputs else {"shape": None, "dtype": None}


def short_reason(error: BaseException) -> str:
    """The sentence that matters in Paddle's pages of C++ and Python traces."""
    text = str(error).strip()
    if isinstance(error, EngineError):
        return text
    reasons = _PADDLE_REASON.findall(text) or text.splitlines()[-1:] or [type(error).__name__]
    return re.sub(r"\s*\(at [^)]*\)", "", reasons[-1]).strip()[:300]


def dynamic_mode(place: Any = None) -> AbstractContextManager[Any]:
    import paddle

    base = getattr(paddle, "base", None) or paddle.fluid
    here = place is None or str(place) == str(base.framework._current_expected_place())
    return nullcontext() if paddle.in_dynamic_mode() and here else base.dygraph.guard(place)


def graph_file(prefix: Path) -> Path | None:
    candidates = (prefix.with_name(prefix.name + suffix) for suffix in GRAPH_SUFFIXES)
    return next((path for path in candidates if path.is_file()), None)


def has_operator(graph: bytes, name: str) -> bool:
    """`graph` is the content of its file: JSON, or a protocol buffer with the name as field 3."""
    return any(text.encode() in graph for text in (f'"1.{name}"', f"\x1a{chr(len(name))}{name}"))


def format_mode(suffix: str) -> AbstractContextManager[Any]:
    """Paddle 3 opens a graph only in the mode that wrote it."""
    import paddle

    uses_json = getattr(paddle.framework, "use_pir_api", bool)()
    if suffix == ".pdmodel" and uses_json:
        return paddle.pir_utils.DygraphOldIrGuard()
    if suffix == ".json" and not uses_json:
        return paddle.pir_utils.DygraphPirGuard()
    return nullcontext()


def open_graph(prefix: Path, saved_with: str = "unknown", **options: Any) -> Any:
    import paddle

    graph = graph_file(prefix)
    if graph is None:
        if prefix.with_name(prefix.name + ".pdparams").exists():
            raise mlflow_error(
                "This model holds weights but no graph, so it cannot predict by itself. Build the "
                "network and call mlflow.paddle.load_model(uri, model=paddle.Model(network))."
            )
        raise mlflow_error(
            f"The model's graph, {prefix.name}.json or {prefix.name}.pdmodel, is missing from "
            f"{prefix.parent}."
        )
    if graph.suffix == ".json" and paddle.__version__.startswith("2."):
        raise mlflow_error(
            f"{graph.name} is a Paddle 3 graph (saved with {saved_with}), which Paddle "
            f"{paddle.__version__} cannot read. Install what the model's requirements.txt names."
        )
    weights = prefix.with_name(prefix.name + ".pdiparams")
    if not weights.exists() and re.search(rb'"#":"p"|\.[wb]_\d', graph.read_bytes()):
        raise mlflow_error(f"The model's file {weights.name} is missing from {prefix.parent}.")
    try:
        with dynamic_mode(), format_mode(graph.suffix):
            layer = paddle.jit.load(str(prefix), **options)
    except Exception as error:
        raise mlflow_error(
            f"Paddle {paddle.__version__} cannot open {graph.name} with {weights.name} (saved with "
            f"Paddle {saved_with}): {short_reason(error)} If the files are whole, install the "
            "version that saved them."
        ) from None
    layer.eval()
    return layer


def dtype_name(dtype: Any) -> str:
    """NumPy's name for any of the ways in which Paddle spells a type."""
    if isinstance(dtype, (np.dtype, type)):
        return np.dtype(dtype).name
    name = str(dtype).rpartition(".")[2].lower()
    return "bfloat16" if name == "bf16" else name.replace("fp", "float")


def spec_of(name: str, shape: Any, dtype: Any) -> Spec:
    sizes = [-1 if size is None else int(size) for size in shape]
    return {"name": name, "shape": sizes, "dtype": dtype_name(dtype)}


def graph_inputs(layer: Any) -> list[Spec]:
    return [spec_of(each.name, each.shape, each.dtype) for each in layer._input_spec()]
