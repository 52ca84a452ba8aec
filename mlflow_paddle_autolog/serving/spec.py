"""What a model is, and its form in the MLmodel file, for every format and for stock's models."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from . import tasks
from .config import Config
from .errors import mlflow_error
from .graphs import PREFIX, Graph
from .tasks.base import Task

FORMAT_VERSION = 7
_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the first is ten times as fast
_OLD_NAMES = {
    "text": "text-lines",
    "polygons": "text-regions",
    "tokenizer": "tokenized-text",
    "time_series": "series-windows",
}


@dataclass(frozen=True)
class ModelSpec:
    networks: Mapping[str, Graph]  # the first is the one that `load_model` returns
    task: Task
    defaults: Config
    files: Mapping[str, int] = field(default_factory=dict)  # path: size
    paddle_version: str = "unknown"
    format_version: int = FORMAT_VERSION  # 0: saved by stock

    @property
    def graph(self) -> Graph:
        return next(iter(self.networks.values()))

    def section(self) -> dict[str, Any]:
        """For MLmodel. The first network's keys are at the top, where stock looks for its own."""
        first, *others = (
            {key: value for key, value in asdict(graph).items() if value not in (None, [])}
            for graph in self.networks.values()
        )
        further = dict(zip(list(self.networks)[1:], others, strict=True))
        rest = {key: getattr(self, key) for key in ("files", "paddle_version", "format_version")}
        return first | rest | {"task": self.task.as_data(), "networks": further}


def _graph(section: Mapping[str, Any]) -> Graph:
    given = {each.name: section[each.name] for each in fields(Graph) if each.name in section}
    unknown = {"shape": None, "dtype": None}  # before format 4, outputs had only names
    outputs = [
        {"name": x, **unknown} if isinstance(x, str) else x for x in given.pop("outputs", ())
    ]
    return Graph(**given, outputs=outputs)


def _older_task(section: Mapping[str, Any], graph: Graph, config: Config) -> Task:
    """Before format 4, several keys had a part of it each."""
    head = tasks.for_shapes(config.get("task", "auto"), graph)
    if "forecast" in section:
        return tasks.from_data({"name": "forecast", **section["forecast"]})
    if part := dict(section.get("decoder") or section.get("preprocessor") or {}):
        inner = {"inner": head.as_data()} if "preprocessor" in section else {}
        name, part["class_name"] = part["kind"], part.get("class")
        part["decoding"] = part.get("settings")
        return tasks.from_data({**part, **inner, "name": _OLD_NAMES.get(name, name)})
    return head


def read_spec(folder: Path) -> ModelSpec:
    """Read MLmodel, and check the files against it."""
    try:
        flavors = yaml.load((folder / "MLmodel").read_bytes(), _SAFE_LOADER)["flavors"]
        section, config = flavors.get("paddle"), flavors.get("python_function", {}).get("config")
    except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
        raise mlflow_error(f"MLmodel in {folder} is missing or damaged: {error}") from None
    if section is None:
        raise mlflow_error(f'The model in {folder} does not have the "paddle" flavor.')
    if (version := section.get("format_version", 0)) > FORMAT_VERSION:
        raise mlflow_error(
            f"This model has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade mlflow-paddle-autolog."
        )
    for name, size in (files := section.get("files", {})).items():
        if not (folder / name).is_file():
            raise mlflow_error(f"The model's file {name} is missing from {folder}.")
        if (found := (folder / name).stat().st_size) != size and not _is_json(folder / name):
            raise mlflow_error(
                f"The model's file {name} is truncated or damaged: it has {found:,} bytes, and was "
                f"saved with {size:,}."
            )
    networks = {k: _graph(v) for k, v in {PREFIX: section, **section.get("networks", {})}.items()}
    config, graph = config or {}, networks[PREFIX]
    task = tasks.from_data(section["task"]) if version > 3 else _older_task(section, graph, config)
    if task.name == "boxes":  # which no format before 4 says there
        config = {**config, "task": task.name}
    return ModelSpec(
        networks, task, config, files, section.get("paddle_version", "unknown"), version
    )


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
