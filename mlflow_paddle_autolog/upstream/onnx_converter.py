"""Calls paddle2onnx, which reports by printing and ends the process on what it cannot convert."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import paddle

_OPSET = 17  # the first with layer norm as one operator; the converter goes higher if it must


@contextmanager
def _printing_into(log: Path) -> Iterator[None]:
    with open(log, "wb") as file, ExitStack() as undoing:
        for standard in (1, 2):
            undoing.callback(os.close, kept := os.dup(standard))
            undoing.callback(os.dup2, kept, standard)
            os.dup2(file.fileno(), standard)
        undoing.callback(sys.stdout.flush)
        yield


def convert(graph: Path, weights: Path, target: Path, log: Path) -> None:
    import paddle2onnx

    with _printing_into(log):
        paddle2onnx.export(
            str(graph),
            str(weights),
            str(target),
            opset_version=_OPSET,
            optimize_tool=None,  # the default one installs packages
        )


def _as_data(feed: Any) -> Any:
    """Replace the input of a translated graph by one that `paddle.jit.load` can open."""
    old = feed.result(0)
    new = paddle.static.data(feed.attrs()["name"], old.shape, old.dtype)
    new.get_defining_op().move_before(feed)
    old.replace_all_uses_with(new)
    feed.get_parent_block().remove_op(feed)
    return new


def write_as_json(old: Path, new: Path) -> None:
    """Translate a graph of Paddle 2's format, and its weights. Both paths are prefixes."""
    import paddle2onnx

    with paddle.static.scope_guard(paddle.static.Scope()):
        with paddle.pir_utils.OldIrGuard():
            executor = paddle.static.Executor(paddle.CPUPlace())
            program = paddle.static.load_inference_model(str(old), executor)[0]
        paddle2onnx.load_parameter(translated := paddle.pir.translate_to_pir(program.desc))
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(translated):
            operations = list(translated.global_block().ops)
            inputs = [_as_data(op) for op in operations if op.name() == "pd_op.feed"]
            fetches = (op for op in operations if op.name() == "pd_op.fetch")
            outputs = [
                op.operand_source(0) for op in sorted(fetches, key=lambda op: op.attrs()["col"])
            ]
            executor = paddle.static.Executor(paddle.CPUPlace())
            paddle.static.save_inference_model(
                str(new), inputs, outputs, executor, program=translated
            )


def unknown_among(operators: Collection[str]) -> list[str]:
    """Those that it has no rule for. It ends the process before it has printed their names."""
    from paddle2onnx import paddle2onnx_cpp2py_export as converter

    listed = converter.get_all_supported_operators_pir()  # many by their names in Paddle 2
    known = {*listed, *map(paddle.base.core._get_phi_kernel_name, listed)}
    # An operator that works in place has an underscore after its name.
    return sorted({name.rstrip("_") for name in operators if not {name, name.rstrip("_")} & known})
