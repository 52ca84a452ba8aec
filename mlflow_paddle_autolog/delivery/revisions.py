"""Where a run's files go when the store will not replace the ones that it has."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone

from ..journal.operations import MAX_KEY_LENGTH

FOLDER = "revisions"
TAG = "mlflow.paddle.revision."  # with a path, it names the place of that file's newest content


def new_folder() -> str:
    return f"{FOLDER}/{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}"


def tag_for(path: str) -> str:
    return (TAG + re.sub(r"[^\w./ -]", "_", path))[:MAX_KEY_LENGTH].rstrip("/.")


def newest(path: str, run_tags: Mapping[str, str]) -> str:
    """Where the run has the file that was last logged at `path`."""
    return run_tags.get(tag_for(path), path)
