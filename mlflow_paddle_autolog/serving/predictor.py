"""The pyfunc model."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from . import engine_choice, servers, snapshot, tables, tasks
from .config import AS_CONFIGURED, Config, checked
from .errors import refuse
from .nesting import TOO_DEEP
from .networks import LoadedModel, Network
from .snapshot import Snapshot
from .spec import read_spec, require_trust
from .tasks.base import Task


class Predictor:
    def __init__(self, task: Task, model: LoadedModel, config: Config) -> None:
        self.task, self.model, self.config = task, model, config
        self._outputs = task.head.outputs

    def __reduce__(self) -> tuple[Any, ...]:
        config = self.config
        have_both = all(each.graph.onnx for each in self.model.networks.values())
        if have_both and config["engine"] == "auto":
            config = config | {"engine": self.engine}  # only one graph's files travel
        return snapshot.reduction_of(self.model.snapshot.files(), config)

    @property
    def engine(self) -> str:
        """The engine in use: `onnx`, `onednn`, `inference` or `plain`."""
        return self.model.network.engine.name

    def get_raw_model(self) -> Any:
        return self.model.network.engine.raw_model()

    def _with(self, params: Mapping[str, Any] | None) -> Config:
        config = self.config
        if params:
            given = checked(params, {}, "params")
            if others := [name for name in given if name not in tasks.PARAMS]:
                logging.getLogger("mlflow.paddle").warning(
                    "The params %s are ignored. A model takes %s.", others, ", ".join(tasks.PARAMS)
                )
            given = {k: v for k, v in given.items() if k in tasks.PARAMS and v != AS_CONFIGURED}
            config = config | checked(given, tasks.SETTINGS, "params")
        if config["output"] not in self._outputs:
            raise refuse(self.task.head.refusal(config["output"], self.model.network.graph))
        return config

    @property
    def predict(self) -> Callable[..., Any]:
        """MLflow inspects it at every call, and for a method that outlasts a small network."""
        predict: Any = partial(servers.for_mlserver(self._predict))
        predict.__signature__ = inspect.signature(self._predict)
        return predict

    def _predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        try:
            return self.task.predict(tables.with_names(data), self.model, self._with(params))
        except RecursionError:
            raise refuse(TOO_DEEP) from None
        except (UnicodeEncodeError, OverflowError) as error:  # half a character, or 400 digits
            raise refuse(f"The request has a value that no table can hold: {error}.") from None

    def predict_stream(self, data: Any, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        return self.task.stream(tables.with_names(data), self.model, self._with(params))


def open_model(
    folder: Path, model_config: Mapping[str, Any], keeping: type[Snapshot] = Snapshot
) -> Predictor:
    spec = read_spec(folder)
    # Nothing says what an older model was trained on, and MLflow would not let a user say it.
    older = {"allow_missing": True} if spec.format_version < 4 else {}
    given = checked(model_config, {}, "model_config")
    tasks.without_unknown({key: value for key, value in given.items() if key not in spec.defaults})
    config = tasks.checked_config(older | spec.defaults | given)
    task = spec.task
    if config["task"] not in (
        "auto" if task.generates else None,
        spec.defaults.get("task", "auto"),
    ):
        head = tasks.for_shapes(config["task"], spec.graph)
        reason = "it generates text" if task.generates and not head.generates else None
        if reason := reason or head.misfit(spec.graph):
            raise refuse(f"The task cannot be {config['task']!r}, because {reason}.")
        task = task.with_head(head)
    graphs = {k: (v, engine_choice.uses_onnx(v, config)) for k, v in spec.networks.items()}
    needed = [name for each in graphs.values() for name in engine_choice.files_of(*each)]
    snapshot = keeping(folder, ["MLmodel", "code", *spec.task.files(), *needed])
    networks = {
        name: Network(
            *engine_choice.open_engine(folder, *each, spec.paddle_version, config, snapshot)
        )
        for name, each in graphs.items()
    }
    return Predictor(task, LoadedModel(networks, snapshot), config)


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> Predictor:
    require_trust()
    return open_model(Path(path), model_config or {})
