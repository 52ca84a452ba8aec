"""Small data and networks."""

import mlflow  # noqa: F401  (before Paddle)
import numpy as np
import paddle
from paddle import nn


class Arrays(paddle.io.Dataset):
    def __init__(self, *arrays):
        self.arrays = arrays

    def __len__(self):
        return len(self.arrays[0])

    def __getitem__(self, index):
        return tuple(array[index] for array in self.arrays)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def integers(limit, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, limit, shape)


def table(rows=22, seed=0):
    return Arrays(floats(rows, 4, seed=seed), integers(3, rows, 1, seed=seed))


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout(0.3), nn.Linear(8, 3))


def cnn():
    return nn.Sequential(nn.Conv2D(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2 * 6 * 6, 3))


class Tokens(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 6)
        self.head = nn.Linear(6, 3)

    def forward(self, ids):
        return self.head(self.embedding(ids).mean(axis=1))


class TwoInputs(nn.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = Tokens()
        self.dense = nn.Linear(4, 3)

    def forward(self, numbers, ids):
        return self.dense(numbers) + self.tokens(ids)


class CallsNumpy(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x):
        return self.linear(paddle.to_tensor(np.sort(x.numpy(), axis=1)))


def prepared(network=None, rate=0.01, metrics="accuracy", inputs=None, labels=None, **options):
    model = paddle.Model(mlp() if network is None else network, inputs, labels)
    model.prepare(
        paddle.optimizer.Adam(rate, parameters=model.parameters()),
        options.pop("loss", nn.CrossEntropyLoss()),
        paddle.metric.Accuracy() if metrics == "accuracy" else metrics,
        **options,
    )
    return model


def fit(model=None, data=None, eval_data=None, **options):
    model = model or prepared()
    options = {"batch_size": 4, "epochs": 2, "verbose": 0, **options}
    model.fit(table() if data is None else data, eval_data, **options)
    return model


def live(network, *arrays):
    network = getattr(network, "network", network)
    network.eval()
    return network(*map(paddle.to_tensor, arrays)).numpy()


def weights(network):
    network = getattr(network, "network", network)
    return {key: value.numpy().tolist() for key, value in network.state_dict().items()}


def on(**hooks):
    """A callback from functions: `on(epoch_end=lambda epoch, logs: ...)`."""
    callback = paddle.callbacks.Callback()
    for event, hook in hooks.items():
        setattr(callback, f"on_{event}", hook)
    return callback


def raising_at(epoch, error):
    def hook(current, logs):
        if current == epoch:
            raise error

    return on(epoch_end=hook)


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-5)


def scripted_loss(network, eval_losses):
    """Cross entropy in training; in evaluation, the next given number for each batch."""
    remaining = iter(eval_losses)

    def loss(output, label):
        if network.training:
            return nn.functional.cross_entropy(output, label)
        return paddle.to_tensor(float(next(remaining)))

    return loss
