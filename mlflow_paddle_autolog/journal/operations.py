"""The operations that a journal holds. Their field names are the stored format."""

from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, ClassVar, get_origin

FORMAT_VERSION = 1

Record = dict[str, Any]  # an operation as JSON


@dataclass(slots=True, kw_only=True)
class Operation:
    op: ClassVar[str]
    # It goes to the artifact store or the registry, which can be away while tracking is not.
    uses_other_service: ClassVar[bool] = False
    # What was refused before it gets another try first.
    retries_refused: ClassVar[bool] = False

    time: int  # in ms

    def batch_size(self) -> int | None:
        """The room that it takes in a request shared with its neighbours. None if it goes alone."""
        return None

    def to_record(self) -> Record:
        return {"op": self.op, **{name: getattr(self, name) for name in _FIELD_TYPES[self.op]}}


@dataclass(slots=True, kw_only=True)
class Open(Operation):
    """The first of a journal. Its record also has the fields of the `Header`."""

    op = "open"
    format: int


@dataclass(slots=True, kw_only=True)
class Points(Operation):
    op = "points"
    step: int
    values: dict[str, float]
    model: str | None = None  # the key of a model that they also belong to

    def batch_size(self) -> int:
        return len(self.values)

    def to_record(self) -> Record:
        record = {"op": self.op, "time": self.time, "step": self.step, "values": self.values}
        if self.model:
            record["model"] = self.model
        return record


@dataclass(slots=True, kw_only=True)
class Params(Operation):
    """In a later training, a value that conflicts with the run's goes under `fit_<n>.<key>`."""

    op = "params"
    values: dict[str, str]
    fit: int  # which training of the run this is, from 1
    apart: bool = False  # keys that the run does not have yet get the prefix too
    overtaken: bool = False  # a later training has begun, so even the first may need the prefix


@dataclass(slots=True, kw_only=True)
class Tags(Operation):
    op = "tags"
    values: dict[str, str]
    if_absent: bool = False

    def batch_size(self) -> int:
        return len(self.values)


@dataclass(slots=True, kw_only=True)
class DatasetUse(Operation):
    op = "dataset"
    dataset: dict[str, Any]
    context: str


@dataclass(slots=True, kw_only=True)
class Text(Operation):
    op = "text"
    uses_other_service = True
    path: str
    text: str


@dataclass(slots=True, kw_only=True)
class Files(Operation):
    op = "files"
    uses_other_service = True
    source: str
    path: str
    transient: bool = False  # they leave the disk once delivered, or replaced by later ones
    newest_wins: bool = False  # they are not sent over what another journal wrote there later


@dataclass(slots=True, kw_only=True)
class CreateModel(Operation):
    op = "model"
    model: str
    name: str
    fit: int = 1


@dataclass(slots=True, kw_only=True)
class ModelFiles(Operation):
    op = "model_files"
    uses_other_service = True
    model: str
    source: str
    step: int


@dataclass(slots=True, kw_only=True)
class Register(Operation):
    op = "register"
    uses_other_service = True
    model: str
    name: str


@dataclass(slots=True, kw_only=True)
class Status(Operation):
    op = "status"
    status: str


@dataclass(slots=True, kw_only=True)
class Leave(Operation):
    """A training ends while others go on writing the journal."""

    op = "leave"
    retries_refused = True
    models: list[str]  # the keys of those that it made


@dataclass(slots=True, kw_only=True)
class Close(Operation):
    op = "close"


@dataclass(slots=True, kw_only=True)
class Unknown(Operation):
    """An intact record of a kind that a newer release wrote."""

    op = "unknown"
    name: str


@dataclass
class Header:
    """Where a journal goes, and what it takes to make its run."""

    tracking_uri: str
    run_key: str  # a tag that finds the run again; journals of one run share it
    run_name: str
    start_time: int
    run_id: str | None = None  # of a run that already existed
    ends_run: bool = True
    tags: dict[str, str] = field(default_factory=dict)
    experiment_id: str | None = None
    experiment_name: str | None = None
    registry_uri: str | None = None
    workspace: str | None = None
    after: str | None = None  # the run's previous journal, which is sent first


_ALL: list[type[Operation]] = [
    *(Open, Points, Params, Tags, DatasetUse, Text, Files),
    *(CreateModel, ModelFiles, Register, Status, Leave, Close, Unknown),
]
_KINDS = {kind.op: kind for kind in _ALL if kind is not Unknown}
# What `isinstance` can check each field against.
_FIELD_TYPES: dict[str, dict[str, Any]] = {
    kind.op: {
        f.name: f.type if isinstance(f.type, UnionType) else get_origin(f.type) or f.type
        for f in fields(kind)
    }
    for kind in _ALL
}


def from_record(record: Record) -> Operation | None:
    """None if the record lacks a field, or has one of the wrong type."""
    kind = _KINDS.get(record["op"])
    if kind is None:
        kind, record = Unknown, {"time": 0, "name": record["op"]}
    given = {}
    for name, types in _FIELD_TYPES[kind.op].items():
        if name in record:
            if not isinstance(value := record[name], types):
                return None
            given[name] = value
    try:
        return kind(**given)
    except TypeError:
        return None
