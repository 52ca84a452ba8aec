"""What stands between us and the server: a gateway with errors of its own, or Databricks' SDK."""

import collections
import os
import random
import string
import time
from email.utils import formatdate

import mlflow
import pytest
import requests
from mlflow.exceptions import RestException
from servers import JsonError, wait_for
from training import floats, mlp

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery.progress import Progress
from mlflow_paddle_autolog.upstream import mlflow_http

pytestmark = pytest.mark.delivery


@pytest.fixture(autouse=True)
def nobody_has_asked_to_wait(monkeypatch):
    monkeypatch.setattr(mlflow_http, "_closed_until", {})


@pytest.fixture
def workspace(proxy, remote, tmp_path, monkeypatch):
    """The proxy as a Databricks workspace, whose files go to a folder."""
    remote.experiment += "_workspace"
    remote.client.create_experiment(remote.experiment, (tmp_path / "files").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", remote.experiment)
    monkeypatch.setenv("DATABRICKS_HOST", proxy.uri)
    monkeypatch.setenv("DATABRICKS_TOKEN", "dummy")
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", os.devnull)
    mlflow.set_tracking_uri("databricks")
    mlflow.set_registry_uri("databricks")
    yield
    mlflow.set_registry_uri(None)
    assert any("databricks-sdk" in headers["User-Agent"] for _, _, headers in proxy.requests)


@pytest.fixture(params=["plain", "databricks"])
def either_client(request):
    if request.param == "databricks":
        request.getfixturevalue("workspace")


def too_large(body=None):
    return lambda method, path, sent: JsonError(413, body=body) if len(sent) > 8192 else None


def log_points(count):
    with mlflow.paddle.Tracker() as tracker:
        for step in range(count):
            tracker.log({"loss": step})


def test_after_a_413_the_points_arrive_in_smaller_requests(remote, proxy, either_client, said):
    proxy.fault = too_large()
    log_points(300)
    assert (remote.steps("loss"), said) == (list(range(300)), [])


@pytest.mark.parametrize("code", ["PayloadTooLarge", "INTERNAL_ERROR", ["413"]])
def test_sync_judges_by_the_status_whatever_the_body_says(remote, proxy, monkeypatch, code):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    log_points(200)
    proxy.fault = too_large({"error_code": code})
    assert cli.main(["sync"]) == 0
    assert remote.steps("loss") == list(range(200))


def test_a_401_is_a_refusal(remote, proxy, either_client, run_opens_first, said):
    with mlflow.paddle.Tracker() as tracker:
        proxy.fault = lambda method, path, body: JsonError(401) if "/mlflow/" in path else None
        with pytest.raises(RestException, match="401"):
            mlflow.log_param("mine", 1)
        tracker.log({"loss": 1})
    assert len(said) == 1 and "refused this run" in said[0] and "401" in said[0]
    assert cli.main(["sync"]) == 1
    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert remote.values("loss") == [1] and "mine" not in remote.run.data.params


def test_a_call_goes_straight_to_a_run_that_has_just_been_made(
    remote, run_opens_first, monkeypatch
):
    save = Progress.save
    monkeypatch.setattr(Progress, "save", lambda *given: (time.sleep(0.2), save(*given)))
    with mlflow.paddle.Tracker():
        mlflow.log_param("mine", 1)
        assert remote.run.data.params["mine"] == "1"


def gap_after_a_429(proxy, marker, retry_after):
    """Refuses one request. The list gets its time, and that of each request that follows."""
    times = []

    def fault(method, path, body):
        if "/mlflow/" in path and (times or marker in body):
            times.append(time.monotonic())
            return JsonError(429, retry_after()) if len(times) == 1 else None

    proxy.fault = fault
    return times


def test_the_sender_obeys_retry_after(remote, proxy, either_client, said):
    times = gap_after_a_429(proxy, b"loss", lambda: "1")
    log_points(3)
    assert times[1] - times[0] >= 1
    assert (remote.steps("loss"), said) == ([0, 1, 2], [])


def test_sync_obeys_retry_after_as_a_date(remote, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    log_points(3)
    times = gap_after_a_429(proxy, b"loss", lambda: formatdate(time.time() + 2, usegmt=True))
    assert cli.main(["sync"]) == 0
    assert times[1] - times[0] >= 1 and remote.steps("loss") == [0, 1, 2]


def test_the_scripts_calls_obey_retry_after(remote, proxy, run_opens_first, said):
    with mlflow.paddle.Tracker():
        wait_for(lambda: "paddle.autolog_version" in remote.run.data.tags)
        times = gap_after_a_429(proxy, b"mine", lambda: "2")
        mlflow.log_metric("mine", 1)
    # A request of the sender's may have been on its way already.
    assert times[-1] - times[0] >= 2 and sum(each - times[0] < 2 for each in times) <= 3
    assert (remote.values("mine"), said) == ([1], [])


def test_an_artifact_store_that_asks_to_wait_holds_up_no_metrics(remote, proxy):
    proxy.fault = lambda method, path, body: JsonError(503, "600") if method == "PUT" else None
    with mlflow.paddle.Tracker() as tracker:
        wait_for(lambda: any(method == "PUT" for method, _, _ in proxy.requests))
        tracker.log({"loss": 1})
        wait_for(lambda: remote.values("loss"))
        assert sum(method == "PUT" for method, _, _ in proxy.requests) == 1
        proxy.always(None)
        mlflow_http._closed_until.clear()
    assert remote.artifacts()


def test_any_retry_after_gives_a_bounded_wait():
    chance = random.Random(0)
    for _ in range(500):
        now, seconds = chance.randrange(2**31), chance.randrange(5000)
        date, then = formatdate(now, usegmt=True), formatdate(now + seconds, usegmt=True)
        expected = min(seconds, mlflow_http.LONGEST_RETRY_AFTER)
        assert mlflow_http.seconds_to_wait(then, date) == expected
        assert mlflow_http.seconds_to_wait(f" {seconds}", date) == expected
        assert mlflow_http.seconds_to_wait(date, then) == 0
        junk = list(chance.choice([then, "", "-5", "9" * 400, "nan"]))
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(junk) + 1)
            junk[at : at + chance.randrange(3)] = chance.choice([*string.printable, "9" * 30])
        waited = mlflow_http.seconds_to_wait("".join(junk), chance.choice([date, "".join(junk)]))
        assert 0 <= waited <= mlflow_http.LONGEST_RETRY_AFTER


@pytest.mark.long
def test_databricks_gets_nothing_twice_when_replies_are_lost(remote, proxy, workspace, said):
    writes = ("runs/create", "logged-models", "model-versions/create", "runs/outputs")
    seen = collections.Counter()

    def lose_first(method, path, body):
        name = "points" if b"loss" in body else path.removeprefix("/api/2.0/mlflow/")
        seen[name] += method == "POST"
        return "lose reply" if name in (*writes, "points") and seen[name] == 1 else None

    proxy.fault = lose_first
    with mlflow.paddle.Tracker(registered_model_name=remote.experiment) as tracker:
        tracker.log({"loss": 1})
        tracker.log_model(floats(2, 4), model=mlp())
    assert [seen[name] for name in writes] == [1] * len(writes)
    assert (remote.run.info.status, remote.values("loss")) == ("FINISHED", [1])
    assert (remote.model.status, len(remote.versions(remote.experiment))) == ("READY", 1)


def test_databricks_gets_the_scripts_batch_once(remote, proxy, workspace, run_opens_first):
    sent = []

    def lose_first(method, path, body):
        if method == "POST" and b"mine" in body:
            sent.append(body)
            return "lose reply" if len(sent) == 1 else None

    with mlflow.paddle.Tracker():
        proxy.fault = lose_first
        mlflow.log_metrics({"mine": 1})
    assert (len(sent), remote.values("mine")) == (1, [1])


@pytest.mark.long
def test_what_a_slow_server_makes_after_we_asked_again_is_removed(remote, proxy, said):
    late = {}

    def time_out_first(method, path, body):
        if path.endswith(("runs/create", "logged-models")) and path not in late:
            late[path] = body
            return 504

    proxy.fault = time_out_first
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1})
        tracker.log_model(floats(2, 4), model=mlp())
        wait_for(lambda: len(late) == 2 and remote.models())
        run_id, model_id = remote.run.info.run_id, remote.model.model_id
        for path, body in late.items():
            requests.post(remote.uri + path, body, headers={"Content-Type": "application/json"})
        assert (len(remote.runs()), len(remote.models())) == (2, 2)
    assert (remote.run.info.run_id, remote.run.info.status) == (run_id, "FINISHED")
    assert (remote.model.model_id, remote.model.status) == (model_id, "READY")


@pytest.mark.long
def test_a_slow_registry_makes_one_version(remote, proxy, monkeypatch):
    monkeypatch.setattr("mlflow_paddle_autolog.delivery.retries.FIRST_TIMEOUT", 0.5)
    proxy.fault = lambda method, path, body: time.sleep(3 * path.endswith("versions/create"))
    with mlflow.paddle.Tracker(registered_model_name=remote.experiment) as tracker:
        tracker.log_model(floats(2, 4), model=mlp())
    assert sum(path.endswith("versions/create") for _, path, _ in proxy.requests) == 1
    assert len(remote.versions(remote.experiment)) == 1
