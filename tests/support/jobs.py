"""Scripts and commands in processes of their own."""

import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

SUPPORT = Path(__file__).parent
FIXTURES = SUPPORT.parent / "fixtures"
ROOT = SUPPORT.parents[1]


def script(code):
    path = Path(f"job_{uuid.uuid4().hex[:6]}.py").resolve()
    path.write_text(textwrap.dedent(code), encoding="utf-8")
    return path


def start(*arguments, prefix=(), **environment):
    return subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": f"{SUPPORT}:{ROOT}", **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0, seconds=240):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == status, f"exit status {process.returncode}\n{out}\n{err}"
    assert "Could not log" not in err, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(code, *arguments, status=0, **environment):
    return finish(start(script(code), *arguments, **environment), status)


def command(*arguments, status=0, **environment):
    return finish(start("-m", "mlflow_paddle_autolog", *arguments, **environment), status)


def read_until(process, text):
    for line in process.stdout:
        if text in line:
            return line
    raise AssertionError(f"ended without {text!r}: {process.stderr.read()}")
