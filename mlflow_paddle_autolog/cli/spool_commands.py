"""`mlflow-paddle status` and `mlflow-paddle sync`."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..delivery import delivered_runs, progress, targets, waiting
from ..delivery.progress import Progress
from ..delivery.sync import SyncResult, sync_journal
from ..delivery.uploader import UploadState
from ..journal import offline_ids, spool
from ..journal.reader import Journal, JournalError

_BYTES = [("B", 1), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)]
_SECONDS = [("s", 1), ("min", 60), ("h", 3600), ("d", 86400)]
EXIT_REFUSED = 1
EXIT_TRY_AGAIN = 3  # 2 is argparse's
_REFUSALS = {UploadState.REFUSED, UploadState.BLOCKED}


def printable(text: Any) -> str:
    """Escape control characters, so that a run's name cannot send commands to the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def _scaled(amount: float, units: list[tuple[str, Any]]) -> str:
    unit, as_size = next((u for u in reversed(units) if amount >= u[1]), units[0])
    return f"{amount / as_size:.0f} {unit}"


def as_size(count: int) -> str:
    return _scaled(count, _BYTES)


def as_age(seconds: float) -> str:
    return _scaled(seconds, _SECONDS)


def add_to(commands: Any) -> None:
    status = commands.add_parser("status", help="list what waits to be delivered")
    status.add_argument("--json", action="store_true", help="for scripts")
    status.set_defaults(handle=_status)
    sync = commands.add_parser(
        "sync",
        help="deliver what waits",
        epilog="Exit status: 0 all sent; 1 something was refused or unreadable; 3 try again later.",
    )
    sync.add_argument("--tracking-uri", metavar="URI", help="send to this store instead")
    sync.add_argument(
        "--timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="give up on a store after this long with no progress (30)",
    )
    sync.set_defaults(handle=_sync)
    for parser in (status, sync):
        parser.add_argument(
            "--spool-dir",
            type=Path,
            metavar="DIR",
            help="default: MLFLOW_PADDLE_SPOOL_DIR, or the user's own",
        )


def _folder(given: argparse.Namespace) -> Path:
    if given.spool_dir and not given.spool_dir.is_dir():
        raise FileNotFoundError(f"There is no folder {given.spool_dir}.")
    return given.spool_dir or spool.default_folder()


def _state_of(journal: Journal) -> str:
    if problems := [each.problem for each in progress.load_all(journal) if each.problem]:
        return f"refused: {problems[0]}"
    return "training" if journal.is_being_written() else "waiting"


def describe_journal(journal: Journal) -> dict[str, Any]:
    facts = {"journal": journal.name, "bytes": journal.disk_usage()}
    try:
        header = journal.header
    except JournalError as error:
        unknown = dict.fromkeys(["run", "run_id", "target", "age_seconds"])
        return facts | unknown | {"state": f"unreadable: {error}"}
    return facts | {
        "run": header.run_name,
        "run_id": (waiting.run_id_of(journal) or header.run_key) if header.has_run else None,
        "target": header.tracking_uri,
        "age_seconds": max(round(time.time() - header.start_time / 1000), 0),
        "state": _state_of(journal),
    }


def _status(given: argparse.Namespace) -> int:
    folder = _folder(given)
    described = [describe_journal(journal) for journal in spool.journals(folder)]
    if given.json:
        print(json.dumps(described, indent=2))
        return 0
    if not described:
        print(f"Nothing waits in {folder}.")
        return 0
    rows = [["RUN", "ID", "TARGET", "AGE", "SIZE", "STATE"]]
    for facts in described:
        cells = [
            facts["run"] or facts["journal"],
            facts["run_id"] or "-",
            facts["target"] or "-",
            as_age(facts["age_seconds"] or 0),
            as_size(facts["bytes"]),
            facts["state"],
        ]
        rows.append([printable(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0


def _progress_bar(journal: Journal, label: str) -> Callable[[Progress], None]:
    shown = [-1]

    def show(receipts: Progress) -> None:
        share = min(receipts.offset / max(journal.length(), 1), 1)
        filled = int(share * 20)
        # In a log file, a line at each quarter; in a terminal, one line redrawn.
        if sys.stderr.isatty() or filled // 5 != shown[0]:
            shown[0] = filled // 5
            bar = f"{label} [{'#' * filled:<20}] {share:4.0%}"
            print(bar, end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)

    return show


def _label(journal: Journal) -> str:
    return printable((journal.is_readable() and journal.header.run_name) or journal.name)


def _send(journal: Journal, given: argparse.Namespace, away: dict[str, SyncResult]) -> SyncResult:
    """`away` has the stores that did not answer: each costs one timeout, not one for each run."""
    header = journal.header if journal.is_readable() else None
    target = targets.storable(given.tracking_uri or (header.tracking_uri if header else ""))
    if header and target in away:
        return away[target]
    show = _progress_bar(journal, _label(journal))
    result = sync_journal(journal, given.tracking_uri, given.timeout, show)
    if result.store_is_away:
        away[target] = replace(result, receipts=None)
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr, flush=True)
    return result


def _new_ids(journal: Journal, receipts: Progress) -> Iterator[str]:
    if receipts.run_id and offline_ids.is_one(key := journal.header.run_key):
        yield f"run {key} is now {receipts.run_id}"
    for key, model_id in receipts.models.items():
        if offline_ids.is_one(key):
            yield f"model {offline_ids.of_model(key)} is now {model_id}"
    for key, folder in receipts.model_folders.items():
        yield f"model {offline_ids.of_model(key)} is now runs:/{receipts.run_id}/{folder}"
    for name, number in receipts.versions.values():
        yield f"registered as models:/{name}/{number}"


def _print_result(journal: Journal, result: SyncResult) -> None:
    receipts = result.receipts
    run = f" (run {receipts.run_id})" if receipts and receipts.run_id else ""
    detail = f": {printable(result.detail)}" if result.detail else ""
    print(f"{_label(journal)}{run}: {result.outcome.value}{detail}")
    for line in _new_ids(journal, receipts) if receipts else ():
        print(f"  {printable(line)}")
    if result.outcome in _REFUSALS:
        print(f"  Kept in {journal.folder}. Delete that folder to give it up.")


def _sync(given: argparse.Namespace) -> int:
    folder = _folder(given)
    spool.finish_removals(folder)
    delivered_runs.remove_old(folder)
    journals = spool.journals(folder)
    if not journals:
        print(f"Nothing waits in {folder}.")
    outcomes: set[UploadState] = set()
    away: dict[str, SyncResult] = {}
    # A journal may need what a later one makes, such as the model that it registers.
    while journals:
        held_up: dict[Journal, SyncResult] = {}
        has_moved = False
        for journal in journals:
            result = _send(journal, given, away)
            has_moved |= result.has_moved
            if result.outcome is UploadState.WAITING:
                held_up[journal] = result
            else:
                outcomes.add(result.outcome)
                _print_result(journal, result)
        journals = list(held_up) if has_moved else []
        for journal, result in () if has_moved else held_up.items():
            outcomes.add(result.outcome)
            _print_result(journal, result)
    if outcomes & _REFUSALS:
        return EXIT_REFUSED
    return 0 if outcomes <= {UploadState.DELIVERED, UploadState.CAUGHT_UP} else EXIT_TRY_AGAIN
