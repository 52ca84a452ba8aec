"""A write goes straight to a store that answers, and otherwise into a journal."""

from collections.abc import Callable
from functools import cache
from typing import Any

from mlflow.entities import LoggedModelTag, RunStatus, RunTag
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_ALREADY_EXISTS

from ...delivery.failures import DependencyPending
from ...delivery.outage import NoAnswer
from ...journal import methods, offline_ids
from ...journal import operations as ops
from ...journal.offline_ids import KEY_TAG, RUN_TAG
from ...runs.reader import metric_history
from ...upstream import mlflow_fluent, mlflow_store
from ..local import effects
from ..local.catalog import Catalog
from ..local.copies import Copy, ModelCopy, RunCopy
from .request import Request, batch_of, of_batch, operations_of, with_keys_placed
from .session import SECONDS_FOR_BACKLOG, Session, reporter

_KEY_TAGS = {"run": RunTag, "model": LoggedModelTag}


class Write:
    def __init__(
        self, session: Session, request: Request, subjects: list[Copy], registry_uri: str | None
    ) -> None:
        self._session, self._catalog = session, session.catalog
        self._subjects, self._registry_uri = subjects, registry_uri
        self._method = method = request.what
        self._creates = method.subject if method.action == "create" else None
        self._is_batch = method.action == "log"
        self._key = offline_ids.new_key() if self._creates in _KEY_TAGS else ""
        self._run = self._find_run(request)
        if self._run and self._is_batch:
            request = with_keys_placed(request, self._run, reporter().warn)
        self._request, self._given = request, request.given

    def _find_run(self, request: Request) -> RunCopy | None:
        """The run whose journal would take it."""
        given = request.given
        if run_id := given.get("source_run_id") or given.get("run_id"):
            return self._catalog.run(run_id)
        return next((each.run for each in self._subjects if isinstance(each, ModelCopy)), None)

    @property
    def _follows_a_guess(self) -> bool:
        """The script was told that the experiment is absent, so making it must not fail."""
        is_experiment = self._creates == "experiment"
        return is_experiment and self._given["name"] in self._session.experiments_thought_absent

    def perform(self, send: Callable[[Request, bool], Any]) -> Any:
        try:
            is_behind = any(each.waits() for each in self._subjects)
            if self._session.is_offline or is_behind or self._follows_a_guess:
                return self._journal(may_have_arrived=False)
            try:
                result = send(self._with_key(), self._is_repeatable())
            except (NoAnswer, DependencyPending) as error:
                may_have_arrived = isinstance(error, NoAnswer)
            else:
                with reporter().guard("a copy for use offline"):
                    self._note(result)
                return result
            return self._journal(may_have_arrived)
        finally:
            status = self._given.get("run_status")
            if self._run and status is not None and RunStatus.is_terminated(status):
                self._session.let_go(self._run)

    def _is_repeatable(self) -> bool:
        has_points = self._is_batch and batch_of(self._request)[0]
        return self._method.is_repeatable and not has_points

    def _with_key(self) -> Request:
        """By its key, delivery finds what was made though the answer was lost."""
        if not self._key:
            return self._request
        tags = [tag for tag in self._given.get("tags") or () if tag.key != KEY_TAG]
        return self._request.having(
            tags=[*tags, _KEY_TAGS[self._method.subject](KEY_TAG, self._key)]
        )

    def _note(self, result: Any) -> None:
        catalog = self._catalog
        catalog.note(result)
        if self._creates == "experiment":
            catalog.experiment(result, self._given["name"])
        elif self._key and (made := catalog.held_as(result)):
            made.is_written_here = made.files.is_complete = True
        elif not self._creates:
            run = self._run or RunCopy("", None, catalog.experiment("0"))
            run.is_written_here = True
            now = self._session.clock.now()
            for operation in operations_of(catalog, self._request, now):
                effects.apply(catalog, run, None, operation)

    def _journal(self, may_have_arrived: bool) -> Any:
        session, catalog, given = self._session, self._catalog, self._given
        if not (self._run and self._run.is_known and self._is_batch):
            effects.read_spool(catalog)
        # A version that may have arrived has done so without a key.
        if self._creates == "version" and not may_have_arrived:
            self._key = offline_ids.new_key()
        operations = self._checked_operations()
        has_settings = given.get("tags") or given.get("artifact_location")
        if self._creates == "experiment" and not has_settings:
            catalog.experiment(self._makes() or "").is_promised = True  # its first run will make it
            return self._makes()
        if may_have_arrived:
            operations.insert(0, ops.Unconfirmed(time=session.clock.now()))
        with session.writing_to(run := session.run_of(self._run, self._registry_uri)) as client:
            for operation in operations:
                client.journal.append(operation)
        if may_have_arrived and not session.is_offline:
            client.flush(SECONDS_FOR_BACKLOG, SECONDS_FOR_BACKLOG)  # readable at once, if it can be
        return self._result(run.copy)

    def _makes(self) -> str | None:
        if self._creates == "experiment":
            return offline_ids.of_experiment(self._given["name"])
        is_model = self._creates == "model"
        return offline_ids.of_model(self._key) if is_model else self._key or None

    def _checked_operations(self) -> list[ops.Operation]:
        """Raises what the store would, as far as the copies can tell."""
        catalog, method, now = self._catalog, self._method, self._session.clock.now()
        if self._run and not (self._run.is_known or self._run.stored_id):
            raise self._session.unavailable(
                self._request.method, f"the spool has no run {self._run.id}"
            )
        if self._run and self._run.is_deleted and method.action != "restore":
            raise MlflowException.invalid_parameter_value(
                f"The run {self._run.id} is deleted. Restore it before you write to it."
            )
        if self._run and self._is_batch:
            batch = mlflow_store.checked_batch(*batch_of(self._request))
            _refuse_changed_params(self._run, {param.key: str(param.value) for param in batch[1]})
            operations = of_batch(*batch, now)
            _mark_repeats(catalog, self._run, operations)
            return operations
        mlflow_store.check_call(*method.kind, self._given)
        if self._creates == "run":
            self._run = catalog.add_run(self._new_header())
            return [ops.Tags(time=now, values={RUN_TAG: self._key})]
        if self._follows_a_guess:
            self._session.experiments_thought_absent.discard(self._given["name"])
        else:
            self._refuse_second_of_name()
        request, before = self._request, list[ops.Operation]()
        if self._creates == "model":
            name = self._given.get("name") or mlflow_fluent.random_run_name()
            request = request.having(name=name)
        elif method.is_registrys and not self._creates:
            # A run's journal may be what makes it, and this one must not depend on that.
            name = self._given["name"]
            if (copy := catalog.registered.get(name)) and not copy.is_declared:
                create = methods.name_of("registered model", "create")
                before.append(ops.Call(time=now, method=create, arguments={"name": name}))
        return before + operations_of(catalog, request, now, self._makes())

    def _refuse_second_of_name(self) -> None:
        name, creates = self._given.get("name"), self._creates
        if (creates == "registered model" and name in self._catalog.registered) or (
            creates == "experiment" and self._makes() in self._catalog.experiments
        ):
            raise MlflowException(
                f"The {creates} {name!r} already exists.", RESOURCE_ALREADY_EXISTS
            )

    def _new_header(self) -> ops.Header:
        given = self._given
        tags = {tag.key: tag.value for tag in given.get("tags") or () if tag.key != KEY_TAG}
        name = given.get("run_name") or tags.get("mlflow.runName")
        experiment_id = given.get("experiment_id")
        return ops.Header(
            tracking_uri="",
            run_key=self._key,
            run_name=name or mlflow_fluent.random_run_name(),
            start_time=given.get("start_time") or self._session.clock.now(),
            tags={"mlflow.user": given.get("user_id") or "unknown"} | tags | {RUN_TAG: self._key},
            experiment_id=None if experiment_id is None else str(experiment_id),
        )

    def _result(self, run: RunCopy) -> Any:
        catalog, given = self._catalog, self._given
        if self._method.action not in ("create", "update"):
            return None
        match self._method.subject:
            case "run":
                return run.as_run() if self._creates else run.info()
            case "experiment":
                return self._makes()
            case "model":
                return catalog.model(self._makes() or given["model_id"]).as_model()
            case "registered model":
                return catalog.registered_model(given["name"]).as_registered_model()
        copy = catalog.registered_model(given["name"])
        version = copy.versions.get(str(given.get("version") or max(copy.versions, key=int)))
        return version and copy.as_version(version)


def _mark_repeats(catalog: Catalog, run: RunCopy, operations: list[ops.Operation]) -> None:
    """`log_model` logs points of the run once more, with the id of its new model."""

    @cache
    def places(key: str) -> set[tuple[int, int]]:
        return {(point.timestamp, point.step) for point in metric_history(catalog, run, key)}

    for points in operations:
        if isinstance(points, ops.Points) and points.model:
            is_older = points.time <= catalog.model(offline_ids.of_model(points.model)).created
            place = points.time, points.step
            points.again = is_older and all(place in places(key) for key in points.values)


def _refuse_changed_params(run: RunCopy, wanted: dict[str, str]) -> None:
    for key in run.params.clashes(wanted):
        raise MlflowException.invalid_parameter_value(
            f"Changing param values is not allowed. The run {run.id} has {key!r} as "
            f"{run.params.values[key]!r}, so it cannot become {wanted[key]!r}."
        )
