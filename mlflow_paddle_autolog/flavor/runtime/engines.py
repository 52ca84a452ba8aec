"""What every engine offers, and how the outputs of engines are named and compared."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

Arrays = list[np.ndarray]


class Engine(Protocol):
    """Runs a network. Any number of threads may call it."""

    @property
    def name(self) -> str:
        """As `engine` in `model_config` has it."""

    def run(self, arrays: Arrays) -> Arrays:
        """Return the outputs for one array for each of the manifest's inputs."""

    def raw_model(self) -> Any:
        """What MLflow's `get_raw_model` returns."""


def named_tensors(output: Any, name: str = "") -> list[tuple[str, Any]]:
    """The tensors in a nested result, in the order in which an exported graph returns them."""
    if isinstance(output, Mapping):
        items = [(str(key), output[key]) for key in sorted(output)]
    elif isinstance(output, (list, tuple)):
        keys = getattr(output, "_fields", None) or range(len(output))
        label = "{}" if name or hasattr(output, "_fields") else "output_{}"
        items = [(label.format(key), item) for key, item in zip(keys, output, strict=True)]
    else:
        return [(name or "output_0", output)] if hasattr(output, "shape") else []
    return [
        pair
        for key, item in items
        for pair in named_tensors(item, f"{name}_{key}" if name else key)
    ]


def scored_output(names: list[str]) -> int:
    """Which of a network's outputs has the scores of its classes."""
    return names.index("logits") if "logits" in names else 0


def agree(
    found: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    *,
    same_kernels: bool = True,
    on_gpu: bool = False,
) -> bool:
    """Whether they differ by no more than rounding. A GPU's TF32 rounds as half precision does."""
    if [array.shape for array in found] != [array.shape for array in expected]:
        return False
    for one, other in zip(found, expected, strict=True):
        if other.dtype.kind != "f":
            # Other rounding also tips a few of the near ties behind a mask of classes.
            tipped = other.size // 100 if on_gpu else 0 if same_kernels else other.size // 10_000
            if np.count_nonzero(one != other) > tipped:
                return False
            continue
        scale = np.abs(other[np.isfinite(other)]).max(initial=0)
        slack = 1e-2 if on_gpu or other.dtype == np.float16 else 1e-4
        if not np.allclose(one, other, rtol=10 * slack, atol=slack * scale + 1e-7, equal_nan=True):
            return False
    return True
