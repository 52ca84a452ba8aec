import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jobs
import pytest
from stores import Store

from mlflow_paddle_autolog import cli


def test_an_unmodified_script_keeps_its_arguments_and_exit_status(store):
    Path("tools").mkdir()
    Path("tools/sibling.py").write_text("EPOCHS = 1\n")
    Path("tools/train.py").write_text(
        "import sys, sibling\n"
        "assert 'paddle' not in sys.modules\n"
        "from training import fit\n"
        "if __name__ == '__main__':\n"
        "    fit(epochs=sibling.EPOCHS)\n"
        "    print(sys.argv)\n"
        "    sys.exit(5)\n"
    )
    experiment = f"{store.experiment} 'quoted'"
    flags = ["--experiment", experiment, "--run-name", "a $name", "--tag", "k=v=w"]
    flags += ["--log-every-n-step", "3", "--no-log-models"]
    own = ["tools/train.py", "--experiment", "its own", "-h", "--", "x"]
    assert jobs.command("run", *flags, *own, status=5).stdout.strip() == str(own)
    target = Store(store.uri, experiment)
    assert (target.run.info.run_name, target.run.data.tags["k"]) == ("a $name", "v=w")
    assert (target.steps("loss_step"), target.models()) == ([0, 3], [])


@pytest.mark.parametrize(
    "main",
    [
        "mlflow.paddle.autolog(log_models=False); mlflow.start_run(); work()",
        "paddle.distributed.spawn(work, nprocs=1, backend='gloo')",
    ],
    ids=["own calls", "spawn"],
)
@pytest.mark.long
def test_flags_outlast_what_the_script_does(store, main):
    script = jobs.script(f"""
        import mlflow, paddle, training
        def work():
            training.fit(epochs=1)
        if __name__ == "__main__":
            {main}
    """)
    flags = "--run-name", "given", "--tag", "k=v", "--log-every-n-step", "3"
    assert "mlflow-paddle: " not in jobs.command("run", *flags, script).stderr
    assert (store.run.info.run_name, store.run.data.tags["k"]) == ("given", "v")
    assert store.steps("loss_step") == [0, 3]


def test_a_recording_left_open_ends_as_the_script_did(store):
    script = jobs.script(
        "import mlflow; mlflow.paddle.Tracker().log({'loss': 1}); raise SystemExit(4)"
    )
    jobs.command("run", script, status=4)
    assert (store.run.info.status, store.values("loss")) == ("FAILED", [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.py"], "there is no script 'absent.py'"),
        (["run"], "name the script"),
        (["run", "--checkpoint-mode", "up", __file__], "`checkpoint_mode` takes 'min' or 'max'"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "code", "lines"),
    [
        ([], "print('hello')", ["No training was recorded"]),
        (["--checkpoint"], "raise SystemExit(0)", ["No training was recorded"]),
        (["--log-samples", "2"], "fit(epochs=1)", ["--log-samples had no effect"]),
        (["--log-samples", "2"], "fit(epochs=1, eval_data=table())", []),
        (["--log-loops"], "fit(epochs=1)", ["--log-loops had no effect"]),
        (["--silent"], "print('hello')", []),
        (["--checkpoint", "--checkpoint-monitor", "loss"], "fit(epochs=1)", []),
        (
            ["--registered-model-name", "m", "--checkpoint", "--log-visualdl"],
            "with mlflow.paddle.Tracker() as tracker: tracker.log({'loss': 1})",
            ["--registered-model-name had no", "--checkpoint had no", "--log-visualdl had no"],
        ),
    ],
)
def test_it_never_ends_in_silence(store, capsys, monkeypatch, flags, code, lines):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = jobs.script(f"import mlflow\nfrom training import fit, table\n{code}")
    with suppress(SystemExit):
        cli.main(["run", *flags, str(script)])
    said = [line for line in capsys.readouterr().err.splitlines() if "mlflow-paddle: " in line]
    assert len(said) == len(lines) and all(map(str.__contains__, said, lines)), said


def test_the_help_says_what_each_flag_does(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit):
        cli.main(["run", "--help"])
    entries = re.split(r"\n  (?=-)", capsys.readouterr().out)[1:]
    assert len(entries) > 30 and all(re.search(r"\S\s{2,}[\w\"]+,? \S", each) for each in entries)
    assert any("Keep only the best checkpoint. (default: True)" in each for each in entries)


@pytest.mark.long
def test_a_command_is_run_and_its_python_children_are_recorded(store):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MINE = 1\n")
    script = jobs.script("""
        import os, sitecustomize, sys
        assert os.environ["PYTHONPATH"].endswith(":")
        os.chdir("own")
        assert sitecustomize.MINE and "mlflow" not in sys.modules
        from training import fit
        fit(epochs=1)
    """)
    Path("start").write_text('#!/bin/sh\n"$@"; exit 7')
    Path("start").chmod(0o755)
    relative = f"sqlite:///{os.path.relpath(store.uri.removeprefix('sqlite:///'))}"
    words = "--tracking-uri", relative, "./start", sys.executable, script
    path = f"own:{jobs.SUPPORT}:"
    jobs.command(
        "run", "--log-every-n-step", "3", "--tag", "k=v", *words, status=7, PYTHONPATH=path
    )
    assert (store.steps("loss_step"), store.model.status) == ([0, 3], "READY")
    assert store.run.data.tags["k"] == "v"


@pytest.mark.long
def test_a_childs_own_options_stand_and_another_python_is_left_alone(store):
    script = jobs.script("""
        import mlflow
        mlflow.paddle.autolog(log_models=False)
        from training import fit
        fit(epochs=1)
    """)
    jobs.command("run", sys.executable, script)
    assert (store.run.info.status, store.models()) == ("FINISHED", [])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    Path("paddle_like.py").write_text("print('imported')")
    done = jobs.command(
        "run", "--silent", "bare/bin/python", "-c", "import paddle_like", PYTHONPATH=""
    )
    assert (done.stdout, done.stderr) == ("imported\n", "")


@pytest.mark.long
def test_a_signal_reaches_the_command(store):
    code = "import time; print('ready', flush=True); time.sleep(60)"
    running = jobs.start("-m", "mlflow_paddle_autolog", "run", sys.executable, "-c", code)
    jobs.read_until(running, "ready")
    running.terminate()
    jobs.finish(running, status=143, seconds=30)
