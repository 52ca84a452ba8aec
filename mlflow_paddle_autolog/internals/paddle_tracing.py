"""The tables in which Paddle notes a graph's weights while it traces it.

They are keyed by the graph's address, and a trace that fails leaves its entries behind. A later
graph at that address then finds values that have been freed, and the process crashes.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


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
    """A trace in this block meets no other's leftovers, and leaves none."""
    saved = [(table, dict(vars(table))) for table in _tables()]
    try:
        for table, fields in saved:
            vars(table).update({name: {} for name, held in fields.items() if type(held) is dict})
        yield
    finally:
        for table, fields in saved:
            vars(table).update(fields)
