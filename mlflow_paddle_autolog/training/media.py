"""Logs pictures and tables through the journal, in the forms that MLflow's UI shows."""

import csv
import io
import json
import math
import posixpath
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_IMAGES

from ..journal import tables
from ..reports.findings import as_array
from ..reports.pictures import as_pixels
from ..runs import keys
from ..runs.files import writer_of
from ..runs.recording import Recording
from ..upstream import mlflow_fluent

_LONGEST_NAME = 120  # in bytes, so that a step and an id still fit into a file's name
_THUMBNAIL_SIDE = 256


def file_name(name: str) -> str:
    """A name of the user's as one part of a path. MLflow shows `~` as a slash."""
    plain = keys.clean(name).replace("/", "~").replace(":", "_")
    return plain.encode()[:_LONGEST_NAME].decode(errors="ignore")


def as_image(given: Any) -> Any:
    """A PIL image from one, from an `mlflow.Image`, or from a tensor or an array."""
    from PIL import Image

    image = given.to_pil() if hasattr(given, "to_pil") else given
    if isinstance(image, Image.Image):
        return image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGBA")
    if not (hasattr(image, "shape") and hasattr(image, "dtype")):
        raise TypeError(f"Expected a tensor, an array or a PIL image, not {type(given).__name__}.")
    return Image.fromarray(as_pixels(as_array(image)))


def encoded(image: Any, kind: str = "png") -> bytes:
    file = io.BytesIO()
    image = image.convert("RGB") if kind == "jpeg" else image
    image.save(file, kind, compress_level=2, quality=90)
    return file.getvalue()


def _thumbnail(image: Any) -> bytes:
    """The UI shows it at its own size, so a small picture is enlarged, with sharp pixels."""
    from PIL import Image

    scale = _THUMBNAIL_SIDE / max(image.size)
    size = [max(round(side * scale), 1) for side in image.size]
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return encoded(image.resize(size, resampling), "webp")


def log_image(recording: Recording, image: Any, name: str, step: int) -> None:
    """As one of a series, which the UI shows by step."""
    separator = mlflow_fluent.image_separator()
    parts = file_name(name), "step", step, "timestamp", recording.now(), uuid.uuid4()
    path = f"images/{separator.join(map(str, parts))}"
    small = f"{path}{separator}compressed.webp"
    recording.log_given_files(
        "", writer_of({f"{path}.png": encoded(image), small: _thumbnail(image)})
    )
    if MLFLOW_LOGGED_IMAGES not in recording.run.copy.tags:
        recording.set_tags({MLFLOW_LOGGED_IMAGES: True})


def _plain(value: Any) -> Any:
    if hasattr(value, "pixels"):
        return as_image(value.pixels)
    if hasattr(value, "to_pil"):
        return value.to_pil()
    return (
        as_array(value).tolist() if hasattr(value, "dtype") and hasattr(value, "numpy") else value
    )


def as_table(data: Any) -> pd.DataFrame:
    """From a `DataFrame`, a dictionary of columns or of one row, or a list of rows."""
    if isinstance(data, Mapping):
        data = {name: _plain(column) for name, column in data.items()}
        data = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in data.items()}
        data = data if any(map(pd.api.types.is_list_like, data.values())) else [data]
    elif not isinstance(data, (pd.DataFrame, list)):
        kinds = "a DataFrame, a dictionary of columns or a list of rows"
        raise TypeError(f"Expected {kinds}, not {type(data).__name__}.")
    table = pd.DataFrame(data)
    is_numbered = table.index.dtype.kind == "i" and table.index.name is None
    return table if is_numbered else table.reset_index(allow_duplicates=True)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return None if isinstance(value, float) and math.isnan(value) else value


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV that MLflow's UI and a spreadsheet both show as it is."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in [columns, *rows])
    return text.getvalue()


def holds_other_file(recording: Recording, path: str) -> bool:
    """Whether the script is known to have logged something at this path that is no table."""
    copy = recording.run.copy
    is_table = copy.files.has_rows(path) or tables.is_listed(path, copy.tags)
    return copy.files.is_scripts(path) and not is_table


def table_files(path: str, table: pd.DataFrame) -> tuple[dict[str, bytes], bytes]:
    """The pictures by their paths, and the table, in which each such cell names its file."""
    from PIL import Image

    pictures = {}

    def stored(cell: Any) -> Any:
        if not isinstance(cell := _plain(cell), Image.Image):
            return cell
        name = f"{posixpath.splitext(path)[0]}/{uuid.uuid4().hex[:12]}"
        whole, small, image = f"{name}.png", f"{name}.webp", as_image(cell)
        pictures[whole], pictures[small] = encoded(image), _thumbnail(image)
        return {"type": "image", "filepath": whole, "compressed_filepath": small}

    table = table.apply(lambda column: column.map(stored) if column.dtype == object else column)
    text = table.to_json(
        orient="split", index=False, date_format="iso", double_precision=15, default_handler=str
    )
    return pictures, text.encode()


def log_table(
    recording: Recording, path: str, table: pd.DataFrame, kind: Literal["own", "given", "rows"]
) -> None:
    """With the kind "rows", they follow those that the run has."""
    pictures, content = table_files(path, table)
    log = recording.log_files if kind == "own" else recording.log_given_files
    if pictures:
        log("", writer_of(pictures))
    if kind == "rows":
        recording.add_given_rows(writer_of({path: content}))
    else:
        log("", writer_of({path: content}), f"table {path}")
    # The UI shows as tables those that this tag lists.
    listed = recording.run.copy.tags.get(tables.LISTING_TAG, "")
    longer = tables.joined_listing(listed, json.dumps([{"path": path, "type": "table"}]))
    if longer != listed:
        recording.set_given_tags({tables.LISTING_TAG: longer})
