"""Processes that are forked during a training, and log to its run."""

import os
import sys

import jobs
import pytest

from mlflow_paddle_autolog import cli

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="it forks")]

POOL = """
    import multiprocessing, os, sys, threading, time, mlflow, sqlalchemy
    from training import fit, on
    committing, parent = threading.Event(), os.getpid()

    @sqlalchemy.event.listens_for(sqlalchemy.engine.Engine, "commit")
    def slow_disk(connection):
        is_sender = os.getpid() == parent and threading.current_thread().name != "MainThread"
        if is_sender and connection.connection.dbapi_connection.in_transaction:
            committing.set(), time.sleep(0.2), committing.clear()

    @sqlalchemy.event.listens_for(sqlalchemy.pool.Pool, "checkout")
    def not_shared(connection, record, proxy):
        if record.info.setdefault("pid", os.getpid()) != os.getpid():
            print("a child got its parent's connection", file=sys.stderr)

    def score(job):
        mlflow.MlflowClient().log_metric(job[0], "score", 1.0, step=job[1])

    def in_pool(epoch, logs):
        run_id = mlflow.active_run().info.run_id
        if "at a commit" in sys.argv:
            assert committing.wait(60)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(score, [(run_id, 4 * epoch + each) for each in range(4)])

    if "impatient" in sys.argv:
        from mlflow_paddle_autolog.offline.script import session, writes
        session.SECONDS_FOR_BACKLOG = writes.SECONDS_FOR_BACKLOG = 0.2
    mlflow.paddle.autolog(log_models=False)
    fit(callbacks=on(epoch_end=in_pool))
"""


def test_a_pool_that_is_forked_while_we_write_to_sqlite(store, spool):
    said = jobs.run(POOL, "at a commit", MLFLOW_TRACKING_URI=store.uri).stderr
    assert (store.steps("score"), os.listdir(spool)) == (list(range(8)), [])
    assert "mlflow-paddle sync" not in said and "parent's connection" not in said


def test_what_a_pool_logged_in_an_outage_arrives_with_the_run(remote, proxy, spool):
    has_ended = []

    def away_until_the_end(method, path, body):
        has_ended.append(b"FINISHED" in body)
        return 503 if b'"score"' in body and not any(has_ended) else None

    proxy.fault = away_until_the_end
    jobs.run(POOL, "impatient", MLFLOW_TRACKING_URI=proxy.uri)
    assert (remote.steps("score"), os.listdir(spool)) == (list(range(8)), [])


IMPORTING = """
    import multiprocessing, pathlib, sys, threading, mlflow
    pathlib.Path("slow.py").write_text("import __main__; __main__.wait(); VALUE = 7")
    sys.path.insert(0, ".")
    inside, may_end = threading.Event(), threading.Event()

    def wait():
        if threading.current_thread().name == "importer":
            inside.set(), may_end.wait()

    def value():
        import slow
        return slow.VALUE

    mlflow.paddle.autolog()
    threading.Thread(target=value, name="importer", daemon=True).start()
    inside.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(value).get(20))
    may_end.set()
"""


def test_a_child_imports_what_another_thread_was_importing_at_the_fork():
    assert jobs.run(IMPORTING).stdout.split()[-1] == "7"


def test_an_offline_run_with_a_pool_warns_once(store, spool):
    said = jobs.run(POOL, MLFLOW_TRACKING_URI=store.uri, MLFLOW_PADDLE_OFFLINE="1").stderr
    assert said.count("mlflow-paddle sync") == 1
    assert cli.main(["sync"]) == 0
    assert (store.steps("score"), store.run.info.status) == (list(range(8)), "FINISHED")
