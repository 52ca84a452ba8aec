from training import weights
from visualdl import LogWriter

from .own_loop import STEPS, parts, steps

__all__ = ["LOSS", "MODELS", "STEPS", "train"]
LOSS = "train/loss"
MODELS = 0


def train(fail=False):
    network, optimizer = parts()
    with LogWriter("vdl") as writer:
        for step, loss in steps(network, optimizer, fail):
            writer.add_scalar(LOSS, loss.item(), step)
    return weights(network)
