import collections.abc
import logging
import os
import re
import uuid
from types import SimpleNamespace

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
    MLFLOW_ALLOW_FILE_STORE="true",
    ORT_DISABLE_TELEMETRY="1",
    PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK="True",
)

# Before Paddle: 2.6.2 can crash the interpreter in the other order.
import mlflow
import pytest
from mlflow.utils.autologging_utils import AUTOLOGGING_INTEGRATIONS
from servers import FaultyProxy, MlflowServer, own_database
from stores import Store

from mlflow_paddle_autolog import faults
from mlflow_paddle_autolog.delivery import client
from mlflow_paddle_autolog.delivery.outage import StoreHealth
from mlflow_paddle_autolog.offline.local.catalog import Catalog
from mlflow_paddle_autolog.offline.script.session import Session

# PaddleTS's wheel imports this from where Python 3.9 had it.
collections.Iterable = collections.abc.Iterable


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail tests that would be skipped")
    parser.addoption("--schedules", type=int, default=8, help="of faults, in test_chaos.py")
    parser.addoption("--networks", type=int, default=24, help="in test_awkward_networks.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def swallowed(monkeypatch):
    """Our own faults never stop training, so here they fail the test, unless it takes them."""
    errors = []
    monkeypatch.setattr(faults.Reporter, "on_fault", errors.append)
    monkeypatch.setattr(faults.once_per_process, "_said", set())
    yield errors
    if errors:
        raise errors[0]


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = dict(os.environ)
    os.environ["MLFLOW_PADDLE_SPOOL_DIR"] = str(tmp_path / "spool")
    yield tmp_path / "spool"
    # Each test stands for a process of its own.
    with monkeypatch.context() as ending:
        ending.setenv("MLFLOW_PADDLE_OFFLINE", "1")
        Session.finish_all()
    for known in (
        Session._all,
        Catalog._all,
        StoreHealth._all,
        client.QueueingClient._unfinished,
    ):
        known.clear()
    mlflow.paddle.autolog(disable=True)
    AUTOLOGGING_INTEGRATIONS["paddle"] = {}
    mlflow.tracking.fluent._active_run_stack.get().clear()
    mlflow.tracking.fluent._active_experiment_id = None
    mlflow.set_tracking_uri(None)
    monkeypatch.undo()  # or it would bring back the variables that a fixture had set
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def said():
    """The warnings that the plugin gave."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    faults.logger.addHandler(handler)
    yield messages
    faults.logger.removeHandler(handler)


def _in_own_experiment(request, uri, artifacts=None):
    name = re.sub(r"\W", "_", request.node.name)[:60] + uuid.uuid4().hex[:8]
    store = Store(uri, name)
    store.client.create_experiment(name, artifacts)
    mlflow.set_tracking_uri(uri)
    os.environ["MLFLOW_EXPERIMENT_NAME"] = name
    return store


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"


@pytest.fixture
def store(request, database, tmp_path, spool):
    """A real SQLite store, with an experiment of the test's own."""
    return _in_own_experiment(request, database, (tmp_path / "artifacts").as_uri())


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    backend = os.environ.get("TEST_BACKEND_URI")
    with MlflowServer(tmp_path_factory.mktemp("server"), backend and own_database(backend)) as up:
        yield up


@pytest.fixture
def remote(request, server, spool):
    """A real `mlflow server`, read directly."""
    return _in_own_experiment(request, server.uri)


@pytest.fixture
def proxy(server, remote):
    """The way to `remote` for everything that logs."""
    with FaultyProxy(server.port) as between:
        mlflow.set_tracking_uri(between.uri)
        yield between


@pytest.fixture
def run_opens_first(monkeypatch):
    """Training waits for its run, however busy the machine is."""
    monkeypatch.setattr(client, "SECONDS_TO_OPEN", 60)


@pytest.fixture
def no_fork(monkeypatch):
    """As on a GPU, on macOS or on Windows."""
    monkeypatch.setattr("mlflow_paddle_autolog.model.live.other_threads_are_quiet", lambda: False)


@pytest.fixture
def static_mode():
    import paddle

    paddle.enable_static()
    with (
        paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()),
        paddle.static.scope_guard(paddle.static.Scope()),
    ):
        yield
    paddle.disable_static()


@pytest.fixture
def loss_scaler(monkeypatch):
    """A real one. Paddle would switch it off on a CPU, where its kernels work all the same."""
    import paddle

    with monkeypatch.context() as making:
        on_gpu = SimpleNamespace(is_gpu_place=lambda: True)
        tracer = SimpleNamespace(_expected_place=on_gpu)
        making.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", lambda: tracer)
        scaler = paddle.amp.GradScaler(init_loss_scaling=1024.0, decr_every_n_nan_or_inf=2)
    monkeypatch.setattr(paddle.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16")
    return scaler
