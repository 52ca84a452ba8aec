"""`mlflow-paddle doctor`."""

import os
import re

import jobs
import mlflow
import paddle
import pytest

import mlflow_paddle_autolog
from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.cli import doctor_command

LABELS = ["Versions", "Paddle", "Plugin", "Store", "Front ends", "Extras", "Spool"]


def findings(printed):
    """Each line's text by its label, with "!" before it if it is marked."""
    rows = re.findall(r"^([ !]) (\S.{11})(.*(?:\n {14}.*)*)", printed, re.M)
    return {label.strip(): " ".join((mark + text).split()) for mark, label, text in rows}


@pytest.fixture
def doctor(capsys, monkeypatch):
    # Importing Paddle in a new process takes seconds. The first test does it.
    monkeypatch.setattr(doctor_command, "_TRY_PADDLE", "print('cpu')")

    def ask(*arguments, status=0):
        capsys.readouterr()
        assert cli.main(["doctor", *arguments]) == status
        return findings(capsys.readouterr().out)

    return ask


def test_one_screen_about_a_sound_installation(remote):
    printed = jobs.command("doctor", MLFLOW_TRACKING_URI=remote.uri).stdout
    found = findings(printed)
    assert list(found) == LABELS and len(printed.splitlines()) <= 12
    assert f"{mlflow_paddle_autolog.__version__}, MLflow {mlflow.__version__}" in found["Versions"]
    assert found["Paddle"].endswith(f"{paddle.__version__}, on the device cpu")
    assert found["Plugin"].startswith("Active")
    assert found["Store"] == f"{remote.uri} answers, and supports logged models."
    assert found["Front ends"] == f"paddle {paddle.__version__}"
    assert found["Spool"].startswith("Nothing waits")
    assert (os.listdir(), remote.runs()) == ([], [])


@pytest.mark.parametrize("uri", ["sqlite:///mlflow.db", "mlruns", "file:mlruns"])
def test_a_missing_store_is_not_made(doctor, uri):
    assert "does not exist yet" in doctor("--tracking-uri", uri)["Store"]
    assert os.listdir() == []


def test_a_sqlite_store(doctor, store):
    assert doctor()["Store"].endswith("answers, and supports logged models.")


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("hang", "does not answer"),
        (503, "does not answer"),
        (401, "401"),
        ("login page", "a proxy wants a login"),
    ],
)
def test_a_store_in_trouble_is_named_without_its_password(doctor, proxy, fault, verdict):
    proxy.always(fault)
    uri = proxy.uri.replace("//", "//me:hunter2@")
    found = doctor("--tracking-uri", uri, "--timeout", "1", status=1)
    assert found["Store"].startswith("!") and f"127.0.0.1:{proxy.port}" in found["Store"]
    assert verdict in found["Store"] and "hunter2" not in str(found)
    assert list(found) == LABELS


def test_a_store_that_is_down(doctor, proxy):
    proxy.down()
    assert "does not answer: " in doctor(status=1)["Store"]


def test_offline_it_asks_nothing_and_counts_what_waits(doctor, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_OFFLINE", "1")
    with mlflow.paddle.Tracker(silent=True) as tracker:
        tracker.log({"loss": 1})
    found = doctor()
    assert "was not asked" in found["Store"] and proxy.requests == []
    assert "1 waiting" in found["Spool"]


def test_the_plugin_is_switched_off(doctor, monkeypatch):
    monkeypatch.setenv("MLFLOW_PADDLE_PLUGIN", "0")
    assert doctor(status=1)["Plugin"].startswith("!Switched off by MLFLOW_PADDLE_PLUGIN")


def test_a_paddle_that_cannot_be_imported(doctor, monkeypatch):
    monkeypatch.setattr(doctor_command, "_TRY_PADDLE", "raise ImportError('no libgomp.so.1')")
    found = doctor(status=1)
    assert found["Paddle"].endswith("cannot be imported: ImportError: no libgomp.so.1")
    assert list(found) == LABELS


def test_a_checkout_is_found_and_not_imported(doctor, tmp_path):
    (tmp_path / "ppocr").mkdir()
    (tmp_path / "ppocr/__init__.py").write_text("raise SystemExit")
    assert "ppocr (in this folder)" in doctor()["Front ends"]
