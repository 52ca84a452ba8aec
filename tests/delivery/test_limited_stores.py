"""Artifact stores that list no sizes, may not be listed or read, or replace no file."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import mlflow
import pytest
import servers
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
from servers import wait_for
from training import fit, prepared, weights

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import artifacts
from mlflow_paddle_autolog.delivery.artifacts import Uploader
from mlflow_paddle_autolog.delivery.progress import Progress
from mlflow_paddle_autolog.delivery.retries import Retries
from mlflow_paddle_autolog.upstream import mlflow_store

pytestmark = pytest.mark.delivery
FILES = "/api/2.0/mlflow-artifacts/artifacts"


def is_listing(method, path):
    return method == "GET" and urlsplit(path).path == FILES


def uploads(proxy):
    return Counter(path for method, path, _ in proxy.requests if method == "PUT")


def refusing_overwrites(proxy, status, first=None):
    """`first` is what happens to the first upload of each file."""
    return lambda method, path, body: (
        (status if uploads(proxy)[path] > 1 else first) if method == "PUT" else None
    )


def assert_has_version(remote, spool):
    assert (remote.model.status, len(remote.versions(remote.experiment))) == ("READY", 1)
    assert list(spool.iterdir()) == []


@pytest.mark.parametrize(
    "limit",
    [
        "no listing",
        pytest.param("no sizes", marks=pytest.mark.long),
        pytest.param("no reading", marks=pytest.mark.long),
    ],
)
def test_each_file_is_sent_once(remote, proxy, spool, said, monkeypatch, limit):
    listing = HttpArtifactRepository.list_artifacts

    def without_sizes(*args):
        return [mlflow.entities.FileInfo(each.path, each.is_dir, -1) for each in listing(*args)]

    if limit == "no sizes":
        monkeypatch.setattr(HttpArtifactRepository, "list_artifacts", without_sizes)
    elif limit == "no listing":
        proxy.fault = lambda method, path, body: 403 if is_listing(method, path) else None
    else:
        proxy.fault = lambda method, path, body: 403 if method == "GET" and FILES in path else None
    mlflow.paddle.autolog(registered_model_name=remote.experiment)
    fit()
    assert_has_version(remote, spool)
    assert (set(uploads(proxy).values()), said) == ({1}, [])


@pytest.mark.long
@pytest.mark.parametrize("answer", ["login page", 200])
def test_a_false_success_is_caught_without_a_listing(remote, proxy, spool, answer):
    proxy.fault = lambda method, path, body: (
        403 if is_listing(method, path) else answer if method == "PUT" else None
    )
    mlflow.paddle.autolog(registered_model_name=remote.experiment, flush_timeout=2)
    fit()
    assert remote.versions(remote.experiment) == [] and list(spool.rglob("*.pdiparams"))


@pytest.mark.long
def test_a_lost_reply_from_a_store_that_replaces_nothing(remote, proxy, spool, said):
    refuse = refusing_overwrites(proxy, 409, first="lose reply")
    proxy.fault = lambda method, path, body: (
        refuse(method, path, body) if "MLmodel" in path else None
    )
    mlflow.paddle.autolog(registered_model_name=remote.experiment)
    fit()
    assert_has_version(remote, spool)
    assert (max(uploads(proxy).values()), said) == (2, [])


@pytest.fixture
def uploader(remote, proxy):
    run = remote.client.create_run(
        remote.client.get_experiment_by_name(remote.experiment).experiment_id
    )
    to = SimpleNamespace(
        retries=Retries(is_fresh=True),
        progress=Progress(proxy.uri),
        target=SimpleNamespace(tracking_uri=proxy.uri),
        store=mlflow_store.open_store(proxy.uri),
        run_id=run.info.run_id,
        opened_run=run,
    )
    return lambda: (to.retries.forget_requests(), Uploader(to, run.info.artifact_uri))[1]


def test_files_get_the_given_names_and_a_folder_is_listed_once(remote, proxy, uploader):
    Path("local").write_text("one")
    sender = uploader()
    assert sender.holds("notes/a.txt") is False
    sender.send_files({"notes/a.txt": Path("local"), "notes/b.txt": Path("local")})
    assert [sender.holds(f"notes/{name}.txt") for name in "abc"] == [True, True, False]
    assert sum(is_listing(method, path) for method, path, _ in proxy.requests) == 2
    assert remote.file("notes/b.txt").read_text() == "one"
    proxy.always(403)
    assert uploader().holds("notes/a.txt") is None


@pytest.mark.parametrize("status", [403, 409, 412])
def test_a_file_that_cannot_be_replaced_gets_revisions(remote, proxy, uploader, said, status):
    proxy.fault = refusing_overwrites(proxy, status)
    for text in ("first", "second", "third"):
        uploader().send_text("notes/a.txt", text)
    newest = artifacts.newest_revision("notes/a.txt", remote.run.data.tags)
    assert [remote.file(path).read_text() for path in ("notes/a.txt", newest)] == ["first", "third"]
    assert len(said) == 1 and "does not replace files" in said[0]


@pytest.mark.long
def test_the_newest_checkpoint_is_found_among_revisions(remote, proxy, spool):
    proxy.fault = refusing_overwrites(proxy, 409)
    mlflow.paddle.autolog(checkpoint_save_last=True, log_models=False)
    with mlflow.start_run():
        fit(epochs=1)
        last = weights(fit(epochs=1))
    assert (cli.main(["sync"]), list(spool.iterdir())) == (0, [])
    assert weights(mlflow.paddle.load_checkpoint(prepared())) == last


def add_row(number):
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_table({"n": [number]}, "rows")


def rows_in(remote, path="rows.json"):
    newest = remote.file(artifacts.newest_revision(path, remote.run.data.tags))
    return [number for [number] in json.loads(newest.read_text())["data"]]


@pytest.mark.long
def test_rows_are_added_to_the_newest_revision_of_a_table(remote, proxy):
    proxy.fault = refusing_overwrites(proxy, 409)
    with mlflow.start_run():
        for number in range(3):
            add_row(number)
    assert rows_in(remote) == [0, 1, 2]


@pytest.mark.long
@pytest.mark.parametrize(("method", "statuses"), [("PUT", [403]), ("GET", [500, 500])])
def test_a_passing_error_costs_no_rows(remote, proxy, method, statuses):
    left = iter(statuses)
    with mlflow.start_run():
        add_row(0)
        with mlflow.paddle.Tracker() as tracker:
            mlflow.paddle.Tracker().finish()  # by when the plugin's own files have arrived
            proxy.fault = lambda given, path, body: (
                next(left, None) if given == method and FILES in path else None
            )
            tracker.log_table({"n": [1]}, "rows")
        add_row(2), add_row(3)
    assert (rows_in(remote), next(left, None)) == ([0, 1, 2, 3], None)


@pytest.mark.long
def test_rows_that_cannot_be_read_are_not_written_over(remote, proxy, said):
    proxy.fault = lambda method, path, body: 403 if method == "GET" and FILES in path else None
    with mlflow.start_run():
        for number in range(3):
            add_row(number)
    tables = [path for path in remote.artifacts() if path.startswith("rows.")]
    assert [rows_in(remote, path) for path in tables] == [[1], [2], [0]]
    assert len(said) == 1 and "new rows go to files of their own" in said[0]


@pytest.mark.long
def test_rows_that_arrived_and_were_set_aside_are_not_added_again(remote, proxy, spool):
    def lose_reply_and_go_down(method, path, body):
        if method == "PUT" and "rows.json" in path:
            proxy.fault = lambda method, path, body: 503 if FILES in path else None
            return "lose reply"

    proxy.fault = lose_reply_and_go_down
    with mlflow.paddle.Tracker() as tracker:
        tracker.log_table({"n": [0]}, "rows")
        receipts = lambda: spool.glob("*/progress-*.json")  # noqa: E731
        wait_for(lambda: any(json.loads(each.read_text())["refused"] for each in receipts()))
        proxy.always(None)
        tracker.log_table({"n": [1]}, "rows")
        wait_for(lambda: rows_in(remote) != [0])
    assert rows_in(remote) == [0, 1]


def test_json_that_is_labelled_as_a_page_is_no_login_page(remote, proxy, said, monkeypatch):
    reply = servers._Handler._reply

    def as_page(handler, status, body=b"", headers=()):
        reply(handler, status, body, [("Content-Type", "text/html")])

    monkeypatch.setattr(servers._Handler, "_reply", as_page)
    with mlflow.paddle.Tracker(flush_timeout=10) as tracker:
        tracker.log({"loss": 1})
    assert (remote.values("loss"), said) == ([1], [])


@pytest.mark.parametrize("may_read", [False, True])
def test_the_scripts_file_stays_on_a_store_that_hides_it(remote, proxy, may_read):
    is_hidden = is_listing if may_read else lambda method, path: method == "GET" and FILES in path
    proxy.fault = lambda method, path, body: 403 if is_hidden(method, path) else None
    with mlflow.start_run():
        mlflow.log_text("mine", "environment.json")
        mlflow.paddle.Tracker().finish()
    proxy.always(None)  # MLflow 3.1 downloads through the tracking URI in force
    assert remote.file("environment.json").read_text() == "mine"
    assert "python" in remote.file("paddle_autolog/environment.json").read_text()
