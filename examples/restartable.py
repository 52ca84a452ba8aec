"""A job that a scheduler may kill at any moment, and start again with the same command."""

import os
import signal

import mlflow
import numpy as np
import paddle
from paddle import nn

JOB, EPOCHS = "restartable-1", 15


class Scheduler(paddle.callbacks.Callback):
    """To try a restart, KILL_IN_EPOCH=6 kills the process when its epoch 6 begins."""

    def on_epoch_begin(self, epoch, logs=None):
        if os.environ.get("KILL_IN_EPOCH") == str(epoch):
            os.kill(os.getpid(), signal.SIGKILL)


features = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
data = paddle.io.TensorDataset([features, features.sum(axis=1, keepdims=True)])
model = paddle.Model(nn.Linear(4, 1))
model.prepare(paddle.optimizer.Adam(0.01, parameters=model.parameters()), nn.MSELoss())

mlflow.paddle.autolog(checkpoint=True, checkpoint_save_last=True)
earlier = mlflow.search_runs(filter_string=f"tags.job = '{JOB}'", output_format="list")
with mlflow.start_run(earlier[0].info.run_id if earlier else None, tags={"job": JOB}):
    checkpoints, epochs_done = mlflow.paddle.list_checkpoints(), 0
    if len(checkpoints):
        mlflow.paddle.load_checkpoint(model)
        epochs_done = int(checkpoints["epoch"].max()) + 1
    if epochs_done < EPOCHS:
        print(f"Training epochs {epochs_done} to {EPOCHS - 1}.", flush=True)
        remaining = EPOCHS - epochs_done
        model.fit(data, data, batch_size=32, epochs=remaining, verbose=0, callbacks=[Scheduler()])
    elif earlier[0].info.status != "FINISHED":  # it was killed while it logged the model
        mlflow.paddle.log_model(model, name="model", input_example=features[:2])
