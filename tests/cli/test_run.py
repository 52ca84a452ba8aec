import re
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
