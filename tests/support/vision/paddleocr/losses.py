"""Stands in for PaddleOCR's losses."""

import itertools

import paddle
from paddle.nn import functional


def build_loss(config):
    calls = itertools.count(1)

    def loss(predicted, batch):
        if next(calls) == config.get("fails_at"):
            raise OSError("boom")
        if config["name"] == "DBLoss":
            if len(batch) == 2:
                value = functional.mse_loss(predicted["maps"][:, 0], batch[1])
            else:  # the suite's own keys
                value = functional.binary_cross_entropy(predicted["maps"][:, 0], batch[3])
        else:
            widths = paddle.full(predicted.shape[:1], predicted.shape[1], "int64")
            labels, lengths = batch[1].astype("int32"), batch[2].astype("int64")
            value = functional.ctc_loss(predicted.transpose([1, 0, 2]), labels, widths, lengths)
        return {"loss": value, config["name"]: value}

    return loss
