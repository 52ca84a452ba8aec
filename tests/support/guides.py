"""Follows a guide as a reader would. docs/internals/testing.md has the rules."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from jobs import ROOT
from servers import free_port

GUIDES = ROOT / "docs/guides"
FILE_NAME = re.compile(r"# (\w+\.py)\n")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def assert_is_excerpt(code):
    examples = [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/**/*.py")]
    lines = [re.escape(line.strip()) for line in code.splitlines()]
    pattern = r"\s*".join(lines).replace(r"\s*\.\.\.\s*", ".*")
    assert any(re.search(pattern, example, re.S) for example in examples), code


def assert_printed(expected, printed):
    lines = (re.escape(line).replace("…", ".*") for line in expected.splitlines())
    assert re.search("(?s:.*)".join(lines), printed), f"{expected}\nis not in\n{printed}"


def follow(page_blocks):
    """Run everything in one shell, and compare each `text` with what the commands above printed."""
    shutil.copytree(ROOT / "examples", "examples")
    script, expected = ["set -e"], []
    for language, code in page_blocks:
        if language == "python" and (named := FILE_NAME.match(code)):
            script.append(f"cat > {named[1]} <<'END'\n{code}END")
        elif language == "python":
            assert_is_excerpt(code)
        elif language == "sh":
            script.append(f"echo '<step>'\n{code}")
            expected.append("")
        elif language == "text":
            expected[-1] = code
    script.append("wait")  # for a server, which the guide must have stopped
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.Popen(
        ["bash", "-c", "\n".join(script).replace("5001", str(free_port()))],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        printed = shell.communicate(timeout=280)[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0 and "Could not log" not in printed, printed
    for text, step in zip(expected, printed.split("<step>\n")[1:], strict=True):
        assert_printed(text, step)
    return printed
