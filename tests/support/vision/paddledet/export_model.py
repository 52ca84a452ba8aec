"""Stands in for PaddleDetection's `tools/export_model.py`: CONFIG WEIGHTS FOLDER."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from ppdet.core.workspace import load_config
from ppdet.engine import Trainer

config, weights, folder = sys.argv[1:]
trainer = Trainer(load_config(config), mode="test")
trainer.load_weights(weights)
trainer.export(folder)
