"""Runs a model's ONNX graph with ONNX Runtime, in as many threads at once as call it."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .engines import Arrays
from .errors import EngineError, refuse

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_ONLY_FATAL_ERRORS = 4  # it raises the others too, and its warnings are about how graphs are built
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:")
# The file, line and signature of the C++ function that raised.
_SOURCE = re.compile(r"\S+\.(?:cc|h):\d+ [^()]*\(.*?\)(?: const)?(?: \[with .*?\])? ")


def _reason(error: BaseException) -> str:
    """An error of ONNX Runtime's, without its codes and the place in its source."""
    return " ".join(_SOURCE.sub("", _NOISE.sub("", str(error))).split())[:300]


def import_runtime() -> Any:
    # Or its official builds would report on the models that they open to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _session(path: Path, threads: int, *providers: Any) -> Any:
    options = (runtime := import_runtime()).SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ONLY_FATAL_ERRORS
    # Or its idle threads would keep the cores from whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # On a CPU, the fused operator takes several times as long as its two parts.
    slower = ["SkipLayerNormFusion"] if providers == (CPU,) else []
    # Its own fallback prints to standard output.
    session = runtime.InferenceSession(
        str(path), options, providers, enable_fallback=0, disabled_optimizers=slower
    )
    session.disable_fallback()
    return session


def _session_on_gpu(path: Path, device: str, threads: int) -> Any:
    """None if there is no GPU to use, and `device` leaves the choice to us."""
    if CUDA not in import_runtime().get_available_providers():
        if device == "auto":
            return None
        problem = "ONNX Runtime has no CUDA provider; install onnxruntime-gpu in its place"
    else:
        try:
            on_gpu = CUDA, {"device_id": int(device.partition(":")[2] or 0)}
            if CUDA in (session := _session(path, threads, on_gpu, CPU)).get_providers():
                return session
            problem = "ONNX Runtime's CUDA provider does not find its libraries"
        except Exception as error:
            problem = f"ONNX Runtime's CUDA provider does not start ({_reason(error)})"
    if device != "auto":
        raise refuse(f"model_config asks for device {device!r}, but {problem}.")
    logging.getLogger("mlflow.paddle").warning("%s, so the model runs on the CPU.", problem)
    return None


class OnnxEngine:
    name = "onnx"

    def __init__(
        self, path: Path, inputs: Sequence[str], device: str = "cpu", threads: int = 1
    ) -> None:
        session = None if device == "cpu" else _session_on_gpu(path, device, threads)
        try:
            self._session = session or _session(path, threads, CPU)
        except Exception as error:
            raise EngineError(
                f"ONNX Runtime {import_runtime().__version__} cannot open {path.name}: "
                f"{_reason(error)}"
            ) from None
        taken = {each.name for each in self._session.get_inputs()}
        self._inputs = [(place, name) for place, name in enumerate(inputs) if name in taken]
        self._outputs = [each.name for each in self._session.get_outputs()]
        # Its public `run` first repeats checks in Python, for a third of a small network's time.
        self._run = getattr(self._session, "_sess", self._session).run

    def run(self, arrays: Arrays) -> Arrays:
        try:
            return self._run(self._outputs, {name: arrays[at] for at, name in self._inputs}, None)
        except Exception as error:
            raise EngineError(_reason(error)) from None

    def raw_model(self) -> Any:
        return self._session
