"""Numbers for each row, which are no classes."""

from ..graphs import Graph
from .tensors import Tensors


class Regression(Tensors):
    name = "regression"

    def refusal(self, output: str, graph: Graph) -> str:
        return (
            f"output={output!r} is for classifiers, and this network was trained for regression. "
            "If it is a classifier, set `task` in model_config."
        )
