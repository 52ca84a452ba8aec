"""The tags by which a run tells later trainings and the views how to read it."""

AXIS = "mlflow.paddle.axis"  # what the steps of plain metrics count: "epoch" or "step"
BEST = "mlflow.paddle.best"  # where on that axis the checkpoint monitor was best
POSITION = "mlflow.paddle.position"  # where the axes stand, as JSON
FRONT_END = "paddle.front_end"
