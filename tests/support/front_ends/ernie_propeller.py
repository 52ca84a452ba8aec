import shutil

import numpy as np
import paddle
import paddle.fluid as fluid
import propeller.paddle as propeller
from training import floats

paddle.enable_static()
fluid.cuda_places = lambda *args: fluid.cpu_places(1)  # it takes a CUDA build to mean a GPU

LOSS, STEPS = "loss", [0, 2, 4, 6]
MODELS = 0  # it has no exporter


class Regression(propeller.train.Model):
    def __init__(self, hparams, mode, run_config):
        self.hparams = hparams

    def forward(self, features):
        constant = fluid.initializer.Constant(0.1)
        return fluid.layers.fc(
            features[0], 1, param_attr=fluid.ParamAttr("w", constant), bias_attr=False
        )

    def loss(self, prediction, label):
        propeller.summary.scalar("mean_prediction", fluid.layers.mean(prediction))
        return fluid.layers.mean(fluid.layers.square_error_cost(prediction, label))

    def backward(self, loss):
        fluid.optimizer.SGD(self.hparams.learning_rate).minimize(loss)

    def metrics(self, prediction, label):
        return {}


def data(seed=0, batches=2):
    x = floats(4, 3, seed=seed)
    dataset = propeller.data.Dataset.from_list([[x, x.sum(axis=1, keepdims=True)]] * batches)
    dataset.data_shapes, dataset.data_types = [[-1, 3], [-1, 1]], ["float32", "float32"]
    return dataset


def settings(model_dir="output"):
    config = propeller.RunConfig(
        model_dir=model_dir,
        max_steps=6,
        save_steps=2,
        eval_steps=2,
        log_steps=2,
        skip_steps=1,
        max_ckpt=1,
    )
    return {"run_config": config, "params": propeller.HParams(learning_rate=0.1)}


def learnt():
    return np.array(fluid.global_scope().find_var("w").get_tensor())


class Fails(propeller.train.RunHook):
    def after_run(self, results, state):
        if state.gstep == 3:
            raise OSError("boom")


def train(fail=False):
    shutil.rmtree("output", ignore_errors=True)
    results = propeller.train.Learner(Regression, **settings()).train(
        data(batches=9), [Fails()] * fail
    )
    return learnt().tolist(), results
