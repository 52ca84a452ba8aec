"""One training's part in a run: what it writes there, from opening the run to leaving it.

Whatever the script has not handed over for publishing passes the gate here.
"""

import enum
import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import LoggedModelInput

from .. import __version__, gate, offline
from ..delivery.client import WriteFiles
from ..faults import Reporter
from ..journal import methods, offline_ids
from ..journal import operations as ops
from ..offline.local.owners import Party
from ..upstream import mlflow_fluent
from . import tags
from .files import writer_of
from .keys import MetricKeys
from .params import as_params
from .run import Activation, Run
from .tags import Axis, Meaning


class Part(enum.Enum):
    OWNER = "made the run or opened it again, and ends it"
    GUEST = "writes to the user's run; its status counts only in a store that lacks that run"
    ADDITION = "adds to what another recording writes or has written, and sets no status"


def _gated(write: WriteFiles) -> WriteFiles:
    def write_and_clean(folder: Path) -> None:
        write(folder)
        gate.clean_files(folder)

    return write_and_clean


class Recording:
    """No call but `open`, `announce` and `leave` ever waits."""

    def __init__(self, run: Run, part: Part, reporter: Reporter) -> None:
        self.run = run
        self.reporter = reporter
        self.now = run.clock.now
        self._was_watched = run.copy.is_recorded
        self.client, is_first = run.join(reporter, ends_run=part is Part.OWNER)
        self.part = part if is_first else Part.ADDITION
        self.journal = self.client.journal
        self._number: int | None = None  # among the run's trainings
        self._activation: Activation | None = None
        self._described: defaultdict[Meaning, set[str]] = defaultdict(set)
        self._growing: defaultdict[str, gate.GrowingText] = defaultdict(gate.GrowingText)
        self._models: list[str] = []
        self._last_model: str | None = None

    @property
    def run_id(self) -> str | None:
        """Until the store has made the run: None, or with `MLFLOW_PADDLE_OFFLINE` an offline id."""
        return self.run.copy.id if offline.covers_script() else self.run.copy.stored_id

    @property
    def run_ids(self) -> set[str]:
        """A run that was begun offline has two."""
        return {self.run.copy.key, self.run.copy.id}

    def open(self, extra_tags: Mapping[str, object] | None, *, activates: bool) -> None:
        """Wait a moment for the store to make or reopen the run, or to say what it holds."""
        if self.part is Part.GUEST and not self._was_watched and not self.run.copy.waits():
            self.client.wait_for_run()
        if self.part is not Part.OWNER:
            return
        run, header = self.run, self.journal.header
        is_resumed = bool(header.run_id or header.after)
        if is_resumed:
            self.set_status("RUNNING")
            self.set_given_tags(tags.of_autologging(extra_tags))
        self.client.wait_for_run()
        if stored := self.client.stored_run:
            run.catch_up_with(stored)
        elif not is_resumed:
            self.set_given_tags({offline_ids.RUN_TAG: run.copy.key})
        if activates:
            self._activation = Activation(stored or run.copy.as_run(), is_resumed=is_resumed)
            run.pending_activation = None if stored else self._activation

    def activate_run(self) -> None:
        """Put the store's run in the place of the copy that is active, as soon as there is one."""
        activation = self.run.pending_activation
        if activation and (stored := self.client.stored_run) and activation.replace_with(stored):
            self.run.pending_activation = None
            self.run.catch_up_with(stored)

    def describe_training(self, front_end: str, axis: Axis) -> None:
        found = {tags.FRONT_END: front_end, "paddle.autolog_version": __version__}
        if paddle := sys.modules.get("paddle"):
            found |= {"paddle.version": paddle.__version__, "paddle.device": paddle.get_device()}
        self.set_tags(found)
        self.journal.append(self.run.axis_tags(axis))

    def count_training(self) -> None:
        with self.run.lock:
            self._number = self.run.position.trainings = self.run.position.trainings + 1

    def metric_keys(self, party: Party) -> MetricKeys:
        owners = self.run.copy.metric_owners
        return MetricKeys(self.run.metric_keys, owners, party, self.reporter.warn)

    def log_points(self, points: ops.Points, meaning: Meaning) -> None:
        """Buffer the points; the next other write, or `journal.flush`, takes them to the disk."""
        described = self._described[meaning]
        if not described.issuperset(points.values):
            new = points.values.keys() - described
            marked = {k for k in new if meaning.role == "train" and tags.eval_name(k)}
            owners = self.run.copy.metric_owners
            found = tags.of_meaning(meaning, new - marked, owners)
            found |= tags.of_meaning(meaning._replace(role="eval"), marked, owners)
            self.journal.append(ops.Tags(time=points.time, values=found))
            described |= new
        self.journal.buffer(points)

    def log_params(self, *settings: object, prefix_new_keys: bool = False) -> list[str]:
        """Returns the names of those that held a secret.

        In a later training, those that conflict with the run's get a prefix.
        """
        found = [as_params(each, self.reporter.warn) for each in settings]
        texts = {name: text for each in found for name, text in each.texts.items()}
        if texts:
            with self.run.lock:
                params = ops.Params(
                    time=self.now(),
                    values=self.run.param_keys.applied_to(texts),
                    fit=self._number or 1,
                    apart=prefix_new_keys,
                    overtaken=bool(self._number and self.run.position.trainings > self._number),
                )
                self.journal.append(params)
        return [name for each in found for name in each.withheld]

    def set_tags(self, found: Mapping[str, object]) -> None:
        self.set_given_tags({key: gate.public_text(str(value)) for key, value in found.items()})

    def set_given_tags(self, given: Mapping[str, object]) -> None:
        """For the script's own, and for the plugin's bookkeeping."""
        self.journal.append(ops.Tags(time=self.now(), values=tags.as_text(given)))

    def delete_tag(self, key: str) -> None:
        if key in self.run.copy.tags:
            self._call("delete tag", key=key)

    def _call(self, action: str, **given: object) -> None:
        method, arguments = methods.name_of("run", action), {"run_id": self.run.copy.id, **given}
        self.journal.append(ops.Call(time=self.now(), method=method, arguments=arguments))

    def numbered(self, stem: str, suffix: str) -> str:
        """The name for a file of this training's that must not replace an earlier training's."""
        return f"{stem}_{self._number}{suffix}" if (self._number or 1) > 1 else stem + suffix

    def save_position(self) -> None:
        """Note where the axes stand, for whoever logs to this run next."""
        self.set_given_tags(self.run.position.to_tags(self.now()) | self.run.files.tags())

    def log_dataset(self, dataset: dict[str, Any], context: str) -> None:
        dataset = dataset | {
            "source": json.dumps(gate.public_settings(json.loads(dataset["source"])))
        }
        self.journal.append(ops.DatasetUse(time=self.now(), dataset=dataset, context=context))

    def log_model_inputs(self, model_ids: list[str]) -> None:
        if model_ids:
            inputs = methods.encode(list(map(LoggedModelInput, model_ids)))
            self._call("add inputs", datasets=[], models=inputs)

    def log_text(self, path: str, text: str, *, grows: bool = False) -> None:
        """One that `grows` takes the place of its earlier state, on the disk too."""
        public = self._growing[path].public(text) if grows else gate.public_text(text)
        write = writer_of({path: public.encode(errors="replace")})
        self.run.files.log_own(self.client, "", write, slot=path if grows else None)

    def log_files(self, path: str, write: WriteFiles, slot: str | None = None) -> None:
        """`write` fills the folder `path`. A file goes aside where the script has its path."""
        self.run.files.log_own(self.client, path, _gated(write), slot)

    def log_checkpoint(self, path: str, write: WriteFiles, stamp: int | None) -> None:
        self.run.files.log_checkpoint(self.client, path, _gated(write), stamp)

    def log_given_files(self, path: str, write: WriteFiles, slot: str | None = None) -> None:
        """For the script's own, which go as they are."""
        self.run.files.log_scripts(self.client, path, write, slot)

    def add_given_rows(self, write: WriteFiles) -> None:
        self.run.files.add_rows(self.client, "", write)

    def create_model(self, name: str) -> str:
        """Returns the key by which the journal knows the model."""
        self._models.append(key := offline_ids.new_key())
        fit = self._number or 1
        self.journal.append(ops.CreateModel(time=self.now(), model=key, name=name, fit=fit))
        return key

    def log_model(self, write: WriteFiles, step: int, name: str, made: str | None) -> str:
        """Returns the model's key. Unless it is `made` already, it is made once it has files."""
        self.client.hurry()
        staged = self.client.stage(write)
        self._last_model = model = made or self.create_model(name)
        self.journal.append(
            ops.ModelFiles(time=self.now(), model=model, step=max(step, 0), **staged)
        )
        return model

    def register_model(self, model: str, name: str) -> None:
        self.journal.append(ops.Register(time=self.now(), model=model, name=name))

    def set_status(self, status: str, time: int | None = None) -> None:
        # A run that the script started offline gets its status from the script's own calls.
        is_scripts = self.part is Part.GUEST and offline_ids.is_one(self.run.header.run_key)
        if self.part is Part.ADDITION or is_scripts:
            return
        is_shared = self.part is Part.OWNER and not self.journal.header.ends_run
        self.journal.append(ops.Status(time=time or self.now(), status=status, by_script=is_shared))

    def leave(self, patience: float) -> None:
        """Wait for delivery until `patience` seconds pass without progress."""
        # Were it to wait again, each `evaluate` in an outage would cost a whole timeout.
        is_brief = self.part is Part.ADDITION and self.run.has_undelivered_data
        self.run.leave(self.reporter, min(patience, 1) if is_brief else patience, self._models)

    def release(self) -> None:
        """After `leave`: hand the run and the model over to MLflow's own functions."""
        self._growing.clear()
        if self.part is Part.OWNER:
            self.run.pending_activation = None
            if stored := self.client.stored_run:
                self.run.catch_up_with(stored)
            if self._activation:
                self._activation.end()
            mlflow_fluent.set_last_run_id(self.run.copy.id)
        for key in self._models:
            if model_id := self.client.model_id(key):
                self.run.catalog.note_model_id(offline_ids.of_model(key), model_id)
        if key := self._last_model or "":
            mlflow_fluent.set_last_model_id(self.client.model_id(key) or offline_ids.of_model(key))
