import pickle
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


SCORE, RESUMES, BEST_OPTIONS = "eval_hmean", True, {}


def train_to(scores, checkpoint=None):
    done = pickle.loads((checkpoint / "model.states").read_bytes())["epoch"] if checkpoint else 0
    run(
        *("Metric.main_indicator=hmean", f"Metric.scores={scores}"),
        *(f"Global.epoch_num={done + len(scores)}", "Global.eval_batch_step=[0, 2]"),
        *([f"Global.checkpoints={checkpoint}/model"] if checkpoint else []),
    )
