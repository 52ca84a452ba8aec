"""Lets the vision suites take a model's URI wherever they take a file of pretrained weights."""

import inspect
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..patching import Redirect
from .front_end import FrontEnd

_SCHEMES = ("models:/", "runs:/")


class _Loader(NamedTuple):
    """A suite's function that takes a network and a path."""

    name: str
    suffix: str = ""  # that it wants on the path
    takes_parts: bool = False  # a key also fits one that ends in it, as a backbone's does


_LOADERS = {
    "ppocr.utils.save_load": _Loader("load_pretrained_params"),
    "ppdet.utils.checkpoint": _Loader("load_pretrain_weight", takes_parts=True),
    "ppcls.utils.save_load": _Loader("load_dygraph_pretrain"),
    "paddleseg.utils.utils": _Loader("load_pretrained_model", ".pdparams"),
}


def _load(loader: _Loader, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Its errors are raised, since the training would otherwise start from random weights."""
    call = inspect.signature(original).bind(*args, **kwargs)
    (_, given), (name, uri), *_ = *call.arguments.items(), ("", None)
    if not (isinstance(uri, str) and uri.startswith(_SCHEMES)):
        return original(*args, **kwargs)
    from ..model import fine_tuning

    # PaddleClas passes its loss beside the network.
    network = given[0] if isinstance(given, list) else given
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "model.pdparams")
        fine_tuning.write_weights_for(network, uri, file, takes_parts=loader.takes_parts)
        call.arguments[name] = str(file.with_suffix(loader.suffix))
        return original(*call.args, **call.kwargs)


def install(module: ModuleType, front_end: FrontEnd) -> None:
    loader = _LOADERS[module.__name__]
    front_end.wrap(
        front_end.keep(Redirect(getattr(module, loader.name))), "call", partial(_load, loader)
    )
