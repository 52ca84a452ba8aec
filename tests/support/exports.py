"""Inference exports as the suites write them, of networks whose weights are set to fit their task.

A line of "text" is a black block, which shows where it begins, and then blocks of three colours.
"""

import io
from pathlib import Path

import numpy as np
import paddle
import yaml
from paddle import nn
from paddle.nn import functional
from paddle.static import InputSpec
from PIL import Image

LETTERS = {"a": (230, 20, 20), "b": (20, 230, 20), "文": (20, 20, 230)}
BGR = {"DecodeImage": {"img_mode": "BGR", "channel_first": False}}
HALVES = {"NormalizeImage": {"mean": [0.5] * 3, "std": [0.5] * 3, "scale": "1./255."}}


def write(folder, network, inputs, settings, names=("inference", "inference.yml")):
    """`inputs` are shapes by their names."""
    network.eval()
    specs = [InputSpec(shape, name=name) for name, shape in inputs.items()]
    paddle.jit.save(network, str(Path(folder, names[0])), specs)
    if settings is not None:
        Path(folder, names[1]).write_text(yaml.safe_dump(settings, allow_unicode=True), "utf-8")
    return Path(folder)


class WithGain(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(20))


class Detector(WithGain):
    def forward(self, x):
        ink = functional.max_pool2d(-x.min(axis=1, keepdim=True), 11, 1, 5)
        return functional.sigmoid(ink * self.gain)


class Recogniser(WithGain):
    def forward(self, x):
        colours = functional.avg_pool2d(x[:, :, 12:20], (8, 2)).squeeze(2).flip([1])
        letters = colours - colours.mean(axis=1, keepdim=True)
        scores = paddle.concat([letters[:, :1] * 0 + 0.7, letters], axis=1)
        return functional.softmax(scores.transpose([0, 2, 1]) * self.gain)


class Orientation(WithGain):
    def forward(self, x):
        black = functional.relu(-x.max(axis=1))
        halves = [black[:, :, :48].mean(axis=[1, 2]), black[:, :, 48:].mean(axis=[1, 2])]
        return functional.softmax(paddle.stack(halves, axis=1) * self.gain)


def detector(folder="detector", resizing=None, size=(None, None), **decoding):
    resizing = {"limit_side_len": 64, "limit_type": "min"} if resizing is None else resizing
    steps = [BGR, {"DetLabelEncode": None}, {"DetResizeForTest": resizing or None}, HALVES]
    after = {"name": "DBPostProcess", "box_thresh": 0.6, "unclip_ratio": 0.5, **decoding}
    settings = {"PreProcess": {"transform_ops": steps}, "PostProcess": after}
    return write(folder, Detector(), {"x": [None, 3, *size]}, settings)


def recognizer(folder="recognizer", characters=tuple(LETTERS), name="PP-OCRv5_mobile_rec"):
    steps = [BGR, {"MultiLabelEncode": None}, {"RecResizeImg": {"image_shape": [3, 32, 96]}}]
    after = {"name": "CTCLabelDecode", "character_dict": list(characters)}
    settings = {"PreProcess": {"transform_ops": steps}, "PostProcess": after}
    settings["Global"] = {"model_name": name}
    return write(folder, Recogniser(), {"x": [None, 3, 32, None]}, settings)


def orientation(folder="orientation"):
    steps = [{"ResizeImage": {"size": [96, 32]}}, HALVES, {"ToCHWImage": None}]
    after = {"Topk": {"topk": 1, "label_list": ["0_degree", "180_degree"]}}
    settings = {"PreProcess": {"transform_ops": steps}, "PostProcess": after}
    return write(folder, Orientation(), {"x": [None, 3, 32, 96]}, settings)


def page(*rows, size=(512, 384)):
    """Each row is its cells, with spaces between them."""
    pixels = np.full((size[1], size[0], 3), 255, "uint8")
    for number, row in enumerate(rows):
        for column, text in enumerate(row.split()):
            for at, colour in enumerate([(0, 0, 0), *map(LETTERS.get, text)]):
                left = 70 + 200 * column + 22 * at
                pixels[70 + 60 * number :, left:][:18, :15] = colour
    return Image.fromarray(pixels)


def file_of(pages, kind, **options):
    """A PDF has them at the size that is read back."""
    options |= {"PDF": {"resolution": 144, "quality": 95}}.get(kind, {})
    pages[0].save(file := io.BytesIO(), kind, save_all=True, append_images=pages[1:], **options)
    return file.getvalue()
