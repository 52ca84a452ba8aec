"""Any number of classes for each row."""

from typing import Any

import numpy as np

from ..config import Config
from .multiclass import Multiclass, ranked, sigmoid


class Multilabel(Multiclass):
    name = "multilabel"

    def probabilities(self, scores: np.ndarray, are_logits: bool) -> np.ndarray:
        return sigmoid(scores) if are_logits else scores

    def choose(self, probabilities: np.ndarray, names: np.ndarray, config: Config) -> Any:
        rows = zip(probabilities, probabilities > config["threshold"], strict=True)
        if config["output"] == "labels":
            return [names[chosen].tolist() for _, chosen in rows]
        return [ranked(row, names, chosen.sum()) for row, chosen in rows]
