"""Tags that say when something was written, so that what is sent late replaces nothing newer."""

from collections.abc import Mapping

from .operations import Files, Tags

WRITTEN = "mlflow.paddle.written"  # stamps the tags that come with it


def read(tags: Mapping[str, str], name: str = WRITTEN) -> int:
    stamp = tags.get(name, "")
    return int(stamp) if stamp.isdecimal() else 0


def depends_on_run(tags: Tags) -> bool:
    """Whether the tags that the run has by now decide which of these are set."""
    return tags.if_absent or WRITTEN in tags.values


def tags_to_set(tags: Tags, run_tags: Mapping[str, str]) -> dict[str, str]:
    is_older = WRITTEN in tags.values and read(run_tags) > read(tags.values)
    keeps_present = tags.if_absent or is_older
    return {k: v for k, v in tags.values.items() if not (keeps_present and k in run_tags)}


def of_files(files: Files) -> dict[str, str]:
    return {f"{WRITTEN}.{files.path}": str(files.time)}


def files_are_outdated(files: Files, run_tags: Mapping[str, str]) -> bool:
    return read(run_tags, f"{WRITTEN}.{files.path}") > files.time
