"""Text and amounts, as the commands print them."""

from typing import Any

_BYTES = [("B", 1), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)]
_SECONDS = [("s", 1), ("min", 60), ("h", 3600), ("d", 86400)]


def printable(text: Any) -> str:
    """Escape control characters, so that a run's name cannot send commands to the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def _scaled(amount: float, units: list[tuple[str, Any]]) -> str:
    unit, size = next((u for u in reversed(units) if amount >= u[1]), units[0])
    return f"{amount / size:.0f} {unit}"


def size(count: int) -> str:
    return _scaled(count, _BYTES)


def age(seconds: float) -> str:
    return _scaled(seconds, _SECONDS)
