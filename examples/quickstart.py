"""Trains a small CNN on scikit-learn's digits, registers it, and loads it back."""

import os
import sys
import warnings
from pathlib import Path

# The plugin does not need these. They hide notices of Paddle and MLflow that are harmless here.
os.environ.update(GLOG_minloglevel="1", MLFLOW_LOGGING_LEVEL="WARNING")
warnings.filterwarnings("ignore", "No ccache found|To copy construct")

import mlflow
import paddle
from paddle import nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


class Digits(paddle.io.Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels.reshape(-1, 1).astype("int64")

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("digits")
mlflow.paddle.autolog(registered_model_name="digits", log_every_n_step=10, model_weights="best")

digits = load_digits()
images = (digits.images[:, None] / 16).astype("float32")
x, x_test, y, y_test = train_test_split(images, digits.target, test_size=0.2, random_state=0)
x_train, x_eval, y_train, y_eval = train_test_split(x, y, test_size=0.2, random_state=0)

print("Training a CNN on 8 x 8 pictures of digits...", flush=True)
paddle.seed(0)
network = nn.Sequential(
    nn.Conv2D(1, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2D(2),
    nn.Flatten(),
    nn.Dropout(0.2),
    nn.Linear(16 * 4 * 4, 10),
)
model = paddle.Model(network)
optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
model.fit(
    Digits(x_train, y_train),
    Digits(x_eval, y_eval),
    batch_size=32,
    epochs=40,
    verbose=0,
    callbacks=[paddle.callbacks.EarlyStopping("acc", patience=4)],
)

registered = mlflow.paddle.load_model("models:/digits/latest")
predicted = registered(paddle.to_tensor(x_test)).numpy().argmax(axis=1)
print(f"Test accuracy: {(predicted == y_test).mean():.3f}")
command = Path(sys.executable).with_name("mlflow")
print(f"To see the run: {command} ui --backend-store-uri sqlite:///mlflow.db")
print("and open http://127.0.0.1:5000")
