"""Stands in for PaddleDetection's `tools/train.py`: CONFIG [CHECKPOINT]."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import paddle
from ppdet.core.workspace import load_config, merge_config
from ppdet.engine import Trainer


def build(config, resume=None, **changes):
    paddle.seed(0)
    load_config(str(config))
    trainer = Trainer(merge_config(changes), mode="train")
    if resume:
        trainer.resume_weights(resume)
    return trainer


if __name__ == "__main__":
    build(*sys.argv[1:]).train(validate=True)
