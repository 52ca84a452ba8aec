"""Parts of a `forward` that a copy of the network, or a trace of it, may get wrong."""

import functools
import socket

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

NAMES = ["age", "income", "height", "weight"]


class OverASet(nn.Layer):
    """Its order is one that no other process is likely to have."""

    def __init__(self):
        super().__init__()
        self.places = {f"{name} {n}": at for at, name in enumerate(NAMES) for n in range(4)}
        self.numeric, self.linear = set(self.places), nn.Linear(16, 4)

    def forward(self, x):
        return self.linear(paddle.stack([x[:, self.places[name]] for name in self.numeric], 1))


class OverASetOfTwo(nn.Layer):
    def forward(self, x):
        halves = {"left": x[:, :2], "right": x[:, 2:]}
        return paddle.concat([halves[side] for side in set(halves)], 1)


class ByHash(nn.Layer):
    def forward(self, x):
        return x + paddle.to_tensor([hash(name) % 97 / 20 for name in NAMES], "float32")


class ById(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.gains = {id(self): 3.0}

    def forward(self, x):
        return nn.Linear.forward(self, x) * self.gains.get(id(self), 1.0)


class ByIdOrError(ById):
    def forward(self, x):
        return nn.Linear.forward(self, x) * self.gains[id(self)]


@functools.cache
def random_table():
    return np.random.default_rng().normal(size=(4, 4)).astype("float32")


class WithCachedTable(nn.Layer):
    def __init__(self):
        super().__init__()
        random_table()

    def forward(self, x):
        return x @ paddle.to_tensor(random_table())


class Doubling:
    def __call__(self, x, *settings, **named):
        return x * 2


class WithReplacedFunction(nn.Softsign):
    """For a script that does `functional.softsign = Doubling()`."""


class WithPatchedFunction(nn.Tanhshrink):
    """For a script that does `functional.tanhshrink = tripled`."""


def tripled(x, name=None):
    return x * 3


def patch(monkeypatch):
    monkeypatch.setattr(functional, "softsign", Doubling())
    monkeypatch.setattr(functional, "tanhshrink", tripled)


class WithUnlistedNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.BatchNorm1D(4)]

    def forward(self, x):
        return self.blocks[0](x)


class ThroughNumpy(nn.Layer):
    def forward(self, x):
        return x + paddle.to_tensor(np.sort(x.numpy(), axis=1))


class InChunks(nn.Layer):
    def forward(self, x):
        return paddle.concat([x[at : at + 3] * 2 for at in range(0, x.shape[0], 3)])


class ClippedInPlace(nn.Layer):
    def forward(self, x):
        y = x + 0
        with paddle.no_grad():
            y.clip_(-0.5, 0.5)
        return x + y


class Branching(nn.Layer):
    def forward(self, x):
        if x.mean() > 0:
            return x * 2
        return x - 1


class WithSocket(nn.Layer):
    def __init__(self):
        super().__init__()
        with socket.socket() as self.connection:
            pass

    def forward(self, x):
        return x * float(self.connection.family)


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_post_hook(lambda layer, inputs, output: output * 2)
    return layer


def plain():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.2), nn.Tanh())


MISCOPIED = [OverASet, ByHash, ById, ByIdOrError, WithCachedTable, WithReplacedFunction, WithSocket]
UNTRACEABLE = [ThroughNumpy, InChunks, WithUnlistedNorm, ClippedInPlace]
PARTS = [*MISCOPIED, *UNTRACEABLE, OverASetOfTwo, WithPatchedFunction, Branching, hooked, plain]


def network_of(*parts):
    return nn.Sequential(nn.Linear(4, 4), *(part() for part in parts), nn.Linear(4, 3))
