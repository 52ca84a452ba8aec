"""What passes between the training process and the exporter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the exporter reads its first message before it imports anything large
    from ..serving.graphs import Spec
    from .answers import Answers
    from .sample import Sample

SCRATCH = ".exporting"  # the exporter's folder beside a copy, which the training process removes

Change = tuple[Any, str, Any]  # a module or a class, the name of an attribute, and its value


@dataclass
class NetworkCopy:
    """A pickled network, and the circumstances in which the original runs."""

    prefix: Path  # of the pickle and the weights, and of the graph that is made from them
    packages: set[str]  # that the pickle imports
    rest: bytes  # a pickle of `Change`s, of the modules that functions import, and arguments
    changing_modules: list[str]  # installed ones that change Paddle when they are imported
    sources: dict[str, list[str]]  # by the name of a file that is on no disk
    operator_libraries: list[str]
    path: list[str]
    folder: str | None
    environment: dict[str, str]
    default_dtype: str
    recursion_limit: int


@dataclass
class Behaviour:
    """A batch that a network runs on, and what it gives for it."""

    sample: "Sample"
    outputs: list["Spec"]


@dataclass
class Trial:
    behaviours: list[Behaviour]  # first the one with the most free dimensions
    layer_shapes: dict[str, str]  # of each layer's output, by the layer's name
    replaced_kernel: str | None  # one that a CPU lacks, and that only the exporter does without
    activation: str | None  # as in `Graph`
    by_row: bool  # likewise
    answers: "Answers"
    repeats_evaluation: bool  # it answers as the live network did there
    imported_modules: Sequence[str] = ()  # the user's, which functions import when they run


@dataclass
class DatasetParts:
    """Enough of a data set to read its first sample. Not a copy, which could close its files."""

    kind: type
    attributes: dict[str, Any]
    transform_name: str
    collate: Any  # the loader's function, if it has its own
    may_be_opencvs: bool  # its pictures, since the user's code around it has OpenCV


@dataclass
class StoredTransform:
    reading: dict[str, Any]
    steps: list[dict[str, Any]]
    dropped: list[str]  # the names of its random parts


class InputRefused(Exception):
    """The network runs on none of the batches. `for_device` is one that only the CPU refuses."""

    def __init__(self, reason: str, for_device: "Sample | None" = None) -> None:
        super().__init__(reason)
        self.for_device = for_device


class NotExportable(Exception):
    """The network has no graph that computes the same."""


class Disagrees(NotExportable):
    """A graph gives other results than its network on `sample`."""

    def __init__(self, reason: str, sample: "Sample") -> None:
        super().__init__(reason, sample)
        self.sample = sample

    def __str__(self) -> str:
        return self.args[0]


class Incomplete(Exception):
    """The pickle that is to be stored has left out what the network reads. The text names that."""


class BadCopy(Exception):
    """The pickle does not open, or lacks an object that the network needs."""


class NoTensor(BadCopy):
    """The network runs, and gives nothing that a model could answer with."""
