import paddle
from training import fit, prepared, raising_at, weights

LOSS, STEPS = "loss", [0, 1]
MODELS = 1
SECTIONS = ["gradients"]


def train(fail=False):
    paddle.seed(0)
    return weights(
        fit(prepared(), shuffle=False, callbacks=[raising_at(1, OSError("boom"))] * fail)
    )
