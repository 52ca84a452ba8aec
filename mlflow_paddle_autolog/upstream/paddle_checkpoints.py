"""Paddle's "flex" checkpoints, read without the collectives that its own functions use."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

Shapes = Mapping[str, tuple[int, ...]]


class Piece(NamedTuple):
    """A part of one tensor that is a part of another."""

    source: Any  # its key
    taken: tuple[slice, ...]
    put: tuple[slice, ...]
    axes: list[int]  # as for `transpose`, between the two


Plan = dict[str, tuple[tuple[int, ...], list[Piece]]]  # by key: the shape, and what fills it


def _whole(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(0, size) for size in shape)


def _axes(steps: list[str] | None, count: int) -> list[int]:
    """A step that casts is left out, so that every value stays as it was trained."""
    axes = list(range(count))
    for step in (json.loads(each) for each in steps or () if each.startswith("[")):
        axes = [axes[at] for at in step]
    return axes


def plan(rules: Mapping[str, Any], sources: Shapes, targets: Shapes | None = None) -> Plan:
    """By rules in Paddle's language "AOA". Raises `KeyError` for a target that they leave empty."""
    from paddle.distributed.flex_checkpoint.aoa.aoa_engine import AOAEngine
    from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeightDesc

    def described(shapes: Shapes) -> dict[str, Any]:
        return {
            k: [ShardedWeightDesc(k, s, s, (0,) * len(s), "float32")] for k, s in shapes.items()
        }

    quiet = {**rules, "enable_traceback": False}
    engine = AOAEngine(quiet, described(sources), targets and described(targets))
    found: Plan = {}
    for key, tensor in engine.output_vars.items():
        if tensor is not None:
            slices = engine.find_source_slices(key, _whole(shape := tuple(tensor.shape)))
            pieces = [Piece(a, b, c, _axes(steps, len(shape))) for a, b, c, steps in slices]
            found[key] = shape, pieces
    return found


def saved_pieces(folder: Path) -> Iterator[tuple[str, tuple[int, ...], list[Piece]]]:
    """Each tensor's key, shape and pieces. Their `source` is a file's name, and the key in it."""
    import paddle

    for file in sorted(folder.glob("*.metadata"))[-1:]:
        described = paddle.load(str(file))
        files = {
            (at.tensor_key, tuple(at.global_offset)): name
            for at, name in described.storage_metadata.items()
        }
        for key, parts in described.state_dict_metadata.items():
            by_start = {tuple(part.global_offset): tuple(part.local_shape) for part in parts}
            pieces = [
                Piece(
                    (files[key, start], key),
                    _whole(shape),
                    tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True)),
                    list(range(len(shape))),
                )
                for start, shape in by_start.items()
            ]
            yield key, tuple(parts[0].global_shape), pieces
