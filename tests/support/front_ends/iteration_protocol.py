import mlflow
from mlflow.utils.autologging_utils import autologging_is_disabled
from paddleseg.cvlibs.callbacks import CallbackList
from training import floats, weights

from .own_loop import LOGS_MODEL_ON_REQUEST, LOSS, MODELS, STEPS, parts, steps

__all__ = ["LOGS_MODEL_ON_REQUEST", "LOSS", "MODELS", "STEPS", "train"]


def train(fail=False):
    network, optimizer = parts()
    off = autologging_is_disabled("paddle")
    with mlflow.paddle.PaddleSegCallback(floats(2, 4), disable=off) as callback:
        callbacks = CallbackList([callback])
        callbacks.set_model(network)
        callbacks.set_optimizer(optimizer)
        callbacks.set_params({"total_iters": 3, "batch_size": 4})
        callbacks.on_train_begin()
        for step, loss in steps(network, optimizer, fail):
            callbacks.on_iter_begin(step)
            callbacks.on_iter_end(step, {"loss": loss, "val_miou": 0.5})
        callbacks.on_train_end()
    return weights(network)
