"""The operations that a journal holds. Their field names are the stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, ClassVar, Literal, get_args, get_origin

from . import offline_ids
from .methods import METHODS, UNKNOWN, Method

FORMAT_VERSION = 3
MAX_KEY_LENGTH = 250
MAX_TAG_LENGTH = 5000
SCRIPT_PREFIX = "script."

Record = dict[str, Any]  # an operation as JSON
# Each lane is delivered in order, and never gets ahead of the lanes before it.
Lane = Literal["tracking", "files", "registry"]
LANES: tuple[Lane, ...] = get_args(Lane)


@dataclass(slots=True, kw_only=True)
class Operation:
    op: ClassVar[str]
    in_lane: ClassVar[Lane] = "tracking"
    # What was refused before it gets another try first.
    retries_refused: ClassVar[bool] = False

    time: int  # in ms

    @property
    def lane(self) -> Lane:
        return self.in_lane

    @property
    def makes(self) -> str | None:
        """The offline id of what it makes, for which other journals may have to wait."""
        return None

    def batch_size(self) -> int | None:
        """The room that it takes in a request shared with its neighbours. None if it goes alone."""
        return None

    def to_record(self) -> Record:
        given = ((name, getattr(self, name)) for name in _FIELD_TYPES[self.op])
        return {"op": self.op, **{name: value for name, value in given if value is not None}}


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
    model: str | None = None  # the key or the id of a model that they also belong to
    dataset: list[str] | None = None  # the name and digest of what they were measured on
    again: bool = False  # the run has them already, so they are sent only for the model's sake

    def batch_size(self) -> int:
        return len(self.values)

    def to_record(self) -> Record:
        record = {"op": self.op, "time": self.time, "step": self.step, "values": self.values}
        if self.model:
            record["model"] = self.model
        if self.dataset:
            record["dataset"] = self.dataset
        if self.again:
            record["again"] = True
        return record


@dataclass(slots=True, kw_only=True)
class Params(Operation):
    """In a later training, a value that conflicts with the run's goes under `fit_<n>.<key>`."""

    op = "params"
    values: dict[str, str]
    fit: int  # which training of the run this is, from 1
    apart: bool = False  # keys that the run does not have yet get the prefix too
    overtaken: bool = False  # a later training has begun, so even the first may need the prefix
    by_script: bool = False  # a value that conflicts goes under `script.<key>`

    def beside(self, existing: Mapping[str, str]) -> dict[str, str]:
        """The values, under the keys that they get in a run that has `existing`."""
        if not (self.fit > 1 or self.overtaken or self.by_script):
            return dict(self.values)
        prefix, placed = SCRIPT_PREFIX if self.by_script else f"fit_{self.fit}.", {}
        for key, value in self.values.items():
            conflicts = existing.get(key, None if self.apart else value) != value
            placed[(prefix + key)[:MAX_KEY_LENGTH] if conflicts else key] = value
        return placed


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
    """Only formats 1 and 2 have it."""

    op = "text"
    in_lane = "files"
    path: str
    text: str


@dataclass(slots=True, kw_only=True)
class Staged(Operation):
    """It uploads a folder of the journal, which is then removed."""

    in_lane = "files"
    source: str
    sizes: dict[str, int] | None = None  # of each file, as it was written


@dataclass(slots=True, kw_only=True)
class Files(Staged):
    op = "files"
    path: str
    transient: bool = False  # later ones may have replaced them on the disk
    newest_wins: bool = False  # they are not sent over what another journal wrote there later
    yields: bool = False  # each goes aside if the run has a file of the script's at its path
    displaces: list[str] | None = None  # paths whose files go aside first, if they are the plugin's
    adds_rows: bool = False  # it is one table, whose rows follow those that the run has there


@dataclass(slots=True, kw_only=True)
class CreateModel(Operation):
    op = "model"
    model: str
    name: str
    fit: int = 1

    @property
    def makes(self) -> str:
        return offline_ids.of_model(self.model)


@dataclass(slots=True, kw_only=True)
class ModelFiles(Staged):
    op = "model_files"
    model: str
    step: int
    path: str | None = None
    by_script: bool = False  # its own calls make the model an output of the run, and READY


@dataclass(slots=True, kw_only=True)
class Register(Operation):
    op = "register"
    in_lane = "registry"
    name: str
    model: str | None = None
    uri: str | None = None  # of the files, where they are no logged model
    run_id: str | None = None
    tags: dict[str, str] | None = None
    description: str | None = None
    key: str | None = None  # tells it from other versions of the same source

    @property
    def source(self) -> str:
        return f"models:/{offline_ids.of_model(self.model)}" if self.model else str(self.uri)

    @property
    def makes(self) -> str:
        return f"{self.name} {offline_ids.of_version(self.key, self.source)}"


@dataclass(slots=True, kw_only=True)
class Call(Operation):
    """A call of the script's to one of the store's methods in `METHODS`."""

    op = "call"
    method: str
    arguments: dict[str, Any]
    offline_id: str | None = None  # of what it makes

    @property
    def what(self) -> Method:
        return METHODS[self.method]

    @property
    def lane(self) -> Lane:
        if self.what.is_registrys:
            return "registry"
        # These must not overtake the uploads before them.
        return "files" if self.what.action in ("update", "delete", "restore") else "tracking"

    @property
    def makes(self) -> str | None:
        return self.offline_id


@dataclass(slots=True, kw_only=True)
class Unconfirmed(Operation):
    """What follows was offered to the store, and may have arrived."""

    op = "unconfirmed"


@dataclass(slots=True, kw_only=True)
class Status(Operation):
    op = "status"
    status: str
    by_script: bool = False  # it counts whoever made the run


@dataclass(slots=True, kw_only=True)
class Leave(Operation):
    """A training ends while others go on writing the journal."""

    op = "leave"
    in_lane = "registry"
    retries_refused = True
    models: list[str]  # the keys of those that it made


@dataclass(slots=True, kw_only=True)
class Close(Operation):
    op = "close"
    in_lane = "registry"


@dataclass(slots=True, kw_only=True)
class Unusable(Operation):
    """Stands for records that cannot be sent, though they are not damaged."""

    op = "unusable"
    why: str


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
    has_run: bool = True  # without one, it holds the script's calls that belong to no run


_ALL: list[type[Operation]] = [
    *(Open, Points, Params, Tags, DatasetUse, Text, Files),
    *(CreateModel, ModelFiles, Register, Call, Unconfirmed, Status, Leave, Close, Unusable),
]
_KINDS = {kind.op: kind for kind in _ALL if kind is not Unusable}
# What `isinstance` can check each field against.
_FIELD_TYPES: dict[str, dict[str, Any]] = {
    kind.op: {
        f.name: tuple(
            get_origin(each) or each
            for each in (get_args(f.type) if isinstance(f.type, UnionType) else [f.type])
        )
        for f in fields(kind)
    }
    for kind in _ALL
}


def from_record(record: Record) -> Operation | None:
    """None if the record lacks a field, or has one of the wrong type."""
    kind = _KINDS.get(record["op"])
    if kind is None or (
        kind is Call and not METHODS.get(str(record.get("method")), UNKNOWN).parameters
    ):
        name = record["op"] if kind is None else record.get("method")
        why = f"the operation {name!r} is from a newer release; upgrade mlflow-paddle-autolog"
        return Unusable(time=0, why=f"{why} to send it")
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
