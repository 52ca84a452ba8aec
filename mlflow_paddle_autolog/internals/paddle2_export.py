"""Paddle 2.6's exporter builds the weights file in memory, twice over, before it writes it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import paddle

from ..patching import Patch

_AS_THE_EXPORTER_CALLS = {"dirname", "main_program", "predicate", "filename"}


@contextmanager
def weights_streamed() -> Iterator[None]:
    """Write the same file a tensor at a time. Paddle 3 needs no help."""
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
