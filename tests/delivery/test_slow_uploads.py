"""An upload is waited for while it advances, and no socket is patched to see that."""

import os
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import mlflow
import paddle
import pytest
import requests
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
from servers import wait_for
from training import fit, prepared

from mlflow_paddle_autolog.delivery import upload_progress

PART = 2**15
SECONDS_FOR_A_PART = 0.4


def socket_classes():
    return [dict(vars(kind)) for kind in (socket.socket, ssl.SSLSocket)]


class _SlowReader(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_PUT(self):
        bucket = self.server.bucket
        for _ in range(0, int(self.headers["Content-Length"]), PART):
            bucket.open.wait(60)
            self.rfile.read(PART)
            bucket.saw.append(socket_classes())
            time.sleep(SECONDS_FOR_A_PART)
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()


@pytest.fixture
def bucket():
    """Takes bytes slowly. Its small buffer keeps the kernel from taking them all at once."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _SlowReader) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, PART)
        uri = f"http://127.0.0.1:{server.server_port}"
        server.bucket = SimpleNamespace(uri=uri, open=threading.Event(), saw=[])
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.bucket
        server.bucket.open.set()
        server.shutdown()


def send_large_files_through(bucket, monkeypatch, parts):
    """As in a multipart upload: the file is not held open, and other threads send the parts."""
    upload = HttpArtifactRepository.log_artifact

    def in_parts(self, file, path=None):
        size = os.path.getsize(file) // parts // PART * PART
        for _ in range(parts if size else 0):
            (
                thread := threading.Thread(target=requests.put, args=(bucket.uri, bytes(size)))
            ).start()
            thread.join()
        upload(self, file, path)

    monkeypatch.setattr(HttpArtifactRepository, "log_artifact", in_parts)


def fit_a_megabyte(flush_timeout):
    mlflow.paddle.autolog(flush_timeout=flush_timeout)
    fit(prepared(paddle.nn.Linear(4, 55_000)), epochs=1)


@pytest.mark.long
@pytest.mark.parametrize("parts", [1, 4])
def test_a_slow_upload_is_waited_for(remote, bucket, spool, said, monkeypatch, parts):
    send_large_files_through(bucket, monkeypatch, parts)
    bucket.open.set()
    before = socket_classes()
    # Half the upload's time, and still enough for any one request to a server on a busy machine.
    fit_a_megabyte(flush_timeout=15 * SECONDS_FOR_A_PART)
    assert (remote.model.status, said, list(spool.iterdir())) == ("READY", [], [])
    assert len(bucket.saw) >= 30 and all(seen == before for seen in bucket.saw)


@pytest.mark.long
def test_an_upload_that_stands_still_is_not(remote, bucket, said, monkeypatch):
    send_large_files_through(bucket, monkeypatch, 1)
    fit_a_megabyte(flush_timeout=1.5)
    assert (bucket.saw, remote.model.status) == ([], "PENDING")
    assert len(said) == 1 and "is not yet delivered" in said[0]


def test_the_scripts_small_talk_is_no_progress(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far, _ = listener.accept()
    with near, far:
        inode, every = os.fstat(near.fileno()).st_ino, upload_progress._connections
        monkeypatch.setattr(upload_progress, "_connections", lambda: {inode: every()[inode]})
        measure = upload_progress.over_network(2**20)
        for _ in range(40):
            near.sendall(bytes(1000))
            far.sendall(far.recv(1000, socket.MSG_WAITALL)[:1])
            near.recv(1)
            assert measure() == 0
        near.sendall(bytes(PART))
        far.recv(PART, socket.MSG_WAITALL)
        wait_for(measure, 10)


def test_where_the_system_does_not_count_a_slow_line_is_assumed(monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, 2, 1000]).__next__)
    monkeypatch.setattr(upload_progress, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(upload_progress, "time", clock)
    measure = upload_progress.over_network(2**20)
    assert [measure(), measure()] == [2 * upload_progress.ASSUMED_BYTES_A_SECOND, 2**20]
