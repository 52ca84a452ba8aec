"""Stands in for PaddleClas's `tools/train.py`, around an engine from 2021: -c CONFIG."""

import sys
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
import paddle
from ppcls.engine.engine import Engine
from ppcls.utils import config, logger


def build(path, *changes):
    logger._logger = None
    settings = config.get_config(str(path), overrides=list(changes))
    settings.profiler_options = None
    return Engine(settings, mode="train")


def with_an_axis():
    """That engine indexes its losses, which have had no axis since Paddle 2.5."""
    numpy = paddle.Tensor.numpy
    return mock.patch.object(paddle.Tensor, "numpy", lambda *given: np.atleast_1d(numpy(*given)))


def train(engine):
    with with_an_axis():
        engine.train()


if __name__ == "__main__":
    train(build(config.parse_args().config))
