"""PaddleSeg learns to find the pixels whose first channel is bright."""

import tempfile

import mlflow
import numpy as np
import paddle
from paddleseg.core import train
from paddleseg.utils import metrics


# The 2.8.0 wheel's losses and `calculate_area` crash on Paddle 2.6 and later, so here are two
# that work. PaddleSeg's `develop` branch needs neither.
class PixelLoss(paddle.nn.Layer):
    def forward(self, logits, labels):
        return paddle.nn.functional.cross_entropy(logits.transpose([0, 2, 3, 1]), labels)[None]


def calculate_area(predicted, label, classes, ignore_index=255):
    guess, truth = predicted.numpy().ravel(), label.numpy().ravel()
    counts = [np.bincount(x, minlength=classes) for x in (truth[guess == truth], guess, truth)]
    return map(paddle.to_tensor, counts)


metrics.calculate_area = calculate_area


class Blobs(paddle.io.Dataset):
    num_classes, ignore_index = 2, 255

    def __init__(self, mode):
        self.mode, self.images = mode, np.random.randn(16, 3, 16, 16).astype("float32")

    def __len__(self):
        return 16

    def __getitem__(self, index):
        image = self.images[index]
        if self.mode == "train":
            return {"img": image, "label": (image[0] > 0).astype("int64")}
        return {"img": image, "label": (image[:1] > 0).astype("int64"), "trans_info": []}


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = paddle.nn.Conv2D(3, 2, 3, padding=1)

    def forward(self, x):
        return [self.conv(x)]


mlflow.paddle.autolog()
net = Net()
train(
    net,
    Blobs("train"),
    val_dataset=Blobs("val"),
    optimizer=paddle.optimizer.Adam(0.05, parameters=net.parameters()),
    losses={"types": [PixelLoss()], "coef": [1]},
    iters=40,
    save_interval=20,
    save_dir=tempfile.mkdtemp(),
)
print(mlflow.paddle.history().eval[["step", "eval_miou"]])
