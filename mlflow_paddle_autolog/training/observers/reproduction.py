"""What it takes to repeat a training: `environment.json`, and on request `code/`."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...credentials import mask_in_code
from ...gate import public_command, public_settings
from ...runs.files import writer_of
from ...runs.run import Run
from ..context import Context

_SECONDS = 20
LARGEST_FILE = 10 * 2**20
_INSTALLED = re.compile(r"([^-]+)-([^-]+?)(-py.*)?\.(dist|egg)-info")
_VARIABLES = re.compile(r"\w+_VISIBLE_DEVICES|(OMP|MKL|OPENBLAS)_NUM_THREADS|PYTHONHASHSEED")

# By run: what its last training logged, so that the next logs only what differs.
_logged: "weakref.WeakKeyDictionary[Run, dict[str, object]]" = weakref.WeakKeyDictionary()


class Git:
    """One command. It starts at once, on this thread: a loader that forked could hold it up."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # git is not installed
            self._process = subprocess.Popen(
                ["git", "--no-optional-locks", *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.DEVNULL,
            )

    def output(self, most_bytes: int) -> bytes | None:
        """None outside a repository, and without an answer in time."""
        with self._output, suppress(subprocess.TimeoutExpired):
            if self._process and self._process.wait(_SECONDS) == 0:
                self._output.seek(0)
                return self._output.read(most_bytes)
        if self._process:
            self._process.kill()
            self._process.wait()
        return None

    def as_state(self) -> dict[str, Any] | None:
        """For `status --porcelain=v2 --branch`."""
        text = (self.output(10_000) or b"").decode(errors="replace")
        if not (commit := re.search(r"(?m)^# branch.oid (\w+)$", text)):
            return None
        branch = re.search(r"(?m)^# branch.head ([^(].*)$", text)
        is_dirty = bool(re.search(r"(?m)^[^#]", text))
        return {"commit": commit[1], "branch": branch and branch[1], "dirty": is_dirty}


def _packages() -> dict[str, str]:
    """From the names of their folders: `importlib.metadata` would read for a fifth of a second."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for match in filter(None, map(_INSTALLED.fullmatch, os.listdir(folder or "."))):
                found.setdefault(re.sub(r"[_.]", "-", match[1]).lower(), match[2])
    return dict(sorted(found.items()))


def _environment() -> dict[str, Any]:
    found: dict[str, Any] = {
        "command": public_command(sys.orig_argv),
        "working_directory": os.getcwd(),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu_count": os.cpu_count(),
        "variables": {k: v for k, v in sorted(os.environ.items()) if _VARIABLES.fullmatch(k)},
    }
    if "paddle" in sys.modules:
        from ...upstream import paddle_modes

        found["paddle"] = public_settings(paddle_modes.settings_in_force())
    return found


def _is_news(context: Context, name: str, content: object) -> bool:
    logged = _logged.setdefault(context.recording.run, {})
    is_news, logged[name] = logged.get(name) != content, content
    return is_news


def _log_code(context: Context, files: dict[str, bytes]) -> None:
    for name, content in list(files.items()):
        if len(content) > LARGEST_FILE:
            context.warn(f"code/{name} is left out: it has more than {LARGEST_FILE >> 20} MB.")
            del files[name]
            continue
        # Latin-1 gives back every byte, whatever the file's own encoding is.
        files[name] = mask_in_code(content.decode("latin-1")).encode("latin-1")
        if files[name] != content:
            context.warn(f"code/{name} differs from your own: what looked like secrets is masked.")
    if files and _is_news(context, "code", hash(tuple(files.items()))):
        context.recording.log_files(context.recording.numbered("code", ""), writer_of(files))


def log(context: Context) -> None:
    """Note how things stand now. Git answers in the background."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "").absolute()
    folder, environment = script.parent if script.is_file() else Path.cwd(), _environment()
    status = Git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no")

    def log_environment() -> None:
        found = environment | {"git": status.as_state(), "packages": _packages()}
        text = json.dumps(found, indent=2, ensure_ascii=False)
        if _is_news(context, "environment", text):
            # Not as a text, where a package such as `secretstorage` would lose its version.
            name = context.recording.numbered("environment", ".json")
            context.recording.log_files("", writer_of({name: f"{text}\n".encode(errors="replace")}))

    context.in_background(log_environment, "environment.json")
    if context.options.log_code:
        diff = Git(folder, "diff", "HEAD", "--no-color", "--no-ext-diff", "--no-textconv")

        def log_code() -> None:
            files = {script.name: script.read_bytes()} if script.is_file() else {}
            changes = diff.output(LARGEST_FILE + 1)
            _log_code(context, files | ({"uncommitted.diff": changes} if changes else {}))

        context.in_background(log_code, "the code")
