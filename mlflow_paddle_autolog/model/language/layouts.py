"""Puts weights from one layout into another. Nothing is read until a result is."""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ...serving.language.weights import Weight, Weights, numpy_type
from ...upstream import language_suites, paddle_checkpoints
from ...upstream.paddle_checkpoints import Piece, Plan, Shapes

_CHUNK = 2**18
_BAND = 64  # columns. A band fits in the cache, which makes transposing several times as fast.


class Unfit(Exception):
    """A network cannot be stored as its suite does. The text follows the word "because"."""


def shapes_of(weights: Mapping[str, Any]) -> Shapes:
    return {key: tuple(weight.shape) for key, weight in weights.items()}


def _assemble(
    shape: tuple[int, ...], dtype: str, pieces: list[Piece], sources: Mapping[Any, Weight]
) -> np.ndarray:
    whole = np.empty(shape, numpy_type(dtype))
    for key in dict.fromkeys(piece.source for piece in pieces):
        array = sources[key].read()
        for piece in (piece for piece in pieces if piece.source == key):
            taken, put = array[piece.taken].transpose(piece.axes), whole[piece.put]
            for at in range(0, put.shape[-1], _BAND):
                put[..., at : at + _BAND] = taken[..., at : at + _BAND]
    return whole


def assembled(shape: tuple[int, ...], pieces: list[Piece], sources: Mapping[Any, Weight]) -> Weight:
    first, *others = pieces
    source = sources[first.source]
    if not others and source.shape == shape and first.axes == sorted(first.axes):
        return source
    filled = sum(math.prod(each.stop - each.start for each in piece.put) for piece in pieces)
    if filled != math.prod(shape) or any(sources[p.source].dtype != source.dtype for p in pieces):
        raise Unfit(f"the parts of {first.source} do not make one whole")
    return Weight(shape, source.dtype, partial(_assemble, shape, source.dtype, pieces, sources))


def _plan(rules: Any, sources: Weights, targets: Shapes | None = None) -> Plan:
    try:
        return paddle_checkpoints.plan(rules, shapes_of(sources), targets)
    except (AssertionError, LookupError, ValueError) as error:
        raise Unfit(f"its weights do not fit its class's layout ({str(error)[:200]})") from None


def _carried_out(plan: Plan, sources: Weights) -> Weights:
    return {key: assembled(shape, pieces, sources) for key, (shape, pieces) in plan.items()}


def are_equal(one: Weight, other: Weight) -> bool:
    if one is other or one[:2] != other[:2]:
        return one is other
    first, second = (np.ravel(each.read()).view("uint8").data for each in (one, other))
    starts = range(0, len(first), _CHUNK)
    return all(bytes(first[at : at + _CHUNK]) == bytes(second[at : at + _CHUNK]) for at in starts)


def from_files(files: Weights, kind: type, config: Any, wanted: Shapes) -> Weights:
    """Under the network's own keys, as `from_pretrained` would read them."""
    rules = language_suites.layout_rules(kind, config, to_files=False)
    return files if rules is None else _carried_out(_plan(rules, files, wanted), files)


def to_files(weights: Weights, kind: type, config: Any) -> Weights:
    """What `from_pretrained` needs to get these weights. It has tied ones only once."""
    if (rules := language_suites.layout_rules(kind, config, to_files=True)) is None:
        firsts = {id(weight): key for key, weight in reversed(weights.items())}
        return {key: weight for key, weight in weights.items() if firsts[id(weight)] == key}
    files = _carried_out(_plan(rules, weights), weights)
    reading = language_suites.layout_rules(kind, config, to_files=False)
    back = _carried_out(plan := _plan(reading, files, shapes_of(weights)), files)
    # The rules are the same for every layer, so one of each kind shows that they undo each other.
    for key in {re.sub(r"\d+", "", key): key for key in weights}.values():
        if key not in back or not are_equal(back[key], weights[key]):
            raise Unfit(f"its class would load {key} otherwise than it was trained")
    used = {piece.source for _, pieces in plan.values() for piece in pieces}
    return {key: weight for key, weight in files.items() if key in used}
