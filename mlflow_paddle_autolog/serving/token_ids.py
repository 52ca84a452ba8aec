"""Refuses an id that an embedding lacks.

Paddle reads the memory beside the table for -1, and for any such id if there is a `padding_idx`.
ONNX Runtime counts a negative one from the end.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_LAST_ID = re.compile(r"embedding\) expected >= 0 and < (\d+)|inclusive range \[-(\d+),")


@contextmanager
def checked() -> Iterator[None]:
    """For a network that runs as Python. A graph has the check in it."""
    import paddle

    def embedding(ids: Any, table: Any, *others: Any) -> Any:
        found = ids.numpy() if paddle.in_dynamic_mode() else np.zeros(0)
        if found.min(initial=0) < 0 or found.max(initial=0) >= table.shape[0]:
            raise ValueError(f"OP(embedding) expected >= 0 and < {table.shape[0]}")
        return original(ids, table, *others)

    original, paddle._C_ops.embedding = paddle._C_ops.embedding, embedding
    try:
        yield
    finally:
        paddle._C_ops.embedding = original


def refusal(reason: str, names: Sequence[str], arrays: Sequence[np.ndarray]) -> str | None:
    """In plain words, if that is why an engine has failed."""
    if not (found := _LAST_ID.search(reason)):
        return None
    count = int(found[1] or found[2])
    outside = [
        f"{name!r} has {array[is_outside][0]:g}"
        for name, array in zip(names, arrays, strict=True)
        if array.dtype.kind == "i" and (is_outside := (array < 0) | (array >= count)).any()
    ]
    where = f", and {', and '.join(outside)}" if outside else ""
    return f"The network refused the input: an embedding takes ids from 0 to {count - 1}{where}."
