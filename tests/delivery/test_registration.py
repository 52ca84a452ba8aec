"""A registry that makes a version first and fills it afterwards, as Unity Catalog does."""

import sqlite3
from contextlib import closing

import mlflow
import pytest
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from servers import wait_for
from training import fit

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.delivery import sync
from mlflow_paddle_autolog.journal import spool as spools


def set_status(store, status):
    with closing(sqlite3.connect(store.uri.removeprefix("sqlite:///"))) as database, database:
        query = "update model_versions set status = ? where name = ?"
        database.execute(query, (status, store.experiment))


@pytest.fixture
def first_version(store, monkeypatch):
    """The first version stays pending. Its request then raises what the test puts in the list."""
    create, errors, made = SqlAlchemyStore.create_model_version, [], []

    def create_pending(self, *args, **kwargs):
        made.append(version := create(self, *args, **kwargs))
        if len(made) > 1:
            return version
        set_status(store, "PENDING_REGISTRATION")
        if errors:
            raise errors[0]
        return self.get_model_version(version.name, version.version)

    monkeypatch.setattr(SqlAlchemyStore, "create_model_version", create_pending)
    return errors


def test_a_version_that_was_cut_off_is_made_again(store, spool, first_version):
    first_version.append(ConnectionError("reset during the upload"))
    mlflow.paddle.autolog(registered_model_name=store.experiment)
    fit()
    assert [version.status for version in store.versions(store.experiment)] == ["READY"]
    assert list(spool.iterdir()) == []


def test_a_slow_version_holds_up_the_journal_and_not_the_run(store, spool, first_version, said):
    mlflow.paddle.autolog(registered_model_name=store.experiment, flush_timeout=3)
    fit()
    assert store.run.info.status == "FINISHED" and "is pending" in said[0]
    assert cli.main(["sync", "--timeout", "0"]) == 3
    set_status(store, "READY")
    wait_for(lambda: not list(spool.iterdir()))
    assert len(store.versions(store.experiment)) == 1


def test_another_store_gets_the_registry_that_mlflow_gives_it(store, spool, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    mlflow.paddle.autolog(log_models=False)
    fit()
    [journal] = spools.journals(spool)
    client = mlflow.MlflowClient(*sync._target(journal, "databricks").uris)
    assert client._registry_uri == mlflow.MlflowClient("databricks")._registry_uri
