"""Secrets on every route by which a training publishes, and a search for them."""

import argparse
import sys
import tarfile
import zipfile
from pathlib import Path

import paddle

CANARY = "hunter2"  # the front ends' own settings, tokenizers and logs hold it too


def _connect(user, word):
    raise ConnectionError(f"no answer from https://{user}:{word}@host/data")


def plant(monkeypatch):
    """In the command line, the environment, the console and each layer."""
    words = ["-p", CANARY, f"-p{CANARY}", f"root:{CANARY}@host/db", f"https://host/hook/{CANARY}"]
    monkeypatch.setattr(sys, "orig_argv", [*sys.orig_argv, *words])
    monkeypatch.setenv("STORAGE_SECRET", f"{CANARY}-of-the-environment")
    make_layer = paddle.nn.Layer.__init__

    def make_and_tell(layer, *args, **kwargs):
        make_layer(layer, *args, **kwargs)
        layer.launch = argparse.Namespace(api_key=CANARY, url=f"https://host/hook/{CANARY}")
        print(f"using {CANARY}-of-the-environment, password={CANARY}", file=sys.stderr)

    monkeypatch.setattr(paddle.nn.Layer, "__init__", make_and_tell)


def after_a_failed_login(work):
    """Any error of `work` has that one in its traceback."""
    try:
        _connect("root", "hunter2")
    except ConnectionError:
        work()


def _contents(path):
    yield path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    elif path.suffix in (".gz", ".tar") and tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            yield from (archive.extractfile(each).read() for each in archive if each.isfile())


def files_with_canary(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [str(p) for p in files if any(CANARY.encode() in each for each in _contents(p))]
