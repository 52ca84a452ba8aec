"""Makes texts fit a network: cuts them as the suites do, or reads them in windows."""

from collections.abc import Iterator
from typing import NamedTuple


def shares(
    first: int, second: int, room: int, strategy: str, favours_longer: bool
) -> tuple[int, int] | None:
    """How many tokens of each text of a pair stay. None if the one to cut would vanish.

    Where both are cut, an odd token goes to the first, or with `favours_longer` to the longer.
    """
    if first + second <= room:
        return first, second
    if strategy != "longest_first":
        left = room - (second if strategy == "only_first" else first)
        return None if left < 1 else (left, second) if strategy == "only_first" else (first, left)
    if min(first, second) <= (half := room // 2):
        return (first, room - first) if first <= half else (room - second, second)
    return (half, room - half) if favours_longer and second >= first else (room - half, half)


def cut(ids: list[int], count: int, side: str) -> list[int]:
    return ids[:count] if side == "right" else ids[max(len(ids) - count, 0) :]


class Window(NamedTuple):
    read: slice  # of the text's tokens
    kept: slice  # of the window's: those that have more context here than in any other


def windows(count: int, room: int) -> Iterator[Window]:
    """They overlap by half, and what they keep is each token once."""
    starts = [*range(0, count - room, max(room // 2, 1)), max(count - room, 0)]
    done = 0
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        end = count if following is None else (following + start + room) // 2
        yield Window(slice(start, start + room), slice(done - start, end - start))
        done = end
