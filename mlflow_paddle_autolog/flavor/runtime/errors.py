"""MLflow's exception, imported only when one is raised."""


def mlflow_error(message: str) -> Exception:
    from mlflow.exceptions import MlflowException

    return MlflowException(message)
