"""Real servers on loopback, and a proxy that breaks the way to them."""

import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import mlflow
import requests
import sqlalchemy


def free_port():
    """Below those that Linux hands out, so that no connection takes it while nothing listens."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(10_000, 32_000)))
            return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


class Service:
    """An `mlflow` command, or another `command`, that listens on a port."""

    def __init__(self, folder, arguments, environment=None, command=None):
        self.port = free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self._log = folder / f"service-{self.port}.log"
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        command = command or [sys.executable, "-m", "mlflow", *arguments, "--workers", "1"]
        with open(self._log, "w") as log:
            self._process = subprocess.Popen(
                [*command, "--host", "127.0.0.1", "--port", str(self.port)],
                cwd=folder,
                env={**os.environ, "PATH": path, **(environment or {})},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with suppress(requests.RequestException):
            return requests.get(f"{self.uri}/health", timeout=5).ok

    def __enter__(self):
        try:
            wait_for(self._answers, 180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def serving_from_requirements(uri, folder):
    needed = mlflow.pyfunc.get_model_dependencies(uri)
    for words in (
        ["venv", "--python", sys.executable, "fresh"],
        ["pip", "install", "--python", "fresh", "-r", needed],
    ):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *words], check=True)
    fresh = Path("fresh/bin").absolute()
    command = [fresh / "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
    return Service(folder, [], {"PATH": f"{fresh}{os.pathsep}{os.defpath}"}, command)


def own_database(uri):
    """A new database on the same PostgreSQL server, since test workers run side by side."""
    name = f"mlflow_{uuid.uuid4().hex}"
    engine = sqlalchemy.create_engine(uri, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(f"CREATE DATABASE {name}"))
    engine.dispose()
    return engine.url.set(database=name).render_as_string(hide_password=False)


class MlflowServer(Service):
    def __init__(self, folder, backend=None):
        backend = backend or f"sqlite:///{folder / 'server.db'}"
        where = ["--backend-store-uri", backend, "--artifacts-destination", str(folder / "files")]
        super().__init__(folder, ["server", *where])


class JsonError(NamedTuple):
    """A gateway's own answer, which lacks MLflow's `error_code` unless `body` has one."""

    status: int
    retry_after: str | None = None
    body: dict | None = None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in headers:
            if name.lower() in ("content-type", "retry-after"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _relay(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path, dict(self.headers)))
        fault = proxy.fault(self.command, self.path, body)
        time.sleep(proxy.delay)
        if fault == "hang":
            proxy.closing.wait(120)
        elif fault == "login page":
            self._reply(200, b"<html>Please sign in</html>", [("Content-Type", "text/html")])
        elif isinstance(fault, JsonError):
            headers = {"Content-Type": "application/json", "Retry-After": fault.retry_after}
            text = json.dumps(fault.body or {"message": "injected"})
            self._reply(fault.status, text.encode(), [each for each in headers.items() if each[1]])
        elif isinstance(fault, int):
            self._reply(fault, b"injected")
        elif fault != "drop":
            upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream, timeout=120)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            answer = response.read()
            upstream.close()
            if fault != "lose reply":
                with suppress(ConnectionError):
                    self._reply(response.status, answer, response.getheaders())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay


class FaultyProxy:
    """`fault(method, path, body)` gives None, an HTTP status, a `JsonError` or a fault's name.

    The names are "drop", "hang", "lose reply" and "login page".
    """

    def __init__(self, upstream):
        self.upstream = upstream
        self.port = free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        self.delay = 0
        self.requests = []
        self.closing = threading.Event()
        self._server = None
        self.always(None)

    def always(self, fault):
        self.fault = lambda method, path, body: fault

    def up(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.proxy = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def down(self):
        """Refuse connections."""
        if self._server:
            self._server.shutdown()
            self._server.socket.close()
            self._server = None

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.down()
