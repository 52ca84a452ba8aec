"""Stands in for PaddleDetection's `tools/eval.py`: CONFIG WEIGHTS."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from ppdet.core.workspace import load_config
from ppdet.engine import Trainer

trainer = Trainer(load_config(sys.argv[1]), mode="eval")
trainer.load_weights(sys.argv[2])
trainer.evaluate()
