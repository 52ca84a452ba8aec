"""Stands in for PaddleOCR's optimizers."""

import paddle


def build_optimizer(config, epochs, step_each_epoch, model):
    rate = paddle.optimizer.lr.ExponentialDecay(config["lr"], 0.5)
    return paddle.optimizer.Momentum(rate, parameters=model.parameters()), rate
