"""Copies of registered models and of the versions that were made here."""

from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import model_registry as entities

from ... import offline
from ...journal import offline_ids
from ...journal.methods import Method
from .copies import Copy, ModelCopy, change_tags

# In an outage, the script may still mean the registry's own versions by their numbers.
FIRST_NUMBER_IN_OUTAGE = 1_000_001


@dataclass(eq=False)
class Version:
    number: str
    source: str
    created: int
    is_provisional: bool  # the registry will give it a number of its own
    key: str | None = None
    model: ModelCopy | None = None
    run_id: str | None = None
    description: str | None = None
    stage: str = "None"
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        """What a journal calls it."""
        return offline_ids.of_version(self.key, self.source) if self.is_provisional else self.number


class RegisteredCopy(Copy):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.created = name, 0
        self.is_declared = False  # the registry has it, or the journal of its changes makes it
        self.description: str | None = None
        self.tags: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.versions: dict[str, Version] = {}

    def next_number(self) -> str:
        first = 1 if offline.is_forced() else FIRST_NUMBER_IN_OUTAGE
        return str(max([first, *(int(number) + 1 for number in self.versions.copy())]))

    def referred_to(self, reference: object) -> Version | None:
        found = [each for each in self.versions.copy().values() if each.reference == reference]
        return found[-1] if found else None

    def change(self, method: Method, given: dict[str, Any], version: Version | None) -> None:
        """Take in a call to the registry."""
        changed: Any = version if method.subject == "version" else self
        if method.action == "set alias":
            self.aliases[given["alias"]] = version.number if version else str(given["version"])
        elif method.action == "delete alias":
            self.aliases.pop(given["alias"], None)
        elif changed is None:
            return
        elif "stage" in given:
            stage = str(given["stage"]).capitalize()
            for other in self.versions.values() if given.get("archive_existing_versions") else ():
                other.stage = "Archived" if other.stage == stage else other.stage
            changed.stage = stage
        else:
            change_tags(changed.tags, given)
            changed.description = given.get("description") or changed.description

    def as_version(self, version: Version) -> entities.ModelVersion:
        model = version.model
        return entities.ModelVersion(
            *(self.name, version.number, version.created, version.created, version.description),
            current_stage=version.stage,
            source=f"models:/{model.id}" if model else version.source,
            run_id=model.run.id if model and model.run else version.run_id,
            tags=[entities.ModelVersionTag(*tag) for tag in version.tags.items()],
            aliases=[alias for alias, number in self.aliases.items() if number == version.number],
            model_id=model.id if model else None,
        )

    def latest_versions(self, stages: list[str] | None = None) -> list[entities.ModelVersion]:
        ordered = sorted(self.versions.values(), key=lambda version: int(version.number))
        latest = {version.stage: version for version in ordered}
        wanted = [stage.capitalize() for stage in stages or latest]
        return [self.as_version(latest[stage]) for stage in wanted if stage in latest]

    def as_registered_model(self) -> entities.RegisteredModel:
        return entities.RegisteredModel(
            *(self.name, self.created, self.created, self.description, self.latest_versions()),
            tags=[entities.RegisteredModelTag(*tag) for tag in self.tags.items()],
            aliases=[entities.RegisteredModelAlias(*alias) for alias in self.aliases.items()],
        )
