"""A step of PaddleOCR, PaddleDetection and PaddleClas with autologging, against bare.

Run it with `.venvs/vision/bin/python`. The networks are those of the tests, which are far smaller
than real ones, and each suite reports every tenth step.
"""

import os
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from harness import main, tracking_server
from turns import STEPS, STOP, race, summary

SECONDS, RACES = 20, 4


class Stop(BaseException):
    pass


def long_list(folder):
    """One long epoch, so that the suite's own saving is not what is timed."""
    Path("long.txt").write_text(Path("data", folder, "train.txt").read_text() * 20_000)
    return "long.txt"


def paddleocr():
    from front_ends import ocr

    data = f"Train.dataset.label_file_list=[{long_list('lines')}]"
    often = "Global.print_batch_step=10", "Global.eval_batch_step=[0,1000000]"
    ocr.run(data, "Train.loader.batch_size_per_card=32", *often)


def paddledet():
    from front_ends import detection

    trainer = detection.build(log_iter=10, epoch=10**6, snapshot_epoch=10**6)
    trainer.train()


def paddleclas():
    from front_ends import classification

    data = f"DataLoader.Train.dataset.cls_label_path={long_list('objects')}"
    classification.run(data, "Global.print_batch_step=10", "Global.use_visualdl=False")


def train(way, suite, path, core):
    os.sched_setaffinity(0, {core})
    shared = np.memmap(path, "int64", "r+")
    Path(way).mkdir(exist_ok=True)
    os.chdir(way)
    import mlflow
    import paddle
    import vision

    vision.make_data()
    if way != "bare":
        mlflow.paddle.autolog(log_models=False)
    clear = paddle.optimizer.Optimizer.clear_grad

    def count(optimizer):
        clear(optimizer)
        shared[STEPS] += 1
        if shared[STOP]:
            raise Stop

    printed = os.dup(1)
    os.dup2(os.open("printed.txt", os.O_WRONLY | os.O_CREAT), 1)  # a pipe would fill up
    with mock.patch.object(paddle.optimizer.Optimizer, "clear_grad", count), suppress(Stop):
        globals()[suite]()
    os.dup2(printed, 1)
    assert way == "bare" or "loss" in mlflow.last_active_run().data.metrics


def report():
    core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others)
    with tracking_server():
        for suite in ("paddleocr", "paddledet", "paddleclas"):
            times = [race(train, "autolog", suite, SECONDS, core) for _ in range(RACES)]
            print(f"{suite:12} {summary(times)}", flush=True)


main(globals())
