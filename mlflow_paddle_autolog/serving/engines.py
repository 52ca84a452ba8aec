"""What every engine offers, and how the outputs of engines are named and compared."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np

Arrays = list[np.ndarray]
VALUES_FOR_AN_ID = 256  # the network replaces each by its embedding
# Those behind two results that are compared. A network and its copy on a CPU are twins. "gpu" is
# for two forms on one GPU, and "device" for a network on a GPU against its copy on a CPU.
Kernels = Literal["twin", "same", "other", "gpu", "device", "half"]

# Of integer outputs. Other rounding tips a few of the near ties behind a mask of classes.
_SHARE_TIPPED = {
    "twin": 1e-4,
    "same": 0.0,
    "other": 1e-4,
    "gpu": 1e-2,
    "device": 1e-2,
    "half": 5e-2,
}
# Of a row, in its output's scale. TF32 and float16 have 11 bits, and bfloat16 has 8.
_ROUNDING = {"device": 2e-2, "half": 1e-1}
_SHARE_OF_ROWS_TIPPED = 1 / 8  # as where rounding makes a network choose another expert
_MASKED = -9e3  # and all below: how networks rule a class out
_DRAWS, _MOST_SPREADS = 8, 4


class Engine(Protocol):
    """Runs a network. Any number of threads may call it."""

    @property
    def name(self) -> str:
        """As `engine` in `model_config` has it."""

    def run(self, arrays: Arrays) -> Arrays:
        """Return the outputs for one array for each of the graph's inputs."""

    def raw_model(self) -> Any:
        """What MLflow's `get_raw_model` returns."""


def named_tensors(output: Any, name: str = "") -> list[tuple[str, Any]]:
    """The tensors in a nested result, in the order in which an exported graph returns them."""
    if hasattr(output, "log_prob"):  # a distribution, whose parameters say all
        own = {f"distribution.{k}": value for k, value in vars(output).items() if k[0] != "_"}
        # `Independent` and its like have none, and wrap another.
        return named_tensors(own, name) or named_tensors(vars(output).get("_base"), name)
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


def to_numpy(tensor: Any) -> np.ndarray:
    if "bf" in str(tensor.dtype).lower():  # NumPy has no bfloat16
        tensor = tensor.astype("float32")
    return tensor.numpy() if hasattr(tensor, "numpy") else np.asarray(tensor)


def _unmasked(array: np.ndarray) -> np.ndarray:
    """Which values tell its scale. A mask's would make any error look small."""
    is_known = np.isfinite(array)
    is_score = is_known & (array.real > _MASKED)
    has_mask = np.abs(array[is_score]).max(initial=0) < -array.real[is_known].min(initial=0) / 10
    return is_score if has_mask and is_score.any() else is_known


def _agree_closely(one: np.ndarray, other: np.ndarray, kernels: Kernels) -> bool:
    if other.dtype.kind not in "fc":
        return bool(np.count_nonzero(one != other) <= other.size * _SHARE_TIPPED[kernels])
    scale = float(np.abs(other[_unmasked(other)]).max(initial=0))
    of_value, of_scale = (2e-5, 2e-5) if kernels == "twin" else (1e-3, 1e-4)
    if kernels in ("gpu", *_ROUNDING) or other.dtype == np.float16:
        of_value, of_scale = 1e-1, 1e-2
    return np.allclose(one, other, of_value, of_scale * scale + 1e-7, equal_nan=True)


def _agree_in_most_rows(one: np.ndarray, other: np.ndarray, kernels: Kernels) -> bool:
    rows = len(other) if other.ndim else 1
    with np.errstate(all="ignore"):
        if other.dtype.kind == "f":
            counts = _unmasked(other)
            known, error = (np.where(counts, x, 0).astype(float) for x in (other, one - other))
            errors = np.square(error).reshape(rows, -1).mean(axis=1)
            is_near = errors <= _ROUNDING[kernels] ** 2 * np.square(known).mean()
        else:
            is_near = (one != other).reshape(rows, -1).mean(axis=1) <= _SHARE_TIPPED[kernels]
    return bool(np.count_nonzero(~is_near) <= rows * _SHARE_OF_ROWS_TIPPED)


def agree(
    found: Sequence[np.ndarray], expected: Sequence[np.ndarray], kernels: Kernels = "same"
) -> bool:
    """Whether they differ by no more than rounding."""
    return have_same_shapes(found, expected) and all(
        _agree_closely(one, other, kernels)
        or (kernels in _ROUNDING and _agree_in_most_rows(one, other, kernels))
        for one, other in zip(found, expected, strict=True)
    )


def have_same_shapes(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    return [array.shape for array in found] == [array.shape for array in expected]


def within_noise(found: Arrays, expected: Arrays, draw: Callable[[], Arrays]) -> bool:
    """Whether a network draws random numbers, and differs from itself about as much as `found`."""
    if not have_same_shapes(found, expected) or agree(first := draw(), expected):
        return False
    draws = [first, *(draw() for _ in range(_DRAWS - 1))]
    for place, (one, other) in enumerate(zip(found, expected, strict=True)):
        if other.dtype.kind == "f" and not agree([one], [other]):
            alike = (each[place] for each in draws if have_same_shapes(each, expected))
            spread = max((np.abs(array - other).max() for array in alike), default=np.inf)
            if not np.abs(one - other).max() <= _MOST_SPREADS * spread:
                return False
    return True
