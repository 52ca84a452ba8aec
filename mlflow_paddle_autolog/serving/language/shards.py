"""Safetensors shards, a tensor at a time.

The library of that name writes only from a whole shard in memory, and has no bfloat16 for NumPy.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import refuse
from .weights import BFLOAT16, Weight, Weights, numpy_type

SHARD_SIZE = 2**30
_LARGEST_HEADER = 10**8  # as in the library
_TYPES = {"BF16": BFLOAT16, "F16": "float16", "F32": "float32", "F64": "float64", "BOOL": "bool"}
_TYPES |= {"I8": "int8", "U8": "uint8", "I16": "int16", "I32": "int32", "I64": "int64"}
_PADDLES_BFLOAT16 = "U16"


def _read(file: Path, offset: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.fromfile(file, numpy_type(dtype), int(np.prod(shape)), offset=offset).reshape(shape)


def _weights_in(file: Path) -> Weights:
    with open(file, "rb") as opened:
        length = int.from_bytes(opened.read(8), "little")
        if length > min(size := file.stat().st_size, _LARGEST_HEADER):
            raise ValueError("it has no header")
        header = json.loads(opened.read(length))
    header.pop("__metadata__", None)
    found = {}
    for key, entry in header.items():
        shape, (start, end) = tuple(entry["shape"]), entry["data_offsets"]
        dtype = (_TYPES | {_PADDLES_BFLOAT16: BFLOAT16})[entry["dtype"]]
        found[key] = Weight(shape, dtype, partial(_read, file, 8 + length + start, shape, dtype))
        if min([start, *shape]) < 0 or end - start != found[key].size or 8 + length + end > size:
            raise ValueError(f"it lacks a part of {key}")
    return found


def read(folder: Path, stem: str) -> Weights:
    """Those of the files that `stem`'s index lists, or else of its one file. Empty if neither."""
    file = index = folder / f"{stem}.safetensors.index.json"
    single = folder / f"{stem}.safetensors"
    found: Weights = {}
    try:
        names = {single.name} if single.is_file() else set()
        if index.is_file():
            names = {
                Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()
            }
        for file in (folder / name for name in sorted(names)):
            found |= _weights_in(file)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise refuse(f"{file} is missing, damaged or of an unknown type: {error}.") from None
    return found


def _write_shard(file: Path, weights: Weights, for_torch: bool) -> None:
    codes = {dtype: code for code, dtype in _TYPES.items()}
    codes |= {} if for_torch else {BFLOAT16: _PADDLES_BFLOAT16}
    # The widest first, so that each is aligned.
    keys = sorted(weights, key=lambda key: -numpy_type(weights[key].dtype).itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt" if for_torch else "np"}}
    end = 0
    for key in keys:
        weight = weights[key]
        place = [end, end := end + weight.size]
        header[key] = {"dtype": codes[weight.dtype], "shape": weight.shape, "data_offsets": place}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with open(file, "wb") as opened:
        opened.write(len(text).to_bytes(8, "little") + text)
        for part in (part for key in keys for part in weights[key].parts()):
            opened.write(np.ravel(part).view("uint8").data)


def write(folder: Path, stem: str, weights: Weights, *, for_torch: bool) -> None:
    """Hugging Face's layout is `for_torch`. A tensor larger than a shard gets one of its own."""
    shards: list[Weights] = []
    room = 0
    for key, weight in weights.items():
        if weight.size > room or not shards:
            shards.append({})
            room = SHARD_SIZE
        shards[-1][key] = weight
        room -= weight.size
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"{stem}-{number:05d}-of-{len(shards):05d}.safetensors"
        _write_shard(folder / name, shard, for_torch)
        places |= dict.fromkeys(shard, name)
    total = sum(weight.size for weight in weights.values())
    index = {"metadata": {"total_size": total}, "weight_map": places}
    (folder / f"{stem}.safetensors.index.json").write_text(json.dumps(index, indent=2), "utf-8")
