import random

import numpy as np
import paddle
from paddle import nn
from paddleseg.core import train as paddleseg_train  # taken before `autolog`, as scripts do
from paddleseg.utils import metrics
from training import floats, weights

LOSS, STEPS = "loss", [2, 4, 6]
MODELS = 1


def _calculate_area(predicted, label, classes, ignore_index=255):
    predicted, label = predicted.numpy().ravel(), label.numpy().ravel()
    parts = (label[predicted == label], predicted, label)
    return tuple(paddle.to_tensor(np.bincount(part, minlength=classes)) for part in parts)


# The wheel's own version, like its losses, crashes on Paddle 2.6 and later.
metrics.calculate_area = _calculate_area


class PixelLoss(nn.Layer):
    def __init__(self, fail=False):
        super().__init__()
        self.calls_left = 3 if fail else -1

    def forward(self, logits, labels):
        self.calls_left -= 1
        if self.calls_left == 0:
            raise OSError("boom")
        return nn.functional.cross_entropy(logits.transpose([0, 2, 3, 1]), labels).reshape([1])


class Pictures(paddle.io.Dataset):
    num_classes, ignore_index = 2, 255

    def __init__(self, mode):
        self.images, self.mode = floats(4, 3, 8, 8), mode

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        label = (self.images[index, 0] > 0).astype("int64")
        sample = {"img": self.images[index], "label": label}
        return (
            sample if self.mode == "train" else {**sample, "label": label[None], "trans_info": []}
        )


class Segmenter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.Conv2D(4, 2, 1)
        )

    def forward(self, x):
        return [self.body(x)]


class SegmenterWithLoss(Segmenter):
    """The loop leaves the losses to it, as it does to PIDNet and MaskFormer."""

    def loss_computation(self, logits, losses, data):
        loss = losses["types"][0](logits[0], data["label"])
        return [loss, loss / 2]


def run(network, fail=False, rate=0.1, **arguments):
    paddleseg_train(
        network,
        optimizer=paddle.optimizer.SGD(rate, parameters=network.parameters()),
        losses={"types": [PixelLoss(fail)], "coef": [1]},
        **{
            "train_dataset": Pictures("train"),
            "val_dataset": Pictures("val"),
            "iters": 6,
            "batch_size": 2,
            "log_iters": 2,
            "save_interval": 3,
            **arguments,
        },
    )


def train(fail=False):
    paddle.seed(0), random.seed(0), np.random.seed(0)
    run(network := Segmenter(), fail)
    return weights(network)
