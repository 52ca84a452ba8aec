"""What is said of a run that stays in the spool, and how safely it stays there."""

import os
import shlex
import sys

import mlflow
import pytest
from servers import wait_for

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.faults import describe
from mlflow_paddle_autolog.journal import writer
from mlflow_paddle_autolog.offline.script.session import Session


@pytest.fixture
def offline(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")


def train():
    with mlflow.paddle.Tracker() as tracker:
        tracker.log({"loss": 1})


def test_each_offline_run_warns_once(offline, said):
    with mlflow.start_run(run_name="first") as run:
        mlflow.log_param("mine", 1)
        train(), train()
    mlflow.MlflowClient().set_tag(run.info.run_id, "mine", "later")
    mlflow.MlflowClient().create_registered_model("in no run")
    with mlflow.start_run(run_name="second"):
        train()
    Session.finish_all()
    assert [each.partition(" is not yet")[0] for each in said] == ["Run 'first'", "Run 'second'"]


def test_a_run_warns_again_once_sync_has_made_the_warning_untrue(offline, said):
    with mlflow.start_run():
        train()
        assert (cli.main(["sync"]), len(said)) == (0, 1)
        train()
    assert len(said) == 2


def test_a_silent_training_keeps_no_other_from_warning(offline, said):
    with mlflow.start_run():
        with mlflow.paddle.Tracker(silent=True):
            pass
        assert said == []
        train()
    assert len(said) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it imitates Windows")
def test_the_journal_is_synced_through_a_handle_that_may_write(store, monkeypatch):
    """Windows refuses any other."""
    import fcntl

    modes, sync = [], os.fsync

    def note_mode(descriptor):
        modes.append(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", note_mode)
    with mlflow.paddle.Tracker():
        wait_for(lambda: modes)
    assert os.O_RDONLY not in modes


@pytest.mark.skipif(sys.platform == "win32", reason="it is for a POSIX shell")
def test_the_printed_command_delivers(store, offline, tmp_path, monkeypatch, said):
    monkeypatch.setenv("MLFLOW_PADDLE_SPOOL_DIR", str(tmp_path / "it's a $pool"))
    train()
    monkeypatch.setenv("MLFLOW_PADDLE_SPOOL_DIR", str(tmp_path / "other"))
    program, *arguments = shlex.split(said[0].partition("Send them with: ")[2])
    assert (program, cli.main(arguments), store.values("loss")) == ("mlflow-paddle", 0, [1])


@pytest.mark.parametrize(
    ("path", "quoted"),
    [
        (r"C:\Users\Li Lei\spool", r'"C:\Users\Li Lei\spool"'),
        (r"C:\R&D\it's (new)", '"C:\\R&D\\it\'s (new)"'),
        ("D:\\", r'"D:\\"'),
        (r"C:\%TEMP%\spool", r'"C:\\"^%"TEMP"^%"\spool"'),
    ],
)
def test_a_path_is_quoted_for_cmd_on_windows(monkeypatch, path, quoted):
    with monkeypatch.context() as on_windows:
        on_windows.setattr(sys, "platform", "win32")
        found = writer.shell_quoted(path)
    assert found == quoted


def test_an_error_is_masked_before_it_is_cut():
    secret = "hunter2 " * 20
    error = ValueError(f"{'a' * 140} {secret}{'z' * 400}")
    assert "hunter" in describe(error)
    assert "hunter" not in describe(error, mask=lambda text: text.replace(secret, "***"))
