"""The errors of predicting. MLflow's is imported only when one is raised."""


class EngineError(Exception):
    """An engine refuses a graph or an input. The text is its reason, and is short already."""


def mlflow_error(message: str) -> Exception:
    from mlflow.exceptions import MlflowException

    return MlflowException(message)


def refuse(message: str) -> Exception:
    """For a fault of the caller's, to which a server answers 400."""
    from mlflow.exceptions import MlflowException

    return MlflowException.invalid_parameter_value(message)
