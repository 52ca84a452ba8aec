"""What is known about a network. It is looked up once, and from there on is an argument."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..serving.graphs import Graph

if TYPE_CHECKING:
    from ..export.sample import Sample
    from ..serving.tasks.base import Task
    from .token_batches import TokenBatches
    from .training_data import TrainingData
    from .weights_index import StoredKeys


@dataclass(frozen=True)
class Description:
    """What a front end says of its network, or what a saved model said. It must not hold it."""

    kind: str = "auto"  # what the outputs mean, as `task` in `model_config` has it
    task: "Task | None" = None  # one that has data of its own
    graph: Graph = field(default_factory=Graph)  # as far as it is known: its classes, say
    defaults: Mapping[str, Any] = field(default_factory=dict)
    write_files: Callable[[Path], object] | None = None  # into the model's folder
    others: Mapping[str, Graph] = field(default_factory=dict)  # the networks among those files
    metadata: Mapping[str, Any] = field(default_factory=dict)  # that tells where those are from
    example: Any = None  # a request, if that is not a batch
    is_suites: bool = False  # it has come from a vision suite's export
    gives_results: bool = False  # by default, as its suite's own tools do
    tokenizer: Any = None
    chat_template: str | None = None  # in Jinja, if it has not trained with its tokenizer's
    last_text: str | None = None  # that ended each reply in training


class GraphFiles(NamedTuple):
    """A graph that a front end has exported."""

    graph: Path
    weights: Path
    onnx: Path | None = None  # the same graph, converted and checked before


@dataclass(frozen=True)
class Origin:
    """The saved model that a layer's weights came from."""

    uri: str
    model_id: str | None  # None for a model that was saved, and not logged
    # For a graph: where its files were, or what was kept of a temporary copy.
    folder: "Path | StoredKeys | None" = field(compare=False)


@dataclass
class NetworkFacts:
    known: Description = field(default_factory=Description)
    batch: "Sample | None" = None  # the first that it trained on
    data: "TrainingData | None" = None
    tokens: "TokenBatches | None" = None  # of its training, if it takes sequences of ids
    loss: str = ""  # its name, in lower case
    ignored_label: int | None = None
    has_accuracy: bool = False  # among its metrics
    has_missing_values: bool = False  # in a batch that it trained on
    origin: Origin | None = None

    def see_loss(self, loss: Any) -> None:
        """`loss` is a layer or a function, perhaps inside `functools.partial`, or else None."""
        ignored = getattr(loss, "keywords", {}).get("ignore_index")
        loss = getattr(loss, "func", loss)
        ignored = getattr(loss, "ignore_index", ignored)
        self.loss = "" if loss is None else getattr(loss, "__name__", type(loss).__name__).lower()
        self.ignored_label = ignored if isinstance(ignored, int) else None

    def see_model(self, model: Any) -> None:
        """`model` is the `paddle.Model` around it, or None."""
        from ..upstream import paddle_hapi

        self.see_loss(model and paddle_hapi.loss_of(model))
        self.has_accuracy = model is not None and paddle_hapi.has_accuracy(model)

    @property
    def class_lists(self) -> list[list[Any]]:
        """The names that its classes may have, best first. A saved model's are the oldest."""
        found = [self.known.graph.classes, self.data and self.data.classes]
        return [names for names in found[:: -1 if self.known.graph.inputs else 1] if names]


# `save_model` is given only the network, which is the user's and so gets no attribute of ours.
_by_layer: "weakref.WeakKeyDictionary[Any, NetworkFacts]" = weakref.WeakKeyDictionary()


def facts_of(network: Any, model: Any = None) -> NetworkFacts:
    """`model` is the `paddle.Model` around it, if there is one."""
    facts = NetworkFacts() if network is None else _by_layer.setdefault(network, NetworkFacts())
    if model is not None:
        facts.see_model(model)
    return facts


def origins_of(network: Any) -> list[Origin]:
    """Those of all its layers, since it may be made of the layers of others."""
    found = (_by_layer.get(layer) for layer in network.sublayers(include_self=True))
    return list(dict.fromkeys(facts.origin for facts in found if facts and facts.origin))
