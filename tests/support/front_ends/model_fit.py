import mlflow
import paddle
from training import fit, on, prepared, raising_at, table, weights

LOSS, STEPS = "loss", [0, 1]
MODELS = 1
SECTIONS = ["gradients"]


def train(fail=False):
    paddle.seed(0)
    return weights(
        fit(prepared(), shuffle=False, callbacks=[raising_at(1, OSError("boom"))] * fail)
    )


SCORE, RESUMES = "eval_score", True
BEST_OPTIONS = {"checkpoint_monitor": SCORE, "checkpoint_mode": "max", "model_weights": "best"}


def train_to(scores, checkpoint=None):
    model, left = prepared(), iter(scores)
    if checkpoint:
        mlflow.paddle.load_checkpoint(model)
    scoring = on(eval_end=lambda logs: logs.update(score=next(left)))
    fit(model, eval_data=table(4), epochs=len(scores), callbacks=scoring)
