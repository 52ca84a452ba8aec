"""`console.log`."""

import io
import logging
import sys

import mlflow
import pytest
from servers import wait_for
from tqdm import tqdm
from training import fit

from mlflow_paddle_autolog.gate import public_text
from mlflow_paddle_autolog.training.observers import console


def shown(*texts):
    screen = console.Transcript()
    for text in texts:
        screen.write(text)
    return public_text(screen.text())


def test_what_a_fit_and_its_script_printed(store, capsys):
    logger = logging.Logger("mine")
    logger.addHandler(logging.StreamHandler(sys.stderr))  # made before we listen
    mlflow.paddle.autolog(log_models=False, log_console=True)
    print("开始 with password=hunter2"), logger.warning("from a logger")
    fit(verbose=1, log_freq=1)
    mlflow.paddle.autolog(disable=True)

    lines = store.file("console.log").read_text(encoding="utf-8").splitlines()
    assert lines[:2] == ["开始 with password=***", "from a logger"]
    assert [line[:8] for line in lines if line.startswith("step")] == ["step 6/6"] * 2
    assert capsys.readouterr().out.startswith("开始 with password=hunter2\n")
    assert "write" not in vars(sys.stdout) | vars(sys.stderr)


def test_it_is_sent_as_it_grows_and_a_later_training_has_its_own(store, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_COPIES", 0.05)
    with mlflow.start_run():
        with mlflow.paddle.Tracker(log_console=True):
            print("early")
            wait_for(lambda: "console.log" in store.artifacts(), 60)
            print("late")
        with mlflow.paddle.Tracker(log_console=True):
            print("second")
    assert store.file("console.log").read_text().endswith("early\nlate\n")
    assert store.file("console_2.log").read_text() == "second\n"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["10%", "\r100%", "\r\n", "done"], "100%\ndone"),
        (["step 1", "\b" * 6, "step 2\n"], "step 2\n"),
        (["\x1b[32mgreen\x1b[0m\n"], "green\n"),
        (["a long line\r\x1b[Kshort\n"], "short\n"),
        (["['a.py', '--password', 'x', '--lr', '1']"], "['a.py', '--password', ***, '--lr', '1']"),
        (["api_", "key=", "hunter2\n"], "api_key=***\n"),
    ],
)
def test_a_line_is_kept_as_the_terminal_shows_it(texts, expected):
    assert shown(*texts) == expected


def test_bars_inside_bars_are_folded():
    file = io.StringIO()
    for _ in tqdm(range(3), "outer", file=file, mininterval=0):
        list(tqdm(range(50), "inner", file=file, mininterval=0, leave=False))
    [line] = shown(file.getvalue()).splitlines()
    assert line.startswith("outer: 100%")


def test_a_flood_keeps_its_beginning_and_its_end():
    text = shown(*(f"line {number}\n" for number in range(200_000)), "x" * 10**6)
    assert len(text) < 1_050_000 and text.startswith("line 0\n") and "line 199999\nxxx" in text
    assert text.count("lines are left out]") == 1
