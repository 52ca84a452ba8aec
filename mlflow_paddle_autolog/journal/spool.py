"""The folder where journals wait."""

import os
import shutil
import sys
from collections.abc import Set
from pathlib import Path

from .reader import HEADER_FILE, RECORDS_FILE, REMOVED_SUFFIX, Journal


def default_folder() -> Path:
    if chosen := os.environ.get("MLFLOW_PADDLE_SPOOL_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    if sys.platform == "win32":
        state = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        state = "~/Library/Application Support"
    else:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(os.path.abspath(os.path.expanduser(state)), "mlflow-paddle", "spool")


def journals(spool: Path, but: Set[str] = frozenset()) -> list[Journal]:
    """Oldest first: a folder's name begins with the time at which it was made."""
    if not spool.is_dir():
        return []
    return [
        Journal(folder)
        for folder in (spool / name for name in sorted(set(os.listdir(spool)).difference(but)))
        if not folder.is_symlink()
        and folder.suffix != REMOVED_SUFFIX
        and any(os.path.lexists(folder / name) for name in (HEADER_FILE, RECORDS_FILE))
    ]


def finish_removals(spool: Path) -> None:
    for folder in spool.glob(f"{'[0-9]' * 8}-*{REMOVED_SUFFIX}"):
        shutil.rmtree(folder, ignore_errors=True)
