"""A job that a scheduler may kill at any moment, and start again with the same command."""

import mlflow
import numpy as np
import paddle
from paddle import nn

JOB, EPOCHS = "restartable-1", 15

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
        model.fit(data, data, batch_size=32, epochs=EPOCHS - epochs_done, verbose=0)
    elif earlier[0].info.status != "FINISHED":  # it was killed while it logged the model
        mlflow.paddle.log_model(model, name="model", input_example=features[:2])
