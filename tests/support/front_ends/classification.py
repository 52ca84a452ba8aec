import runpy

import paddle
import vision
from training import weights

vision.importable("paddleclas")
_tool = runpy.run_path(str(vision.checkout("paddleclas") / "tools/train.py"))

LOSS, STEPS = "loss", [1, 3, 5]
MODELS = 1
SECTIONS = ["gradients", "best", "evaluation"]


def _fail(*_):
    raise OSError("boom")


def build(*changes, config=vision.HERE / "classes.yml"):
    vision.make_data()
    paddle.utils.unique_name.switch()  # resuming needs the names of a new process
    return _tool["build"](config, *changes)


def run(*changes, fail=False, **where):
    engine = build(*changes, **where)
    if fail:
        engine.eval_func = _fail
    _tool["train"](engine)
    return engine


def train(fail=False):
    return weights(run(fail=fail).model)
