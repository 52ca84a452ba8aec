"""Tags that say when something was written, so that what is sent late replaces nothing newer."""

from collections.abc import Mapping

from .records import Record

WRITTEN = "mlflow.paddle.written"  # stamps the tags that come with it


def read(tags: Mapping[str, str], name: str = WRITTEN) -> int:
    stamp = tags.get(name, "")
    return int(stamp) if stamp.isdecimal() else 0


def may_give_way(record: Record) -> bool:
    return bool(record.get("if_absent")) or WRITTEN in record["values"]


def tags_to_set(record: Record, run_tags: Mapping[str, str]) -> dict[str, str]:
    tags = record["values"]
    gives_way = record.get("if_absent") or (WRITTEN in tags and read(run_tags) > read(tags))
    return {key: value for key, value in tags.items() if not (gives_way and key in run_tags)}


def _tag_for_files(record: Record) -> str:
    return f"{WRITTEN}.{record['path']}"


def of_files(record: Record) -> dict[str, str]:
    return {_tag_for_files(record): str(record["time"])}


def files_are_outdated(record: Record, run_tags: Mapping[str, str]) -> bool:
    return read(run_tags, _tag_for_files(record)) > record["time"]
