"""MLflow's table of the flavors whose versions it judges. Every `import mlflow` loads this."""

from contextlib import suppress
from importlib import import_module


def drop(flavor: str) -> None:
    """Take a flavor out, at a time when MLflow cannot be going through the table.

    MLflow would judge Paddle by the versions that stock supports, and import it to do so. And each
    `mlflow.models.evaluate` would switch autologging off and on, which ends a recorded loop.
    """
    with suppress(ImportError, AttributeError):
        import_module("mlflow.ml_package_versions").FLAVOR_TO_MODULE_NAME.pop(flavor, None)
