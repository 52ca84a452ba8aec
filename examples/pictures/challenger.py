"""Trains a classifier for the given number of epochs, and registers it as the next version."""

import random
import sys

import mlflow
import numpy as np
import paddle
from train import NAMES, Network, fit, write_pictures

paddle.seed(0), random.seed(0), np.random.seed(0)
write_pictures("digits", NAMES.__getitem__)
mlflow.paddle.autolog(registered_model_name="pictures")
fit(Network(len(NAMES)), "digits", epochs=int(sys.argv[1]))
