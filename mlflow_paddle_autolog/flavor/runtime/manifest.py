"""What a model's folder holds, according to the `paddle` section of its MLmodel file."""

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from .errors import mlflow_error

FORMAT_VERSION = 3
PREFIX = "model"
GRAPH_SUFFIXES = (".json", ".pdmodel")


@dataclass
class Manifest:
    kind: str = "graph"  # or "pickle", or "weights"
    inputs: list[dict[str, Any]] = field(default_factory=list)  # name, shape, dtype
    outputs: list[str] = field(default_factory=list)
    by_keyword: bool = False
    columns: list[str] | None = None
    preprocessor: dict[str, Any] | None = None
    images: dict[str, Any] | None = None  # `reading` and `steps`, or else `refusal`
    forecast: dict[str, Any] | None = None  # how a table of history becomes its inputs
    largest_value: float | None = None  # of a normalised input, to tell raw pixels from it
    decoder: dict[str, Any] | None = None  # its `kind` is text, polygons or boxes
    classes: list[Any] | None = None
    activation: str | None = None  # "softmax" or "sigmoid", if the network ends in one
    by_row: bool = False  # each row's result is the same in any batch
    needs: str | None = None  # in words, for a network that does not run on a CPU
    onnx: str | None = (
        None  # the file of its ONNX graph; one of large weights adds ".data" to the name
    )
    files: dict[str, int] = field(default_factory=dict)  # path: size
    pickled_model: str = PREFIX  # stock's name for the prefix of Paddle's files
    paddle_version: str = "unknown"
    format_version: int = 0  # 0: saved by stock

    @property
    def picture_input(self) -> dict[str, Any]:
        """A detector has further inputs, which are worked out from the picture."""
        return next((spec for spec in self.inputs if spec["name"] == "image"), self.inputs[0])

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read the manifest, and check the files against it."""
        try:
            described = yaml.safe_load((folder / "MLmodel").read_bytes())
            section = described["flavors"].get("paddle")
        except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
            raise mlflow_error(f"MLmodel in {folder} is missing or damaged: {error}") from None
        if section is None:
            raise mlflow_error(f'The model in {folder} does not have the "paddle" flavor.')
        manifest = cls(**{f.name: section[f.name] for f in fields(cls) if f.name in section})
        if manifest.format_version > FORMAT_VERSION:
            raise mlflow_error(
                f"This model has format version {manifest.format_version}, and this release "
                f"reads up to version {FORMAT_VERSION}. Upgrade mlflow-paddle-autolog."
            )
        for name, size in manifest.files.items():
            if not (folder / name).is_file():
                raise mlflow_error(f"The model's file {name} is missing from {folder}.")
            if (found := (folder / name).stat().st_size) != size and not _is_json(folder / name):
                raise mlflow_error(
                    f"The model's file {name} is truncated or damaged: it has {found:,} bytes, "
                    f"and was saved with {size:,}."
                )
        return manifest


def _is_json(path: Path) -> bool:
    """Editors and git change the size of a text file without harming it."""
    try:
        return path.suffix == ".json" and json.loads(path.read_bytes()) is not None
    except ValueError:
        return False


def require_trust() -> None:
    """Paddle's own files hold pickles too, so as in stock this applies to every model."""
    for name in ("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"):
        if os.environ.get(name, "true").strip().lower() in ("false", "0"):
            raise mlflow_error(
                f"Loading a Paddle model can run pickled code, which is disallowed because {name} "
                "is false. If you trust this model, set MLFLOW_ALLOW_MODEL_CODE_EXECUTION=true."
            )
