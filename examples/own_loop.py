"""A training loop of your own, on scikit-learn's diabetes data."""

import mlflow
import paddle
from sklearn.datasets import load_diabetes

features, target = load_diabetes(return_X_y=True)
x = paddle.to_tensor(features * 20, "float32")
y = paddle.to_tensor(target[:, None] / 100, "float32")

net = paddle.nn.Sequential(paddle.nn.Linear(10, 16), paddle.nn.ReLU(), paddle.nn.Linear(16, 1))
opt = paddle.optimizer.Adam(0.02, parameters=net.parameters())
best = {"checkpoint": True, "checkpoint_monitor": "eval_dev_mse", "model_weights": "best"}

with mlflow.paddle.Tracker(net, opt, params={"data": {"rows": 350}}, **best) as tracker:
    for step in range(200):
        loss = (net(x[:350]) - y[:350]).square().mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        tracker.log({"loss": loss}, step=step)
        if step % 20 == 19:
            error = (net(x[350:]) - y[350:]).square().mean()
            tracker.log_eval({"mse": error}, step=step, dataset="dev")
    tracker.log_model(input_example=x[:2])

print(mlflow.paddle.history().eval[["step", "eval_dev_mse"]])
