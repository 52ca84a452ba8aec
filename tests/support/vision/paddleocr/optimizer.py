"""Stands in for PaddleOCR's optimizers."""

import paddle


def build_optimizer(config, epochs, step_each_epoch, model):
    if config.get("name") == "Adam":
        steps = epochs * step_each_epoch
        rate = paddle.optimizer.lr.CosineAnnealingDecay(config["lr"]["learning_rate"], steps)
        return paddle.optimizer.Adam(rate, parameters=model.parameters()), rate
    rate = paddle.optimizer.lr.ExponentialDecay(config["lr"], 0.5)
    return paddle.optimizer.Momentum(rate, parameters=model.parameters()), rate
