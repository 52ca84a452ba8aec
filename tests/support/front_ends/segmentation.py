import random
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
from paddle import nn
from paddleseg.core import train as paddleseg_train  # taken before `autolog`, as scripts do
from paddleseg.cvlibs import Config, SegBuilder, manager
from paddleseg.utils import metrics
from training import floats, weights

LOSS, STEPS = "loss", [2, 4, 6]
MODELS = 1
SECTIONS = ["gradients", "best", "evaluation"]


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
        losses={"types": [PixelLoss(fail)], "coef": [1]},
        **{
            "optimizer": paddle.optimizer.SGD(rate, parameters=network.parameters()),
            "train_dataset": Pictures("train"),
            "val_dataset": Pictures("val"),
            "iters": 6,
            "batch_size": 2,
            "log_iters": 2,
            "save_interval": 3,
            **arguments,
        },
    )


@manager.MODELS.add_component
class ConfiguredSegmenter(Segmenter):
    def __init__(self, **settings):
        super().__init__()


@manager.DATASETS.add_component
class ConfiguredPictures(Pictures):
    NUM_CLASSES, IMG_CHANNELS, IGNORE_INDEX = 2, 3, 255

    def __init__(self, mode, **settings):
        super().__init__(mode)


BASE_CONFIG = """
batch_size: 2
iters: 100
train_dataset: {type: ConfiguredPictures, mode: train, transforms: [{type: Normalize}]}
val_dataset: {type: ConfiguredPictures, mode: val, transforms: [{type: Normalize}]}
optimizer: {type: SGD}
lr_scheduler: {type: PolynomialDecay, learning_rate: 0.1}
loss: {types: [{type: CrossEntropyLoss}], coef: [1]}
"""
CONFIG = """
_base_: base.yml
model: {type: ConfiguredSegmenter, num_classes: 2, in_channels: 3}
api_key: hunter2
"""


def builder(kind=SegBuilder, **overrides):
    Path("base.yml").write_text(BASE_CONFIG)
    Path("tiny.yml").write_text(CONFIG)
    return kind(Config("tiny.yml", **overrides))


def parts(builder):
    """As arguments of `run`."""
    return {
        "network": builder.model,
        "train_dataset": builder.train_dataset,
        "optimizer": builder.optimizer,
    }


def train(fail=False):
    paddle.seed(0), random.seed(0), np.random.seed(0)
    run(network := Segmenter(), fail)
    return weights(network)


SCORE, RESUMES, BEST_OPTIONS = "eval_miou", False, {}


def train_to(scores):
    left, mean_iou = iter(scores), metrics.mean_iou
    with mock.patch.object(metrics, "mean_iou", lambda *areas: (mean_iou(*areas)[0], next(left))):
        run(Segmenter(), iters=2 * len(scores), save_interval=2)
