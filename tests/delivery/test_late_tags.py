"""Tags that were refused, and that `sync` sends after others have been set."""

import mlflow
import pytest
from servers import wait_for

from mlflow_paddle_autolog import cli

pytestmark = pytest.mark.delivery


def tags_of(remote, *keys):
    return [remote.run.data.tags.get(key) for key in keys]


@pytest.mark.parametrize("refused", [b"refused", b"run_id"], ids=["the tags", "the run"])
def test_they_replace_older_values_and_no_newer_ones(remote, proxy, run_opens_first, refused):
    keys = ("older", "newer", "absent")
    with mlflow.start_run() as run:
        mlflow.set_tags({"older": "first", "newer": "first"})
        proxy.fault = lambda method, path, body: (
            403 if "log-b" in path and refused in body else None
        )
        with mlflow.paddle.Tracker() as tracker:
            tracker.set_tags(dict.fromkeys(keys, "refused"))
    assert tags_of(remote, *keys) == ["first", "first", None]
    remote.client.set_tag(run.info.run_id, "newer", "later")
    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert tags_of(remote, *keys) == ["refused", "later", "refused"]


def test_the_scripts_own_tags_end_as_it_left_them(remote, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    with mlflow.start_run():
        mlflow.set_tags({"kept": "first", "stage": "refused", "gone": "refused"})
        mlflow.log_param("ends the batch", 1)
        mlflow.set_tags({"kept": "refused", "stage": "done", "gone": "taken"})
        mlflow.delete_tag("gone")
    proxy.fault = lambda method, path, body: 403 if b"refused" in body else None
    assert cli.main(["sync"]) == 1
    proxy.always(None)
    assert cli.main(["sync"]) == 0
    assert tags_of(remote, "kept", "stage", "gone") == ["refused", "done", None]


def test_a_later_training_keeps_its_tags_if_the_run_could_not_even_be_read(remote, proxy):
    with mlflow.start_run():
        with mlflow.paddle.Tracker():
            wait_for(lambda: "paddle.autolog_version" in remote.run.data.tags)
        proxy.always(401)
        with mlflow.paddle.Tracker() as tracker:
            tracker.set_tags({"stage": "refused", "only": "refused"})
        proxy.always(None)
        with mlflow.paddle.Tracker() as tracker:
            tracker.set_tags({"stage": "later"})
            tracker.log({"loss": 1})
    assert cli.main(["sync"]) == 0
    assert tags_of(remote, "stage", "only") == ["later", "refused"]


def test_both_values_are_kept_where_nothing_tells_which_is_newer(remote, proxy, said):
    with mlflow.start_run(tags={"older": "first"}) as run:
        proxy.always(401)
        with mlflow.paddle.Tracker() as tracker:
            tracker.set_tags({"stage": "refused", "older": "refused"})
        proxy.always(None)
        remote.client.set_tag(run.info.run_id, "stage", "approved")
    assert cli.main(["sync"]) == 0
    assert tags_of(remote, "stage", "late.stage", "older") == ["approved", "refused", "refused"]
    assert sum("late.<key>" in message for message in said) == 1
