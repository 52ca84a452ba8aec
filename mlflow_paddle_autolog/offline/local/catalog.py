"""All the copies that belong to one store, under every id that each of them has."""

from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

from mlflow import entities
from mlflow.entities import model_registry

from ...delivery import delivered_runs, targets
from ...journal import offline_ids
from ...journal.offline_ids import KEY_TAG
from ...journal.operations import Header
from ...journal.reader import Journal
from ...upstream import mlflow_fluent, mlflow_store, store_hooks
from .copies import ArtifactOwner, ExperimentCopy, ModelCopy, RunCopy
from .registry import RegisteredCopy, Version


class Catalog:
    _all: ClassVar[dict[tuple[str, str | None], "Catalog"]] = {}

    @classmethod
    def of(cls, tracking_uri: str) -> "Catalog":
        key = targets.storable(tracking_uri), mlflow_store.current_workspace()
        return cls._all.get(key) or cls._all.setdefault(key, cls(*key))

    def __init__(self, tracking_uri: str, workspace: str | None) -> None:
        self.tracking_uri, self.workspace = tracking_uri, workspace
        self.experiments: dict[str, ExperimentCopy] = {}
        self.runs: dict[str, RunCopy] = {}
        self.models: dict[str, ModelCopy] = {}
        self.registered: dict[str, RegisteredCopy] = {}
        self.has_read_notes = False
        self.settled_journals: set[str] = set()  # there is nothing to read in these
        self.others_journals: dict[str, tuple[Journal, int]] = {}  # with the offset reached
        self._located: dict[str, ArtifactOwner] = {}

    def is_destination_of(self, source: Journal | delivered_runs.Note) -> bool:
        header = source.header
        return (header.tracking_uri, header.workspace) == (self.tracking_uri, self.workspace)

    def owner(self, identifier: str) -> RunCopy | ModelCopy | None:
        return self.runs.get(identifier) or self.models.get(identifier)

    def owner_of_location(self, uri: str) -> tuple[ArtifactOwner | None, str]:
        """Whose artifacts a URI names, and the path among them."""
        if match := offline_ids.LOCATION.match(uri):
            return self.owner(match["id"]), uri[match.end() :]
        root = uri
        while root and root not in self._located:
            root = root.rpartition("/")[0]
        return self._located.get(root), uri[len(root) :]

    # These four make an empty copy of what has none yet.

    def experiment(self, identifier: str, name: str | None = None) -> ExperimentCopy:
        if identifier not in self.experiments:
            offline_name = offline_ids.experiment_name(identifier)
            name = offline_name or name or store_hooks.experiment_name(identifier) or ""
            copy = self.experiments.get(offline_ids.of_experiment(name)) if name else None
            copy = copy if copy and not copy.stored_id else ExperimentCopy(name)
            self.experiments[identifier] = copy
            if offline_name is None:
                self.link_experiment(copy, identifier)
        return self.experiments[identifier]

    def run(self, run_id: str) -> RunCopy:
        if run_id not in self.runs:
            stored_id = None if offline_ids.is_one(run_id) else run_id
            self.runs.setdefault(run_id, RunCopy(run_id, stored_id, ExperimentCopy("", "0")))
        return self.runs[run_id]

    def model(self, model_id: str) -> ModelCopy:
        if model_id not in self.models:
            stored_id = None if offline_ids.is_one(model_id) else model_id
            self.models.setdefault(
                model_id, ModelCopy(model_id, stored_id, ExperimentCopy("", "0"))
            )
        return self.models[model_id]

    def registered_model(self, name: str) -> RegisteredCopy:
        return self.registered.get(name) or self.registered.setdefault(name, RegisteredCopy(name))

    def link_experiment(self, copy: ExperimentCopy, stored_id: str) -> None:
        copy.stored_id, self.experiments[stored_id] = stored_id, copy
        if copy.name:
            self.experiments[offline_id := offline_ids.of_experiment(copy.name)] = copy
            mlflow_fluent.replace_experiment_id(offline_id, stored_id)

    def add_run(self, header: Header) -> RunCopy:
        """The run that a journal makes or continues."""
        copy = self.runs.get(header.run_key) or self.run(header.run_id or header.run_key)
        self.runs[header.run_key] = copy
        if not copy.is_known:
            name = header.experiment_name
            named = offline_ids.of_experiment(name) if name else None
            identifier = header.experiment_id or named or mlflow_store.default_experiment_id()
            copy.experiment = self.experiment(identifier, name)
            copy.is_known = copy.files.is_complete = copy.stored_id is None
            copy.start_time = header.start_time
            copy.tags = header.tags | {"mlflow.runName": header.run_name} | copy.tags
        copy.is_written_here, copy.experiment.is_promised = True, False
        return copy

    def add_delivered_run(self, note: delivered_runs.Note) -> None:
        """Its experiment stays the one that its journals named, as the next ones will."""
        header, info = note.header, note.run.info
        is_new = not (header.run_key in self.runs or info.run_id in self.runs)
        if is_new and self.is_destination_of(note):
            copy = self.add_run(header)
            copy.take_in(note.run, is_older=False)
            copy.files.is_complete, copy.may_be_stale = False, note.store == self.tracking_uri
            self.runs[info.run_id] = self._located[info.artifact_uri] = copy

    def header_for(self, copy: RunCopy) -> Header:
        experiment = copy.experiment
        return Header(
            tracking_uri="",
            run_key=copy.key,
            run_name=copy.tags.get("mlflow.runName") or copy.id,
            start_time=copy.start_time,
            run_id=copy.stored_id,
            tags={key: value for key, value in copy.tags.items() if key != KEY_TAG},
            experiment_id=experiment.id,
            experiment_name=experiment.name or store_hooks.experiment_name(experiment.id),
        )

    def follow(self, journal: Journal, copy: RunCopy) -> None:
        """For a journal of this process, whose operations are applied as they are written."""
        self.settled_journals.add(journal.name)
        copy.journals.append(journal)
        copy.is_written_here, copy.may_be_stale = True, False

    def note(self, stored: object) -> None:
        """Take in what the store answered."""
        if isinstance(stored, entities.Run):
            self.note_run(stored)
        elif isinstance(stored, entities.LoggedModel):
            self._note_model(stored)
        elif isinstance(stored, entities.Experiment):
            self.experiment(stored.experiment_id, stored.name).take_in(stored)
            self.link_experiment(self.experiments[stored.experiment_id], stored.experiment_id)
        elif isinstance(stored, model_registry.RegisteredModel):
            self._note_registered(stored)
        elif isinstance(stored, model_registry.ModelVersion):
            self._note_version(stored)

    def note_run(self, stored: entities.Run) -> RunCopy:
        copy = self.held_as(stored) or self.run(stored.info.run_id)
        assert isinstance(copy, RunCopy)
        self.note_opened(copy, stored, is_older=copy.waits())
        return copy

    def note_opened(self, copy: RunCopy, stored: entities.Run, is_older: bool = True) -> None:
        info = stored.info
        if not copy.experiment.stored_id:
            self.link_experiment(copy.experiment, info.experiment_id)
        copy.experiment = self.experiment(info.experiment_id)
        copy.take_in(stored, is_older=is_older)
        self.runs[info.run_id] = self._located[info.artifact_uri] = copy
        for output in stored.outputs.model_outputs if stored.outputs else ():
            copy.outputs.setdefault(self.model(output.model_id), output.step)

    def note_model_id(self, offline_id: str, stored_id: str) -> None:
        self.models[stored_id] = copy = self.model(offline_id)
        copy.stored_id = stored_id

    def held_as(self, stored: entities.Run | entities.LoggedModel) -> RunCopy | ModelCopy | None:
        if isinstance(stored, entities.Run):
            # A copy of a run's tags on another run must not make them one.
            keyed = self.runs.get(stored.data.tags.get(KEY_TAG, ""))
            return self.runs.get(stored.info.run_id) or (
                keyed if keyed and not keyed.stored_id else None
            )
        model = self.models.get(offline_ids.of_model(stored.tags.get(KEY_TAG, "")))
        is_it = model and model.stored_id in (None, stored.model_id)
        return model if is_it else self.models.get(stored.model_id)

    def _note_model(self, stored: entities.LoggedModel) -> None:
        copy = self.held_as(stored) or self.model(stored.model_id)
        assert isinstance(copy, ModelCopy)
        run = self.run(stored.source_run_id) if stored.source_run_id else None
        copy.begin(stored.name, stored.creation_timestamp, run)
        copy.experiment = self.experiment(stored.experiment_id)
        copy.take_in(stored)
        self.models[stored.model_id] = self._located[stored.artifact_location] = copy

    def _note_registered(self, stored: model_registry.RegisteredModel) -> None:
        copy = self.registered_model(stored.name)
        copy.is_declared, copy.created = True, stored.creation_timestamp or 0
        if not copy.waits():
            copy.description, copy.tags = stored.description, dict(stored.tags)
            copy.aliases = {alias: str(number) for alias, number in stored.aliases.items()}

    def _note_version(self, stored: model_registry.ModelVersion) -> None:
        number, copy = str(stored.version), self.registered_model(stored.name)
        copy.is_declared = True
        if not (number in copy.versions and (copy.versions[number].is_provisional or copy.waits())):
            with suppress(ValueError):  # a registry may number its versions otherwise
                copy.versions[str(int(number))] = Version(
                    *(number, stored.source, stored.creation_timestamp, False),
                    model=self.models.get(stored.source.removeprefix("models:/")),
                    run_id=stored.run_id,
                    description=stored.description,
                    stage=stored.current_stage or "None",
                    tags=dict(stored.tags),
                )

    def versions(self) -> Iterator[tuple[RegisteredCopy, Version]]:
        for copy in list(self.registered.values()):
            yield from ((copy, version) for version in list(copy.versions.values()))
