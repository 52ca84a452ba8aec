"""Python imports this as it starts. It must be quick, and harmless in any version of Python."""

import importlib.machinery
import importlib.util
import os
import sys

_told = os.environ.get("_MLFLOW_PADDLE_CHILDREN", "")
_PACKAGES = "paddle", "ppcls", "ppdet", "ppocr", "propeller", "visualdl"  # how their names begin


def _begin() -> None:
    if importlib.util.find_spec("mlflow_paddle_autolog") is None:  # it is another environment's
        return
    try:
        import json

        from mlflow_paddle_autolog.autologging import follow_parent

        follow_parent(json.loads(_told))
    except Exception as error:
        sys.stderr.write(f"mlflow-paddle: this process is not recorded: {error}\n")


class _Waiting:
    """Begins just before the first of the packages, since Paddle 2 must come after MLflow."""

    has_begun = False

    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        if self.has_begun or "." in name or not name.startswith(_PACKAGES):
            return None
        self.has_begun = True
        _begin()
        return importlib.util.find_spec(name)  # anew, since there are now hooks that wait for it


def _run_the_hidden_one() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = [each for each in sys.path if os.path.abspath(each) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if _told:
        sys.meta_path.insert(0, _Waiting())
    _run_the_hidden_one()
