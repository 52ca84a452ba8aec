"""Stands in for PaddleOCR's networks. Both begin with weights that nearly solve their task."""

import numpy as np
import paddle
from paddle import nn


class Recogniser(nn.Layer):
    def __init__(self, classes):
        super().__init__()
        self.head = nn.Linear(3, classes)
        weight = np.zeros((3, classes), "float32")
        weight[:, 0], weight[::-1, 1:4] = 3, 6 * np.eye(3) - 3  # white is the blank; pixels are BGR
        self.head.weight.set_value(weight)
        self.head.bias.set_value(np.float32([3] + [0] * 3 + [-9] * (classes - 4)))

    def forward(self, x, data=None):
        scores = self.head(nn.functional.avg_pool2d(x, (32, 4)).squeeze(2).transpose([0, 2, 1]))
        return scores if self.training else nn.functional.softmax(scores)


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        dark = paddle.ParamAttr(initializer=nn.initializer.Constant(-1))
        self.head = nn.Conv2D(3, 1, 1, weight_attr=dark)

    def forward(self, x, data=None):
        return {"maps": nn.functional.sigmoid(self.head(x))}


def build_model(config):
    if config["model_type"] == "det":
        return Detector()
    return Recogniser(config["Head"]["out_channels"])


def apply_to_static(model, config, logger):
    return model
