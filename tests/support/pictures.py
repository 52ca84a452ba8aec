"""Folders of small pictures, and networks for them."""

import base64
import io
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.vision import transforms as T
from PIL import Image
from training import live

from mlflow_paddle_autolog.faults import Reporter
from mlflow_paddle_autolog.model import picture_transform
from mlflow_paddle_autolog.model.training_data import TrainingData

CLASSES = ["blue", "green", "red"]


def picture(seed=0, size=(23, 31), colour=None):
    pixels = np.random.default_rng(seed).integers(0, 256 if colour is None else 90, (*size, 3))
    if colour is not None:
        pixels[..., 2 - colour] += 160
    return Image.fromarray(np.uint8(pixels))


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def text(data):
    return base64.b64encode(data).decode()


def folder(path="pictures", count=4):
    for colour, name in enumerate(CLASSES):
        Path(path, name).mkdir(parents=True)
        for number in range(count):
            picture(number, (20 + number, 30 - number), colour).save(f"{path}/{name}/{number}.jpg")
    return path


def usual(*first):
    normalize = T.Normalize([0.4, 0.5, 0.6], [0.2, 0.25, 0.3])
    return T.Compose([*first, T.Resize(14), T.CenterCrop(12), T.ToTensor(), normalize])


def classifier(width=3, channels=3):
    pooled = [nn.AdaptiveAvgPool2D(2), nn.Flatten()]
    return nn.Sequential(nn.Conv2D(channels, 4, 3), nn.ReLU(), *pooled, nn.Linear(16, width))


def tensors(transform, images):
    results = (transform(image) for image in images)
    return np.stack([r.numpy() if isinstance(r, paddle.Tensor) else r for r in results])


def expected(network, transform, images):
    return live(network, tensors(transform, images).astype("float32"))


def described(data=None, transform=None, shape=(-1, 3, 12, 12)):
    seen = TrainingData()
    seen.see(data, "eval", ())
    spec = {"name": "x", "shape": list(shape), "dtype": "float32"}
    return picture_transform.describe_images([spec], seen, transform, Reporter())
