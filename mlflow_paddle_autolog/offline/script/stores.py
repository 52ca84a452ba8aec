"""What MLflow gets in the place of a tracking store or a registry."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

from mlflow import MlflowClient
from mlflow.store.model_registry.abstract_store import AbstractStore as AbstractRegistry
from mlflow.store.tracking.abstract_store import AbstractStore

from ... import offline
from ...delivery import versions
from ...delivery.failures import DependencyPending
from ...delivery.outage import NoAnswer
from ...journal import offline_ids
from ...journal.methods import METHODS, UNKNOWN, name_of
from ..local import effects
from ..local.copies import Copy, run_of
from . import reads
from .request import Request, with_keys_placed
from .session import Session, reporter
from .writes import Write

_READ_PREFIXES = ("get_", "search_", "list_", "batch_get_", "query_")
_QUEUE_CONTROLS = ("end_async_logging", "flush_async_logging", "shut_down_async_logging")


def _must_pass_here(request: Request) -> bool:
    """Whether the call cannot be left to MLflow, whichever run it is about."""
    return offline.covers_script() or request.mentions_offline_ids()


class _StandIn:
    """Passes every call on, and looks only at those in the store's public interface."""

    _interface: ClassVar[type]
    _is_registry: ClassVar[bool]

    def __init__(
        self, open_real: Callable[[], Any], tracking_uri: str, registry_uri: str | None = None
    ) -> None:
        self._open_real = open_real
        self._tracking_uri, self._registry_uri = tracking_uri, registry_uri
        # Opening a database connects to it, and it may be what keeps our run from being made.
        recorded = self._session.recorded_run()
        if not (offline.covers_script() or (recorded and recorded.stored_id is None)):
            self._real = open_real()

    @cached_property
    def _real(self) -> Any:
        return self._open_real()

    @property
    def _session(self) -> Session:
        return Session.of(self._tracking_uri)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """MLflow makes further requests of a server, which it knows by its class."""
        if not self._session.is_offline:
            with suppress(NoAnswer):
                is_open = "_real" in vars(self)
                return type(self._real if is_open else self._session.call(lambda: self._real))
        return type(self)

    def __getattr__(self, name: str) -> Any:
        is_public = name[0] != "_" and callable(getattr(self._interface, name, None))
        method = METHODS.get(name, UNKNOWN)
        is_journaled = method.parameters and method.is_registrys == self._is_registry
        if is_public or is_journaled:  # the interface lacks some that stores have
            return partial(self._handle, name)
        if name.startswith("__") or "_open_real" not in vars(self):  # as while it is being copied
            raise AttributeError(name)
        return getattr(self._real, name)

    def _subjects(self, session: Session, request: Request) -> list[Copy]:
        """The copies of what the call is about."""
        given, catalog = request.given, session.catalog
        found: list[Copy | None] = [
            catalog.owner(str(given[name]))
            for name in ("run_id", "source_run_id", "model_id")
            if given.get(name)
        ]
        if "experiment" in request.method:
            named = offline_ids.of_experiment(str(given.get("experiment_name")))
            found.append(catalog.experiments.get(str(given.get("experiment_id", named))))
        return list(filter(None, found))

    def _is_for_recorded_run(
        self, session: Session, request: Request, subjects: list[Copy]
    ) -> bool:
        if request.what.kind == ("model", "search"):  # as for `runs:/<id>/model`
            return session.recorded_run() is not None
        return any(run and run.is_recorded for run in map(run_of, subjects))

    def _translated(self, session: Session, request: Request) -> Request:
        return request.with_ids(session.ids.in_text)

    def _send(self, session: Session, request: Request, may_repeat: bool) -> Any:
        return session.call(
            lambda: self._translated(session, request).made_on(self._real), may_repeat=may_repeat
        )

    def _handle(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        session, request = self._session, Request.of(self._interface, method, args, kwargs)
        is_read = method.startswith(_READ_PREFIXES)
        if is_read:
            effects.read_spool(session.catalog)
        subjects = self._subjects(session, request)
        must_pass_here = _must_pass_here(request)
        is_known = request.what is not UNKNOWN
        if not (
            must_pass_here or (is_known and self._is_for_recorded_run(session, request, subjects))
        ):
            return request.made_on(self._real)
        send = partial(self._send, session)
        if is_known and not is_read:
            return Write(session, request, subjects, self._registry_uri).perform(send)
        if offline.covers_script() and session.is_offline and not is_read:
            raise session.unavailable(method, "the spool cannot hold this kind of change")

        def perform(send: reads.Send) -> Any:
            if request.what.is_read:
                return reads.perform(session, request, subjects, send)
            return send(request, is_read)

        try:
            return perform(send)
        except (NoAnswer, DependencyPending) as error:
            if must_pass_here:
                raise session.unavailable(method, error) from error
        return perform(lambda request, _: request.made_on(self._real))  # with MLflow's own patience


class _TrackingStore(_StandIn):
    _interface = AbstractStore
    _is_registry = False

    def _handle(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        session = self._session
        if method in _QUEUE_CONTROLS:
            for store in (session.queue, vars(self).get("_real")):
                if store:
                    getattr(store, method)()
            return None
        if method.endswith("_async") and method.removesuffix("_async") in METHODS:
            request = Request.of(self._interface, method, args, kwargs)
            is_watched = _must_pass_here(request) or self._is_for_recorded_run(
                session, request, self._subjects(session, request)
            )
            if is_watched and (run := session.catalog.runs.get(request.given["run_id"])):
                request = with_keys_placed(request, run, reporter().warn)  # in its turn
            return request.made_on(
                session.start_queue(self.log_batch) if is_watched else self._real
            )
        return super()._handle(method, *args, **kwargs)


class _Registry(_StandIn):
    _interface = AbstractRegistry
    _is_registry = True

    def _subjects(self, session: Session, request: Request) -> list[Copy]:
        copy = session.catalog.registered.get(str(request.given.get("name")))
        return [*filter(None, [copy]), *super()._subjects(session, request)]

    def _is_for_recorded_run(
        self, session: Session, request: Request, subjects: list[Copy]
    ) -> bool:
        is_recording = session.recorded_run() is not None
        return is_recording or super()._is_for_recorded_run(session, request, subjects)

    def _translated(self, session: Session, request: Request) -> Request:
        given = request.given
        copy = session.catalog.registered.get(str(given.get("name")))
        version = copy.versions.get(str(given.get("version"))) if copy else None
        if version and version.is_provisional:
            client = MlflowClient(session.uri, self._registry_uri)
            number = versions.number_of(
                client, session.ids, given["name"], version.key, version.source
            )
            request = request.having(version=number)
        return super()._translated(session, request)

    def create_model_version(
        self, *args: Any, local_model_path: str | None = None, **kwargs: Any
    ) -> Any:
        """MLflow reads from this signature whether it may pass `local_model_path`."""
        return self._handle(
            name_of("version", "create"), *args, local_model_path=local_model_path, **kwargs
        )

    def _await_model_version_creation(self, version: Any, seconds: int) -> None:
        if version.status != "READY":
            self._real._await_model_version_creation(version, seconds)


def tracking_store(open_real: Callable[[], Any], uri: str) -> Any:
    return _TrackingStore(open_real, str(uri))


def registry(open_real: Callable[[], Any], tracking_uri: str, registry_uri: str | None) -> Any:
    return _Registry(open_real, str(tracking_uri), registry_uri)
