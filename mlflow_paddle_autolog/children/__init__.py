"""Carries autologging into the Python processes that this one starts, however it starts them.

They get a folder in PYTHONPATH, whose `sitecustomize` waits for them to import Paddle or a suite.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ..options import CHILDREN_VARIABLE, Options

_FOLDER = str(Path(__file__).with_name("path"))


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def logged(options: Options) -> AbstractContextManager[None]:
    """A block whose children begin autologging with these options."""
    tags = {str(key): str(value) for key, value in (options.extra_tags or {}).items()}
    told = json.dumps(options.given() | {"extra_tags": tags}, default=lambda number: number.item())
    path = os.environ.get("PYTHONPATH", "")
    if _FOLDER not in path.split(os.pathsep):
        path = os.pathsep.join(filter(None, [_FOLDER, path]))
    return _environment({CHILDREN_VARIABLE: told, "PYTHONPATH": path})


def unlogged() -> AbstractContextManager[None]:
    """A block whose children do not, since this process records what they do."""
    return _environment({CHILDREN_VARIABLE: ""})
