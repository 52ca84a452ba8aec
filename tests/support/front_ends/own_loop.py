import mlflow
import paddle
from mlflow.utils.autologging_utils import autologging_is_disabled
from training import floats, mlp, weights

LOSS, STEPS = "loss", [0, 1, 2]
MODELS = 1
SECTIONS = ["gradients"]
LOGS_MODEL_ON_REQUEST = True


def steps(network, optimizer, fail):
    for step in STEPS:
        loss = network(paddle.to_tensor(floats(4, 4))).square().mean()
        loss.backward(), optimizer.step(), optimizer.clear_grad()
        yield step, loss
    if fail:
        raise OSError("boom")


def parts():
    paddle.seed(0)
    network = mlp()
    return network, paddle.optimizer.SGD(0.1, parameters=network.parameters())


def train(fail=False):
    network, optimizer = parts()
    with mlflow.paddle.Tracker(
        network,
        optimizer,
        getattr(network, "launch", None),
        disable=autologging_is_disabled("paddle"),
    ) as tracker:
        for step, loss in steps(network, optimizer, fail):
            tracker.log({"loss": loss}, step)
        tracker.log_model(floats(2, 4))
    return weights(network)


SCORE, RESUMES = "eval_score", True
BEST_OPTIONS = {"checkpoint_monitor": SCORE, "checkpoint_mode": "max", "model_weights": "best"}


def train_to(scores, checkpoint=None):
    network, optimizer = parts()
    if checkpoint:
        mlflow.paddle.load_checkpoint(network, optimizer=optimizer)
    with mlflow.paddle.Tracker(network, optimizer) as tracker:
        for score in scores:
            for _, loss in steps(network, optimizer, False):
                tracker.log({"loss": loss})
            tracker.log_eval({"score": score})
        tracker.log_model(floats(2, 4))
