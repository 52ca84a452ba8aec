"""Stands in for PaddleOCR's networks. Those without a backbone begin with weights that fit."""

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


def convolutions(*layers):
    """Each is its channels and its stride."""
    widths = [3, *(width for width, _ in layers)]
    return [
        part
        for before, (after, stride) in zip(widths, layers, strict=False)
        for part in (nn.Conv2D(before, after, 3, stride, 1), nn.BatchNorm2D(after), nn.ReLU())
    ]


class LearningRecogniser(nn.Sequential):
    def __init__(self, classes):
        layers = convolutions((8, 2), (16, 2), (32, (2, 1)), (48, (2, 1)))
        super().__init__(*layers, nn.Conv2D(48, classes, (2, 3), padding=(0, 1)))

    def forward(self, x, data=None):
        for layer in self.children():
            x = layer(x)
        scores = x.squeeze(2).transpose([0, 2, 1])
        return scores if self.training else nn.functional.softmax(scores)


class LearningDetector(nn.Sequential):
    def __init__(self):
        layers = convolutions((8, 2), (16, 2), (16, 2), (16, 1), (16, 1))
        super().__init__(*layers, nn.Conv2D(16, 4, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, x, data=None):
        for layer in self.children():
            x = layer(x)
        x = nn.functional.interpolate(x, scale_factor=4, mode="bilinear")
        return {"maps": nn.functional.sigmoid(x)}


def build_model(config):
    learns = config["Backbone"]["name"] != "None"
    if config["model_type"] == "det":
        return LearningDetector() if learns else Detector()
    return (LearningRecogniser if learns else Recogniser)(config["Head"]["out_channels"])


def apply_to_static(model, config, logger):
    return model
