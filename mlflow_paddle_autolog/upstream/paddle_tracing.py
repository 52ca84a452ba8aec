"""Keeps tracing and running a graph from leaving things behind, and from needless work."""

import dis
import importlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import paddle

from ..patching import Patch

_AS_THE_EXPORTER_CALLS = {"dirname", "main_program", "predicate", "filename"}
_TURNS_OF_A_LOOP = 16


def _patch_if_present(
    module: str, name: str, wrapper: Callable[..., Any]
) -> AbstractContextManager[object]:
    try:
        return Patch(importlib.import_module(module), name, wrapper)
    except (ImportError, AttributeError):
        return nullcontext()


def _tables() -> list[Any]:
    found = []
    with suppress(ImportError, AttributeError):
        from paddle.jit.dy2static.program_translator import ProgramTranslator

        translator = ProgramTranslator.get_instance()
        found += [translator._params_recorder, translator._inplace_map]
    for package in ("dy2static", "pir_dy2static"):
        with suppress(ImportError, AttributeError):
            module = importlib.import_module(f"paddle.jit.{package}.parameter_recorder")
            found += [module._global_parameter_recorder, module._global_inplace_map]
    return found


@contextmanager
def empty_tables() -> Iterator[None]:
    """A trace in this block meets no other's leftovers, and leaves none.

    Paddle notes a graph's weights in tables that are keyed by the graph's address, and a trace that
    fails leaves its entries there. A later graph at that address would crash on them.
    """
    saved = [(table, dict(vars(table))) for table in _tables()]
    try:
        for table, fields in saved:
            vars(table).update({name: {} for name, held in fields.items() if type(held) is dict})
        yield
    finally:
        for table, fields in saved:
            vars(table).update(fields)


@contextmanager
def without_layer_labels() -> Iterator[None]:
    """For automatic parallelism, Paddle goes through the whole graph at each call of a layer."""
    with _patch_if_present("paddle.nn.layer.layers", "name_struct", lambda *_: nullcontext()):
        yield


@contextmanager
def weights_streamed() -> Iterator[None]:
    """Paddle 2.6 builds the weights file in memory, twice over. Write it a tensor at a time."""
    if not paddle.__version__.startswith("2.6."):
        yield
        return

    def save_one_by_one(save_vars: Callable[..., Any], *args: Any, **given: Any) -> Any:
        if given.keys() != _AS_THE_EXPORTER_CALLS:
            return save_vars(*args, **given)
        variables = list(filter(given["predicate"], given["main_program"].list_vars()))
        if any(v.type.name != "LOD_TENSOR" or Path(v.name).name != v.name for v in variables):
            return save_vars(*args, **given)
        target = Path(given["dirname"], given["filename"])
        with tempfile.TemporaryDirectory(dir=target.parent) as parts, open(target, "wb") as whole:
            save_vars(*args, parts, given["main_program"], variables)
            for name in sorted({variable.name for variable in variables}):
                with open(part := Path(parts, name), "rb") as tensor:
                    shutil.copyfileobj(tensor, whole)
                part.unlink()
        return None

    with Patch(paddle.static.io, "save_vars", save_one_by_one):
        yield


def _is_inherited_and_calls_super(method: Any) -> bool:
    function = getattr(method, "__func__", None)
    if not isinstance(function, FunctionType) or "__class__" not in function.__code__.co_freevars:
        return False
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells["__class__"].cell_contents is not type(method.__self__)


@contextmanager
def super_left_alone() -> Iterator[None]:
    """Paddle rewrites `super()` by the object's class, so an inherited method would call itself."""

    def convert(original: Any, method: Any) -> Any:
        return method.__func__ if _is_inherited_and_calls_super(method) else original(method)

    with _patch_if_present("paddle.jit.dy2static.convert_call_func", "convert_to_static", convert):
        yield


def _item(original: Callable[..., Any], value: Any, index: Any) -> Any:
    if type(index) is int and index == _TURNS_OF_A_LOOP and value.shape[0] < 0:
        caller = sys._getframe(2)  # past the patch
        if not dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith("BINARY"):
            raise TypeError("it loops over a size that is not known until it runs")
    return original(value, index)


@contextmanager
def without_endless_loops() -> Iterator[None]:
    """Python loops over a graph's value by index until one fails, and for a free size none does."""
    kinds = paddle.static.Variable, getattr(getattr(paddle, "pir", None), "Value", None)
    with ExitStack() as patches:
        for kind in (kind for kind in kinds if hasattr(kind, "__getitem__")):
            patches.enter_context(Patch(kind, "__getitem__", _item))
        yield


def converting_into(folder: Path) -> AbstractContextManager[object]:
    """Paddle writes converted source into `folder`, and not into the home folder."""

    def get_folder(original: object) -> str:
        folder.mkdir(exist_ok=True)
        return str(folder)

    return _patch_if_present("paddle.jit.dy2static.utils", "get_temp_dir", get_folder)


@contextmanager
def leaving_nothing(folder: Path) -> Iterator[None]:
    """Nor does it keep threads. Not for a forked child, which would crash on its parent's."""
    with converting_into(folder), ExitStack() as undoing:
        with suppress(AttributeError):  # each graph that has run has five in that cache
            undoing.callback(paddle.base.core.clear_executor_cache)
        yield


def remove_call_stacks(graph: Path) -> None:
    """In Paddle 2's format, an operation holds the lines of source that made it, with paths."""
    core = (getattr(paddle, "base", None) or paddle.fluid).core
    program = core.ProgramDesc(graph.read_bytes())
    for block in map(program.block, range(program.num_blocks())):
        for operation in map(block.op, range(block.op_size())):
            if operation.has_attr("op_callstack"):
                operation.remove_attr("op_callstack")
    graph.write_bytes(program.serialize_to_string())
