"""What a task is given of a loaded model: networks that run, and the model's other files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from . import token_ids
from .engines import Arrays, Engine
from .errors import refuse
from .graphs import Graph, short_reason
from .snapshot import Snapshot


class Network:
    def __init__(self, graph: Graph, engine: Engine) -> None:
        self.graph, self.engine = graph, engine
        self.ready: tuple[Any, ...] | None = None  # the last type and shape that ran as they came

    def run(self, arrays: Arrays) -> Arrays:
        try:
            return self.engine.run(arrays)
        except MlflowException:
            raise
        except Exception as error:
            if refusal := token_ids.refusal(str(error), self.graph.input_names, arrays):
                raise refuse(refusal) from None
            shapes = dict(zip(self.graph.input_names, (a.shape for a in arrays), strict=True))
            needs = f" It needs {self.graph.needs}." if self.graph.needs else ""
            raise refuse(
                f"The network refused the input {shapes}: {short_reason(error)}{needs}"
            ) from None


class LoadedModel:
    def __init__(self, networks: Mapping[str, Network], snapshot: Snapshot) -> None:
        self.networks, self.snapshot = networks, snapshot
        self.network = next(iter(networks.values()))  # most models have only this one
        self._opened: dict[str, Any] = {}

    def opened(self, name: str, open_at: Callable[[Path], Any]) -> Any:
        """What `open_at` makes of one of the task's `files`. It is kept."""
        if name not in self._opened:
            self._opened[name] = self.snapshot.open(name, open_at)
        return self._opened[name]
