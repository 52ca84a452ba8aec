import base64
import itertools
import os

import mlflow
import pytest
from servers import wait_for
from training import fit, mlp, on, prepared, raising_at, scripted_loss, table, weights

from mlflow_paddle_autolog import cli

pytestmark = pytest.mark.delivery


def test_one_invalid_item_holds_up_nothing_and_is_kept(remote, proxy, spool, said, capsys):
    proxy.fault = lambda method, path, body: 400 if b'"bad"' in body else None
    with mlflow.paddle.Tracker(params={"bad": 1, "good": 2}) as tracker:
        for step in range(20):
            tracker.log({"loss": step, **({"bad": 1} if step == 7 else {})})
    assert (remote.run.info.status, remote.run.data.params["good"]) == ("FINISHED", "2")
    assert (remote.steps("loss"), remote.steps("bad")) == (list(range(20)), [])
    assert len(said) == 1 and "refused part of this run ('bad'" in said[0]

    assert (cli.main(["sync"]), cli.main(["status"])) == (1, 0)
    assert "refused: 'bad'" in capsys.readouterr().out
    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert (remote.steps("loss"), remote.steps("bad")) == (list(range(20)), [7])
    assert (remote.run.data.params["bad"], os.listdir(spool)) == ("1", [])


def test_a_broken_artifact_store_costs_only_the_files_and_only_until_sync(remote, proxy, said):
    proxy.fault = lambda method, path, body: 500 if method == "PUT" else None
    mlflow.paddle.autolog(registered_model_name=remote.experiment)
    fit()
    assert (remote.run.info.status, remote.steps("loss")) == ("FINISHED", [0, 1])
    assert (remote.model.status, remote.versions(remote.experiment), len(said)) == ("FAILED", [], 1)
    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert (remote.model.status, len(remote.versions(remote.experiment))) == ("READY", 1)
    mlflow.paddle.load_model(remote.model_uri)


def test_a_deleted_run(remote, proxy, run_opens_first, said):
    with mlflow.paddle.Tracker() as tracker:
        remote.client.delete_run(tracker.run_id)
        for step in range(500):
            tracker.log({"loss": step})
    assert len(said) == 1 and "refused this run" in said[0]
    assert len(proxy.requests) < 40
    remote.client.restore_run(tracker.run_id)
    assert cli.main(["sync"]) == 0
    assert (remote.run.info.status, remote.steps("loss")) == ("FINISHED", list(range(500)))


def test_credentials_reach_the_server_and_neither_the_disk_nor_the_log(remote, proxy, spool, said):
    proxy.always(401)
    mlflow.set_tracking_uri(proxy.uri.replace("//", "//me:hunter2@"))
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1})
    assert len(said) == 1 and "401" in said[0] and "hunter2" not in said[0]
    assert len(proxy.requests) < 6
    for path in spool.rglob("*"):
        assert path.is_dir() or b"hunter2" not in path.read_bytes()
        # A file keeps the mode that it will have in a local store. Its folder hides it.
        assert path.stat().st_mode & 0o077 == 0 or path.parents[1].name == "files"
    assert spool.stat().st_mode & 0o077 == 0

    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert remote.values("loss") == [1]
    sent = {headers["Authorization"] for _, _, headers in proxy.requests}
    assert sent == {f"Basic {base64.b64encode(b'me:hunter2').decode()}"}


def test_the_users_http_settings_and_plugins_stay_in_force(
    remote, proxy, run_opens_first, monkeypatch
):
    from mlflow.tracking.request_header import registry

    class Team:
        def in_context(self):
            return True

        def request_headers(self):
            return {"X-Team": "a"}

    monkeypatch.setattr(registry._request_header_provider_registry, "_registry", [Team()])
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    refusals = [503, 503, 503]
    proxy.fault = lambda method, path, body: (
        refusals.pop() if b"mine" in body and refusals else None
    )
    environment = dict(os.environ)
    mlflow.paddle.autolog()
    fit(callbacks=on(train_end=lambda logs: mlflow.set_tag("mine", "yes")))
    assert (remote.run.data.tags["mine"], refusals) == ("yes", [])
    assert {(h["X-Team"], h["Authorization"]) for _, _, h in proxy.requests} == {("a", "Bearer t")}
    assert {k: v for k, v in os.environ.items() if "HTTP" in k} == {
        k: v for k, v in environment.items() if "HTTP" in k
    }


def test_a_run_that_opens_late_is_active_from_the_start(remote, proxy):
    proxy.down()
    with mlflow.paddle.Tracker() as tracker:
        assert tracker.run_id is None
        mlflow.log_metric("early", 3)
        proxy.up()
        wait_for(lambda: tracker.run_id)
        tracker.log({"loss": 1})
        assert mlflow.active_run().info.run_id == tracker.run_id
        mlflow.log_metric("mine", 2)
    assert remote.run.data.metrics == {"early": 3, "loss": 1, "mine": 2}
    assert mlflow.active_run() is None


def test_a_resumed_run_that_opens_late_keeps_its_position(remote, proxy, monkeypatch):
    with mlflow.paddle.Tracker() as first:
        first.log({"loss": 1}, step=49)
    position = remote.run.data.tags["mlflow.paddle.position"]
    monkeypatch.setenv("MLFLOW_RUN_ID", first.run_id)
    proxy.down()
    with mlflow.paddle.Tracker(params={"resumed": True}) as tracker:
        proxy.up()
        wait_for(lambda: "resumed" in remote.run.data.params)
        assert remote.run.data.tags["mlflow.paddle.position"] == position
        tracker.log({"loss": 2}, step=50)


@pytest.mark.long
def test_uploads_that_time_out_hold_up_no_metrics(remote, proxy):
    proxy.fault = lambda method, path, body: 504 if method == "PUT" else None
    mlflow.paddle.autolog(
        checkpoint=True, checkpoint_monitor="step", log_models=False, flush_timeout=8
    )
    fit()
    assert (remote.run.info.status, remote.steps("loss")) == ("FINISHED", [0, 1])
    proxy.always(None)
    wait_for(lambda: "model_summary.txt" in remote.artifacts())
    assert remote.artifacts("checkpoints") == ["checkpoints/best"]


def test_what_a_callback_logs_before_the_run_is_made_lands_in_it(remote, proxy, said):
    proxy.fault = lambda method, path, body: 503 if b"mlflow.paddle.key" in body else None
    mlflow.paddle.autolog(log_models=False)
    log_own = on(
        train_begin=lambda logs: mlflow.log_metric("mine", 1),
        train_end=lambda logs: proxy.always(None),
    )
    fit(callbacks=log_own)
    assert (mlflow.active_run(), said) == (None, [])
    assert (remote.run.info.status, remote.values("mine")) == ("FINISHED", [1])


def test_a_lost_reply_and_steady_rate_limiting(remote, proxy, said):
    numbers, lost = itertools.count(1), []

    def fault(method, path, body):
        if b"loss_mean" in body and not lost:
            lost.append(body)
            return "lose reply"
        return 429 if lost and next(numbers) % 7 == 0 else None

    proxy.fault = fault
    mlflow.paddle.autolog()
    fit(eval_data=table())
    assert (remote.run.info.status, remote.model.status, said) == ("FINISHED", "READY", [])
    assert remote.steps("loss") == remote.steps("eval_loss") == [0, 1]


def test_a_model_that_is_deleted_during_training_holds_up_nothing(remote, said):
    def delete(epoch, logs):
        if epoch == 1:
            wait_for(lambda: remote.steps("loss"))
            remote.client.delete_logged_model(remote.model.model_id)

    mlflow.paddle.autolog()
    fit(epochs=3, callbacks=on(epoch_begin=delete))
    assert (remote.run.info.status, remote.steps("loss")) == ("FINISHED", [0, 1, 2])
    assert len(said) == 1 and "part of this run" in said[0]


@pytest.mark.parametrize("refused", [b'"bad"', b"run_id"], ids=["one item", "the run"])
def test_what_was_refused_never_sets_the_runs_axes_back(remote, proxy, refused):
    def fault(method, path, body):
        return 403 if "log-batch" in path and refused in body else None

    mlflow.paddle.autolog(log_models=False)
    with mlflow.start_run():
        proxy.fault = fault
        with mlflow.paddle.Tracker() as tracker:
            tracker.log({"bad": 1})
        proxy.always(None)
        fit(epochs=3)
    position = remote.run.data.tags["mlflow.paddle.position"]
    assert len(mlflow.paddle.history().epoch) == 3
    assert cli.main(["sync"]) == 0
    assert (len(mlflow.paddle.history().epoch), remote.values("bad")) == (3, [1])
    assert remote.run.data.tags["mlflow.paddle.position"] == position


def test_a_model_that_is_made_only_by_sync_does_not_stay_pending(remote, proxy):
    proxy.fault = lambda method, path, body: 403 if path.endswith("logged-models") else None
    mlflow.paddle.autolog()
    with pytest.raises(KeyError):
        fit(callbacks=raising_at(0, KeyError()))
    proxy.always(None)
    assert (cli.main(["sync"]), remote.model.status) == (0, "FAILED")


def test_a_refused_checkpoint_never_replaces_a_better_one(remote, proxy):
    def fit_to(score):
        network = mlp()
        return fit(
            prepared(network, loss=scripted_loss(network, [score])), None, table(4), epochs=1
        )

    mlflow.paddle.autolog(checkpoint=True, log_models=False)
    with mlflow.start_run():
        proxy.fault = lambda method, path, body: 403 if method == "PUT" else None
        fit_to(0.8)
        proxy.always(None)
        best = weights(fit_to(0.1))
        assert weights(mlflow.paddle.load_checkpoint(prepared())) == best
        assert cli.main(["sync"]) == 0
        assert weights(mlflow.paddle.load_checkpoint(prepared())) == best


def test_sync_gives_no_server_the_credentials_of_another(
    server, remote, proxy, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.Tracker().finish()
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    assert (cli.main(["sync"]), proxy.requests) == (1, [])
    assert f"your credentials are for {server.uri}" in capsys.readouterr().out
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri)
    assert (cli.main(["sync"]), remote.run.info.status) == (0, "FINISHED")
