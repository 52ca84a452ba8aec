"""The two ways of training that come with Paddle itself."""

from types import ModuleType

from .front_end import FrontEnd
from .hapi import patches as hapi
from .loops import patches as loops


def install(module: ModuleType, front_end: FrontEnd) -> None:
    hapi.install(module, front_end)
    loops.install(module, front_end)
