import random
import runpy

import numpy as np
import paddle
import vision
from training import weights

vision.importable("paddledet")
_tool = runpy.run_path(str(vision.checkout("paddledet") / "tools/train.py"))

from ppdet.engine.callbacks import Callback

LOSS, STEPS = "loss", [1, 3, 4, 6]
MODELS = 1
SECTIONS = ["gradients", "best"]


class Fails(Callback):
    def on_epoch_end(self, status):
        raise OSError("boom")


def build(resume=None, **changes):
    vision.make_data()
    random.seed(0), np.random.seed(0)
    paddle.utils.unique_name.switch()  # resuming needs the names of a new process
    return _tool["build"](vision.HERE / "objects.yml", resume, **changes)


def train(fail=False):
    trainer = build(use_vdl=True)
    trainer.register_callbacks([Fails(trainer)] * fail)
    trainer.train(validate=True)
    return weights(trainer.model)
