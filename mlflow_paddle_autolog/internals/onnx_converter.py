"""Calls paddle2onnx, which reports by printing and ends the process on what it cannot convert."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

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
    """Above 2 GB, the weights go into a second file, whose name begins with that of `target`."""
    import paddle2onnx

    with _printing_into(log):
        paddle2onnx.export(
            str(graph),
            str(weights),
            str(target),
            opset_version=_OPSET,
            external_file=f"{target}.data",
            optimize_tool=None,  # the default one installs packages
        )


def write_as_json(old: Path, new: Path) -> None:
    """Translate a graph of Paddle 2's format, and its weights. Both paths are prefixes."""
    import paddle2onnx

    with paddle.static.scope_guard(paddle.static.Scope()):
        with paddle.pir_utils.OldIrGuard():
            executor = paddle.static.Executor(paddle.CPUPlace())
            program = paddle.static.load_inference_model(str(old), executor)[0]
        paddle2onnx.load_parameter(translated := paddle.pir.translate_to_pir(program.desc))
        paddle2onnx.save_program(translated, str(new))


def unknown_among(operators: Collection[str]) -> list[str]:
    """Those that it has no rule for. It ends the process before it has printed their names."""
    from paddle2onnx import paddle2onnx_cpp2py_export as converter

    listed = converter.get_all_supported_operators_pir()  # many by their names in Paddle 2
    known = {*listed, *map(paddle.base.core._get_phi_kernel_name, listed)}
    # An operator that works in place has an underscore after its name.
    return sorted({name.rstrip("_") for name in operators if not {name, name.rstrip("_")} & known})
