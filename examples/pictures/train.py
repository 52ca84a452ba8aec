"""Trains a classifier on a folder of pictures, and registers it with its transform and classes."""

from pathlib import Path

import mlflow
import numpy as np
import paddle
from paddle import nn
from paddle.vision import transforms as T
from paddle.vision.datasets import DatasetFolder
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["zero", "one", "two", "three", "four"]
EVALUATION = [T.Resize((16, 16)), T.ToTensor(), T.Normalize([0.3] * 3, [0.4] * 3)]


class Network(nn.Layer):
    def __init__(self, class_count):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(3, 8, 3), nn.ReLU(), nn.MaxPool2D(2), nn.Flatten())
        self.head = nn.Linear(8 * 7 * 7, class_count)

    def forward(self, pictures):
        return self.head(self.body(pictures))


def write_pictures(folder, name_of):
    """Stands in for your own pictures: scikit-learn's digits, as `train/<class>/<n>.jpg`."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        if digit < len(NAMES):
            path = Path(folder, "train" if number % 5 else "test", name_of(digit), f"{number}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(pixels * 15)).resize((32, 32)).save(path)


def fit(network, folder, epochs=3):
    train = DatasetFolder(
        f"{folder}/train", transform=T.Compose([T.RandomRotation(8), *EVALUATION])
    )
    test = DatasetFolder(f"{folder}/test", transform=T.Compose(EVALUATION))
    model = paddle.Model(network)
    optimizer = paddle.optimizer.Adam(0.005, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(train, test, batch_size=32, epochs=epochs, verbose=0)


if __name__ == "__main__":
    write_pictures("digits", NAMES.__getitem__)
    mlflow.paddle.autolog(registered_model_name="pictures")
    fit(Network(len(NAMES)), "digits")
