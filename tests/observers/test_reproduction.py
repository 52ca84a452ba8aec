"""`environment.json` and `code/`."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import mlflow
import paddle
import pytest

from mlflow_paddle_autolog.credentials import mask_in_code


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def script(tmp_path, monkeypatch):
    path = tmp_path / "训练.py"
    path.write_bytes("# 训练\r\nrate = 0.1\r\n".encode("gbk"))
    git("init", "-q", "-b", "work"), git("add", path.name), git("commit", "-qm", "first")
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(path)))
    return path


def environment(store, name="environment.json"):
    return json.loads(store.file(name).read_text(encoding="utf-8"))


def test_what_it_takes_to_repeat_a_training(store, script, monkeypatch, request):
    command = [
        "python",
        str(script),
        "--token",
        "hunter2",
        "--db=mysql://a:hunter2@b/c",
        "--lr",
        "1",
    ]
    monkeypatch.setattr(sys, "orig_argv", command)
    paddle.seed(42), paddle.set_flags({"FLAGS_call_stack_level": 2})
    request.addfinalizer(lambda: paddle.set_flags({"FLAGS_call_stack_level": 1}))
    mlflow.paddle.Tracker().finish()
    found = environment(store)
    assert found["command"] == [*command[:3], "***", "--db=***", "--lr", "1"]
    assert (found["paddle"]["seed"], found["paddle"]["device"]) == (42, "cpu")
    flags = found["paddle"]["changed_flags"]
    assert flags["FLAGS_call_stack_level"] == 2 and len(flags) < 10
    assert found["git"] == {"commit": git("rev-parse", "HEAD"), "branch": "work", "dirty": False}
    for name in ("mlflow", "numpy", "scikit-learn"):
        assert found["packages"][name] == metadata.version(name)
    assert store.artifacts() == ["environment.json"]


def test_a_later_training_adds_only_what_differs(store, script):
    with mlflow.start_run():
        for seed in (1, 1, 2):
            paddle.seed(seed)
            mlflow.paddle.Tracker().finish()
    assert store.artifacts() == ["environment.json", "environment_3.json"]
    assert [environment(store, name)["paddle"]["seed"] for name in store.artifacts()] == [1, 2]


def test_the_diff_restores_the_script(store, script, said):
    script.write_bytes(changed := script.read_bytes().replace(b"0.1", b"0.2"))
    mlflow.paddle.Tracker(log_code=True).finish()
    assert environment(store)["git"]["dirty"] is True
    assert store.file("code/训练.py").read_bytes() == changed
    git("checkout", "."), git("apply", str(store.file("code/uncommitted.diff")))
    assert (script.read_bytes(), said) == (changed, [])


def test_without_git_there_is_still_the_script(store, script, monkeypatch, said):
    monkeypatch.setenv("PATH", str(Path("nowhere").absolute()))
    script.write_text("login(password='hunter2')")
    mlflow.paddle.Tracker(log_code=True).finish()
    assert (environment(store)["git"], store.artifacts("code")) == (None, ["code/训练.py"])
    assert store.file("code/训练.py").read_text() == "login(password=***)"
    assert len(said) == 1 and "masked" in said[0]


@pytest.mark.parametrize(
    "code",
    [
        "token = tokenizer.encode(text)[0]",
        "connect(password=password, api_key=os.environ['KEY'])",
        "secret = args.secret2",
        "def login(password: str, url=f'https://host?token={token}'): ...",
        "columns = ['token', 'label']",
        'pad_token = "[PAD]"',
    ],
)
def test_code_that_handles_a_secret_is_left_as_it_is(code):
    assert mask_in_code(code) == code


@pytest.mark.parametrize(
    "code",
    [
        "+API_KEY=hunter2abc",
        "+API_TOKEN=ey.hunter2.sig",
        "+  password: hunter2",
        'os.environ.setdefault("DB_PASSWORD", "hunter2")',
        "login(password='{hunter2')",
        'url = "https://host/a?X-Amz-Signature=hunter2"',
        'uri = "https://me:hunter2@host"',
        'os.environ["MLFLOW_TRACKING_PASSWORD"] = "hunter2"',
        'settings = {"hub_token": "hunter2"}',
        'api_key: str = "hunter2"',
        'headers = {"Authorization": "Bearer hunter2"}',
    ],
)
def test_a_secret_in_code_is_masked(code):
    assert "hunter2" not in mask_in_code(code)
