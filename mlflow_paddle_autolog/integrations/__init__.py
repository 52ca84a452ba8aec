"""One adapter for each way of training. Only these know a front end's internals."""

import importlib
from collections.abc import Callable
from types import ModuleType

from mlflow.utils.import_hooks import register_post_import_hook

from ..faults import Reporter
from ..options import options_in_force
from .front_end import FrontEnd

_PADDLETS = FrontEnd("paddlets", "1.1", "1.2")
_PADDLEX = FrontEnd("paddlex", "3.0", "3.8")
_PADDLEDET = FrontEnd("ppdet", "2.6", "3")
_PADDLESEG = FrontEnd("paddleseg", "2.8", "2.9")
_PADDLECLAS = FrontEnd("ppcls", "2.3", "3")
_PADDLEOCR = FrontEnd("ppocr", "2.9", "4")

# The module to wait for, its adapter, and the versions that the adapter knows.
ADAPTERS = {
    "paddle": ("framework", FrontEnd("paddle", "2.6", "4")),
    "paddlenlp.trainer.trainer": ("trainers.train", FrontEnd("paddlenlp", "2.8", "3.1")),
    "paddleformers.trainer.trainer": ("trainers.train", FrontEnd("paddleformers", "1.2", "1.3")),
    "paddleseg.core.train": ("paddleseg.train", _PADDLESEG),
    "paddleseg.core.val": ("paddleseg.evaluation", _PADDLESEG),
    "paddlets.models.anomaly": ("paddlets.fit", _PADDLETS),
    "paddlets.models.classify": ("paddlets.fit", _PADDLETS),
    "paddlets.models.forecasting": ("paddlets.fit", _PADDLETS),
    "paddlets.pipeline": ("paddlets.fit", _PADDLETS),
    "paddlex.modules.base.trainer": ("paddlex.train", _PADDLEX),
    "paddlex.modules.ts_anomaly_detection.trainer": ("paddlex.train", _PADDLEX),
    "paddlex.modules.ts_classification.trainer": ("paddlex.train", _PADDLEX),
    "paddlex.modules.ts_forecast.trainer": ("paddlex.train", _PADDLEX),
    "ppcls.engine.engine": ("vision.paddleclas", _PADDLECLAS),
    "ppdet.engine.trainer": ("vision.paddledet", _PADDLEDET),
    "ppdet.engine.trainer_ssod": ("vision.paddledet", _PADDLEDET),
    "tools.program": ("vision.paddleocr", _PADDLEOCR),
    "paddleseg.utils.utils": ("pretrained_weights", _PADDLESEG),
    "ppcls.utils.save_load": ("pretrained_weights", _PADDLECLAS),
    "ppdet.utils.checkpoint": ("pretrained_weights", _PADDLEDET),
    "ppocr.utils.save_load": ("pretrained_weights", _PADDLEOCR),
    "propeller.paddle.train.trainer": ("propeller", FrontEnd("propeller", "0.2", "0.6")),
    "visualdl.writer.writer": ("visualdl.patches", FrontEnd("visualdl", "2.5", "2.6")),
}


def _installer(adapter: str, front_end: FrontEnd) -> Callable[[ModuleType], None]:
    # MLflow replaces a waiting hook of the same name, so calling `autolog` twice patches once.
    def install_paddle_autologging(module: ModuleType) -> None:
        if options := options_in_force():
            with Reporter(options.silent).guard(f"trainings of this version of {front_end.name}"):
                importlib.import_module(f"{__name__}.{adapter}").install(module, front_end)

    return install_paddle_autologging


def enable() -> None:
    """Patch each front end now if it has been imported, and else when it is."""
    for module, (adapter, front_end) in ADAPTERS.items():
        register_post_import_hook(_installer(adapter, front_end), module, overwrite=True)


def disable() -> None:
    for _, front_end in ADAPTERS.values():
        front_end.undo_patches()
