import sys
from pathlib import Path
from unittest import mock

import vision

vision.importable("paddleocr")

import paddle
from tools import program
from tools import train as tool

LOSS, STEPS = "loss", [2, 3, 4, 6]
MODELS = 1
SECTIONS = ["gradients", "best"]


def run(*changes, config="lines.yml", writer=None):
    vision.make_data()
    arguments = ["train.py", "-c", str(vision.HERE / config), "-o", "Global.seed=1", *changes]
    with mock.patch.object(sys, "argv", arguments):
        settings, device, logger, _ = program.preprocess(is_train=True)
    tool.set_seed(1)
    # The handlers would kill the process group. Resuming needs the names of a new process.
    with mock.patch.object(tool, "set_signal_handlers"), paddle.utils.unique_name.guard():
        tool.main(settings, device, logger, writer, 1)


def saved(name):
    weights = paddle.load(str(Path("output", f"{name}.pdparams")), return_numpy=True)
    return {key: array.tolist() for key, array in weights.items()}


def train(fail=False):
    run(*["Loss.fails_at=4"] * fail)
    return saved("latest")
