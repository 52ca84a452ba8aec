"""A linear regression with ERNIE's propeller, which needs Paddle 2.4."""

import tempfile

import mlflow
import numpy as np
import paddle
import propeller.paddle as propeller
from paddle import fluid

paddle.enable_static()
if not fluid.core.get_cuda_device_count():
    fluid.cuda_places = lambda: fluid.cpu_places(1)


class Line(propeller.train.Model):
    def __init__(self, hparams, mode, run_config):
        self.rate = hparams.learning_rate

    def forward(self, features):
        return fluid.layers.fc(features[0], 1, param_attr="slope", bias_attr="offset")

    def loss(self, prediction, label):
        return fluid.layers.mean((prediction - label) ** 2)

    def backward(self, loss):
        fluid.optimizer.SGD(self.rate).minimize(loss)

    def metrics(self, prediction, label):
        return {}


def batches(count):
    rows = np.random.randn(count, 8, 2).astype("float32")
    data = propeller.data.Dataset.from_list([[x, x[:, :1] - x[:, 1:]] for x in rows])
    data.data_shapes, data.data_types = [[-1, 2], [-1, 1]], ["float32", "float32"]
    return data


mlflow.paddle.autolog()
folder = tempfile.mkdtemp()
best = propeller.train.exporter.BestInferenceModelExporter(
    f"{folder}/best", lambda old, new: new["dev"]["loss"] < old["dev"]["loss"]
)
propeller.train.train_and_eval(
    model_class_or_model_fn=Line,
    params=propeller.HParams(learning_rate=0.1),
    run_config=propeller.RunConfig(
        model_dir=folder, max_steps=60, save_steps=60, eval_steps=20, log_steps=5, skip_steps=1
    ),
    train_dataset=batches(100),
    eval_dataset={"dev": batches(2)},
    exporters=[best],
)
print(mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri).predict([[3, 1]]))
