"""A write goes straight to a store that answers, and otherwise into a journal."""

from collections.abc import Callable
from typing import Any

from mlflow.entities import LoggedModelTag, RunStatus, RunTag
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_ALREADY_EXISTS

from ..delivery.failures import NotYet
from ..delivery.outage import NoAnswer
from ..internals import mlflow_fluent, mlflow_validation
from ..journal import calls, offline_ids
from ..journal import operations as ops
from ..journal.offline_ids import KEY_TAG, RUN_TAG
from ..local import effects, reads
from ..local.copies import Copy, ModelCopy, RunCopy
from . import changes
from .request import Request
from .session import SECONDS_FOR_BACKLOG, Session, reporter

_KEYED = {"create_run": RunTag, "create_logged_model": LoggedModelTag}
# Repeated after an answer was lost, these would be doubled or refused.
_NOT_REPEATABLE = ("create_", "delete_", "restore_", "log_outputs", "log_logged_model_params")


class Write:
    def __init__(
        self, session: Session, request: Request, subjects: list[Copy], registry_uri: str | None
    ) -> None:
        self._session, self._catalog = session, session.catalog
        self._subjects, self._registry_uri = subjects, registry_uri
        self._key = offline_ids.new_key() if request.method in _KEYED else ""
        self._run = self._find_run(request)
        if self._run and request.method in changes.BATCHES:
            request = changes.with_keys_placed(request, self._run, reporter().warn)
        self._request, self._method, self._given = request, request.method, request.given

    def _find_run(self, request: Request) -> RunCopy | None:
        """The run whose journal would take it."""
        given = request.given
        if run_id := given.get("source_run_id") or given.get("run_id"):
            return self._catalog.run(run_id)
        return next((each.run for each in self._subjects if isinstance(each, ModelCopy)), None)

    @property
    def _follows_a_guess(self) -> bool:
        """The script was told that the experiment is absent, so making it must not fail."""
        is_experiment = self._method == "create_experiment"
        return is_experiment and self._given["name"] in self._session.experiments_thought_absent

    def perform(self, send: Callable[[Request, bool], Any]) -> Any:
        try:
            is_behind = any(each.waits() for each in self._subjects)
            if self._session.is_offline or is_behind or self._follows_a_guess:
                return self._journal(may_have_arrived=False)
            try:
                result = send(self._with_key(), self._is_repeatable())
            except (NoAnswer, NotYet) as error:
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
        has_points = self._method in changes.BATCHES and changes.batch_of(self._request)[0]
        return not (has_points or self._method.startswith(_NOT_REPEATABLE))

    def _with_key(self) -> Request:
        """By its key, delivery finds what was made though the answer was lost."""
        if not self._key:
            return self._request
        tags = [tag for tag in self._given.get("tags") or () if tag.key != KEY_TAG]
        return self._request.having(tags=[*tags, _KEYED[self._method](KEY_TAG, self._key)])

    def _note(self, result: Any) -> None:
        catalog = self._catalog
        catalog.note(result)
        if self._method == "create_experiment":
            catalog.experiment(result, self._given["name"])
        elif self._key and (made := catalog.held_as(result)):
            made.is_written_here = made.files.is_complete = True
        elif not self._method.startswith("create_"):
            run = self._run or RunCopy("", None, catalog.experiment("0"))
            run.is_written_here = True
            now = self._session.clock.now()
            for operation in changes.operations_of(catalog, self._request, now):
                effects.apply(catalog, run, None, operation)

    def _journal(self, may_have_arrived: bool) -> Any:
        session, catalog, method, given = self._session, self._catalog, self._method, self._given
        if not (self._run and self._run.is_known and method in changes.BATCHES):
            effects.read_spool(catalog)
        # A version that may have arrived has done so without a key.
        if method == "create_model_version" and not may_have_arrived:
            self._key = offline_ids.new_key()
        operations = self._checked_operations()
        has_settings = given.get("tags") or given.get("artifact_location")
        if method == "create_experiment" and not has_settings:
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
        if self._method == "create_experiment":
            return offline_ids.of_experiment(self._given["name"])
        is_model = self._method == "create_logged_model"
        return offline_ids.of_model(self._key) if is_model else self._key or None

    def _checked_operations(self) -> list[ops.Operation]:
        """Raises what the store would, as far as the copies can tell."""
        catalog, method, now = self._catalog, self._method, self._session.clock.now()
        if self._run and not (self._run.is_known or self._run.stored_id):
            raise self._session.unavailable(method, f"the spool has no run {self._run.id}")
        if self._run and self._run.is_deleted and method != "restore_run":
            raise MlflowException.invalid_parameter_value(
                f"The run {self._run.id} is deleted. Restore it before you write to it."
            )
        if self._run and method in changes.BATCHES:
            batch = mlflow_validation.checked_batch(*changes.batch_of(self._request))
            _refuse_changed_params(self._run, {param.key: str(param.value) for param in batch[1]})
            operations = changes.of_batch(*batch, now)
            reads.mark_repeats(catalog, self._run, operations)
            return operations
        mlflow_validation.check_call(method, self._given)
        if method == "create_run":
            self._run = catalog.add_run(self._new_header())
            return [ops.Tags(time=now, values={RUN_TAG: self._key})]
        if self._follows_a_guess:
            self._session.experiments_thought_absent.discard(self._given["name"])
        else:
            self._refuse_second_of_name()
        request, before = self._request, list[ops.Operation]()
        if method == "create_logged_model":
            name = self._given.get("name") or mlflow_fluent.random_run_name()
            request = request.having(name=name)
        elif method in calls.TO_REGISTRY and not method.startswith("create_"):
            # A run's journal may be what makes it, and this one must not depend on that.
            name = self._given["name"]
            if (copy := catalog.registered.get(name)) and not copy.is_declared:
                method, arguments = "create_registered_model", {"name": name}
                before.append(ops.Call(time=now, method=method, arguments=arguments))
        return before + changes.operations_of(catalog, request, now, self._makes())

    def _refuse_second_of_name(self) -> None:
        name = self._given.get("name")
        if (self._method == "create_registered_model" and name in self._catalog.registered) or (
            self._method == "create_experiment" and self._makes() in self._catalog.experiments
        ):
            kind = self._method.removeprefix("create_").replace("_", " ")
            raise MlflowException(f"The {kind} {name!r} already exists.", RESOURCE_ALREADY_EXISTS)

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
        catalog, method, given = self._catalog, self._method, self._given
        if method == "create_run":
            return run.as_run()
        if method == "update_run_info":
            return run.info()
        if method == "create_experiment":
            return self._makes()
        if method in ("create_logged_model", "finalize_logged_model"):
            return catalog.model(self._makes() or given["model_id"]).as_model()
        if method in ("create_registered_model", "update_registered_model"):
            return reads.ANSWERS["get_registered_model"](catalog, given)
        if method.endswith(("model_version", "model_version_stage")):
            copy = catalog.registered_model(given["name"])
            number = given.get("version") or max(copy.versions, key=int)
            version = copy.versions.get(str(number))
            return version and copy.as_version(version)
        return None


def _refuse_changed_params(run: RunCopy, wanted: dict[str, str]) -> None:
    for key in run.params.clashes(wanted):
        raise MlflowException.invalid_parameter_value(
            f"Changing param values is not allowed. The run {run.id} has {key!r} as "
            f"{run.params.values[key]!r}, so it cannot become {wanted[key]!r}."
        )
