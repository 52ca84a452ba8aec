"""Stands in for PaddleTS's training script: a replay of a real run's output. Nothing is trained."""

import os
import shutil
import sys
import time
from pathlib import Path

output = Path(sys.argv[sys.argv.index("--save_dir") + 1])
recording = Path(os.environ["REPLAY_FROM"])

log = (recording / "train.log").read_text()
middle = log.index("0.737498") + 4  # in the second epoch, halfway through a number
print(log[:middle], end="", flush=True)
if os.environ.get("REPLAY_FAILS"):
    sys.exit("\nOSError: boom")
if os.environ.get("REPLAY_ALSO_APPENDS"):  # as PaddleClas's own logger does
    time.sleep(1)
    with open(output / "train.log", "a") as file:
        file.write(log[: log.rindex("\n", 0, middle) + 1] * 2)
    time.sleep(1.5)
if gate := os.environ.get("REPLAY_WAITS_FOR"):
    deadline = time.monotonic() + 60
    while not os.path.exists(gate) and time.monotonic() < deadline:
        time.sleep(0.05)
print(log[middle:], end="", flush=True)
shutil.copytree(
    recording,
    output,
    ignore=shutil.ignore_patterns("train.log"),
    dirs_exist_ok=True,
    copy_function=shutil.copyfile,
)
