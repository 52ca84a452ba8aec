"""Knows nothing of MLflow. Run it with: mlflow-paddle run --log-visualdl visualdl_script.py"""

import numpy as np
from visualdl import LogWriter

with LogWriter("output/visualdl") as writer:
    writer.add_hparams({"rate": 0.1}, ["train/loss"])
    for step in range(20):
        writer.add_scalar("train/loss", 1 / (step + 1), step)
        writer.add_histogram("weights", np.random.randn(100), step)
    writer.add_image("sample", np.random.rand(32, 32, 3), 0)
