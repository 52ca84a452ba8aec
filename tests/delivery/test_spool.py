import errno
import json
import os
import shutil

import jobs
import mlflow
import pytest
from servers import wait_for
from stores import Store
from training import assert_close, fit, floats, live, on, table

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.journal import lines, writer


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")


def record(steps=10, name=None):
    with mlflow.paddle.Tracker(run_name=name) as tracker:
        for step in range(steps):
            tracker.log({"loss": step})


@pytest.mark.delivery
def test_offline_touches_no_server_until_sync(remote, proxy, offline, spool, capsys):
    mlflow.paddle.autolog(registered_model_name=remote.experiment, checkpoint=True)
    model = fit(eval_data=table())
    model.evaluate(table(), verbose=0)
    assert proxy.requests == []

    capsys.readouterr()
    assert cli.main(["status", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [(row["target"], row["state"]) for row in listed] == [(proxy.uri, "waiting")] * 2
    assert cli.main(["sync"]) == cli.main(["sync"]) == 0
    printed = capsys.readouterr()
    assert "100%" in printed.err and "delivered" in printed.out and "Nothing waits" in printed.out
    assert (remote.run.info.run_name, remote.run.info.status) == (listed[0]["run"], "FINISHED")
    assert "evaluate_loss" in {metric.key for metric in remote.model.metrics}
    assert remote.artifacts("checkpoints") == ["checkpoints/best"]
    served = mlflow.pyfunc.load_model(f"models:/{remote.experiment}/1")
    assert_close(served.predict(floats(2, 4)), live(model, floats(2, 4)))
    assert (served.metadata.run_id, served.model_id) == (
        remote.run.info.run_id,
        remote.model.model_id,
    )


@pytest.mark.delivery
@pytest.mark.parametrize("in_users_run", [False, True])
def test_a_spool_carried_to_another_store_twice(
    store, server, offline, spool, tmp_path, in_users_run
):
    del os.environ["MLFLOW_EXPERIMENT_NAME"]
    mlflow.set_experiment(store.experiment)
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    if in_users_run:
        mlflow.start_run(run_name="mine")
    fit()
    mlflow.end_run()
    for stick in ("first", "second"):
        shutil.copytree(spool, tmp_path / stick)
        assert cli.main(["sync", "--spool-dir", stick, "--tracking-uri", server.uri]) == 0
    other = Store(server.uri, store.experiment)
    assert (other.run.info.status, other.steps("loss")) == ("FINISHED", [0, 1])
    assert (other.model.status, len(other.versions(store.experiment))) == ("READY", 1)
    assert (other.run.info.run_name == "mine") == in_users_run


def test_the_file_store_gets_no_second_copy(tmp_path, offline, spool):
    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    mlflow.paddle.autolog()
    fit()
    shutil.copytree(spool, "copy")
    assert cli.main(["sync"]) == cli.main(["sync", "--spool-dir", "copy"]) == 0
    assert Store(mlflow.get_tracking_uri(), "Default").steps("loss") == [0, 1]


@pytest.mark.delivery
@pytest.mark.long
def test_two_syncs_at_once_beside_live_training(remote, offline, spool):
    for _ in range(3):
        record(1500)
    with mlflow.paddle.Tracker(run_name="live") as tracker:
        tracker.log({"loss": 0})
        for sync in [jobs.start("-m", "mlflow_paddle_autolog", "sync") for _ in range(2)]:
            jobs.finish(sync)
        assert [run.info.status for run in remote.runs()] == ["FINISHED"] * 3 + ["RUNNING"]
        tracker.log({"loss": 1})
    assert cli.main(["sync"]) == 0
    assert [len(remote.steps("loss", run)) for run in remote.runs()] == [1500] * 3 + [2]
    assert (remote.runs()[-1].info.status, os.listdir(spool)) == ("FINISHED", [])


@pytest.mark.delivery
def test_sync_says_try_again_while_the_store_is_away(remote, proxy, offline, capsys):
    record()
    proxy.down()
    assert cli.main(["sync", "--timeout", "0.2"]) == 3
    assert "store not reached" in capsys.readouterr().out


def test_damage_costs_only_what_it_touches(store, offline, spool, capsys):
    for name in ("torn", "flipped", "lost", "future", "headless"):
        record(name=name)
    torn, flipped, lost, future, headless = sorted(spool.iterdir())
    data = (torn / "records").read_bytes()
    (torn / "records").write_bytes(data[: data.index(b'"step":8')])
    data = (flipped / "records").read_bytes().replace(b'"loss":3.0', b'"loss":4.0')
    (flipped / "records").write_bytes(data.replace(b'"loss":6.0}}\n', b'"loss":6.0}}\0'))
    for name in ("header", "records"):
        (lost / name).write_bytes(os.urandom(300))
    (future / "header").write_bytes(lines.encode({"op": "open", "time": 0, "format": 9}))
    (headless / "header").unlink()

    assert cli.main(["sync"]) == 1
    found = {r.info.run_name: (r.info.status, store.steps("loss", r)) for r in store.runs()}
    assert found == {
        "torn": ("KILLED", list(range(8))),
        "flipped": ("FINISHED", [0, 1, 2, 4, 5, 6, 7, 8, 9]),
        "headless": ("FINISHED", list(range(10))),
    }
    printed = capsys.readouterr().out
    assert "damaged bytes" in printed and "header is missing" in printed and "format 9" in printed
    assert sorted(spool.iterdir()) == [flipped, lost, future]


def test_a_journal_reaches_nothing_outside_its_folder(store, offline, spool, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private.txt").write_text("private")
    record()
    [journal] = spool.iterdir()
    (journal / "files/holdslink").mkdir(parents=True)
    (journal / "files/holdslink/a.txt").symlink_to(outside / "private.txt")
    (journal / "files/islink").symlink_to(outside)
    added = [
        {"op": "files", "time": 1, "source": source, "path": "", "transient": True}
        for source in ("../../../outside", str(outside), "holdslink", "islink")
    ]
    added.append({"op": "text", "time": 1, "path": "../../escaped.txt", "text": "x"})
    with open(journal / "records", "ab") as file:
        file.writelines(map(lines.encode, added))
    assert cli.main(["sync"]) == 1
    assert (store.artifacts(), len(store.steps("loss"))) == (["environment.json"], 10)
    assert os.listdir(outside) == ["private.txt"] and not list(tmp_path.rglob("escaped.txt"))


def test_a_spool_that_cannot_be_made(store, spool, said, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    spool.write_text("a file is in the way")
    mlflow.paddle.autolog()
    fit()
    assert len(said) == 1 and "Cannot write to the spool" in said[0]
    assert (store.steps("loss"), store.model.status) == ([0, 1], "READY")


def test_journals_keep_their_order_in_the_temporary_folder(
    store, spool, offline, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    spool.write_text("a file is in the way")
    with mlflow.start_run():
        for rate in (1, 2):
            mlflow.paddle.Tracker(params={"rate": rate}).finish()
    [spare] = tmp_path.glob("mlflow-paddle-*")
    assert cli.main(["sync", "--spool-dir", str(spare)]) == 0
    assert store.run.data.params.items() >= {"rate": "1", "fit_2.rate": "2"}.items()


@pytest.mark.delivery
@pytest.mark.long
def test_a_disk_that_fills_during_training(remote, spool):
    job = jobs.script("""
        import os, mlflow
        from training import fit, on
        def fill(epoch, logs):
            with open(os.environ["MLFLOW_PADDLE_SPOOL_DIR"] + "/ballast", "ab", 0) as file:
                try:
                    while file.write(bytes(4096)): pass
                except OSError: pass
        mlflow.paddle.autolog(log_every_n_step=1)
        fit(epochs=20, callbacks=on(epoch_end=fill))
    """)
    spool.mkdir()
    mount = 'mount -t tmpfs -o size=64k none "$MLFLOW_PADDLE_SPOOL_DIR" && exec "$@"'
    result = jobs.finish(jobs.start(job, prefix=["unshare", "-rm", "sh", "-c", mount, "-"]))
    [line] = [line for line in result.stderr.splitlines() if "WARNING" in line]
    assert "No space left" in line
    assert (remote.run.info.status, remote.model.status) == ("FINISHED", "READY")
    assert remote.steps("loss_step") == list(range(120))


def test_what_overflowed_into_memory_reaches_the_disk_if_room_returns(
    store, offline, said, monkeypatch
):
    write = os.write

    def half_then_full(descriptor, data):
        if data.count(b'"step":5') and len(data) > 30:
            return write(descriptor, data[:-30])
        raise OSError(errno.ENOSPC, "full")

    with mlflow.paddle.Tracker() as tracker, monkeypatch.context() as patched:
        for step in range(10):
            if step == 5:
                patched.setattr(writer.os, "write", half_then_full)
            tracker.log_eval({"loss": step}, step)  # written at once, unlike `log`
    assert "waits in memory" in said[0]
    assert cli.main(["sync"]) == 0
    assert (store.run.info.status, store.steps("eval_loss")) == ("FINISHED", list(range(10)))


def test_a_spool_that_is_deleted_during_training(store, spool, said):
    def delete(epoch, logs):
        if epoch == 1:  # moved first, or the sender could write into it meanwhile
            wait_for(lambda: store.runs() and "environment.json" in store.artifacts())
            shutil.rmtree(spool.rename("doomed"), ignore_errors=True)

    mlflow.paddle.autolog()
    fit(epochs=4, callbacks=on(epoch_end=delete))
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [0, 1, 2, 3])
    assert (store.model.status, len(said)) == ("READY", 1)


def test_sync_registers_in_a_store_that_is_not_the_one_in_force(store, offline):
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    fit()
    mlflow.set_tracking_uri(None)
    assert cli.main(["sync"]) == 0
    assert (len(store.versions(store.experiment)), os.path.exists("mlflow.db")) == (1, False)


@pytest.mark.long
def test_a_run_resumed_through_the_environment_follows_what_waits(store, spool, monkeypatch):
    experiment = store.client.get_experiment_by_name(store.experiment)
    monkeypatch.setenv(
        "MLFLOW_RUN_ID", store.client.create_run(experiment.experiment_id).info.run_id
    )
    code = "import mlflow, training; mlflow.paddle.autolog(log_models=False); training.fit()"
    jobs.run(code, MLFLOW_PADDLE_OFFLINE="1")
    mlflow.paddle.autolog(log_models=False)
    fit(epochs=1)
    assert (store.steps("loss"), os.listdir(spool)) == ([0, 1, 2], [])
    assert store.run.data.params.items() >= {"epochs": "2", "fit_2.epochs": "1"}.items()


def test_resuming_a_run_sends_what_its_dead_process_left_first(store, spool):
    code = """
        import mlflow, os
        from training import fit, on
        mlflow.paddle.autolog(log_every_n_step=6)
        mlflow.start_run()
        fit(callbacks=on(train_end=lambda logs: os._exit(0)))
    """
    with mlflow.start_run() as run:
        pass
    jobs.run(code, MLFLOW_PADDLE_OFFLINE="1", MLFLOW_RUN_ID=run.info.run_id)
    mlflow.paddle.autolog(log_every_n_step=6)
    with mlflow.start_run(store.run.info.run_id):
        fit()
        assert store.run.info.status == "RUNNING"
    assert (store.steps("loss"), store.steps("loss_step")) == ([0, 1, 2, 3], [0, 6, 12, 18])
    assert ([model.status for model in store.models()], os.listdir(spool)) == (
        ["FAILED", "READY"],
        [],
    )


@pytest.mark.delivery
def test_one_run_that_cannot_be_made_blocks_no_other(remote, proxy, offline):
    record(name="cursed"), record(name="fine")
    proxy.fault = lambda method, path, body: 500 if b"cursed" in body else None
    assert cli.main(["sync", "--timeout", "1"]) == 3
    assert remote.run.info.run_name == "fine"


def test_an_operation_from_a_newer_release_is_kept_and_named(store, offline, spool, capsys):
    record()
    [journal] = spool.iterdir()
    *earlier, last = (journal / "records").read_bytes().splitlines(keepends=True)
    newer = lines.encode({"op": "table", "time": 1, "rows": [1]})
    (journal / "records").write_bytes(b"".join([*earlier[:-4], newer, *earlier[-4:], last]))
    assert (cli.main(["sync"]), cli.main(["status"])) == (1, 0)
    printed = capsys.readouterr().out
    assert printed.count("'table' is from a newer release") == 2 and "damaged" not in printed
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", list(range(10)))
    assert newer in (journal / "records").read_bytes()
