"""Notes in a model how it is used: what it takes besides tensors, and what its outputs mean."""

import re
import weakref
from collections.abc import Mapping
from typing import Any

import paddle
from mlflow.exceptions import MlflowException

from ..faults import Reporter
from ..internals import paddle_core, paddle_hapi
from . import image_input, training_data
from .contents import Contents
from .runtime.engines import scored_output
from .runtime.manifest import Manifest
from .state import Trainee
from .training_data import TrainingData

_TASKS_BY_LOSS = {
    "multilabel": r"bce|binary_?cross|multi_?label|sigmoid",
    "regression": r"^(mse|l1|smooth_?l1|huber)_?loss$|^square_error_cost$",
}
_FOUND_SETTINGS = ("task", "pad_value", "pad_side", "from_logits")

_loaded: "weakref.WeakKeyDictionary[Any, tuple[Manifest, dict[str, Any]]]" = (
    weakref.WeakKeyDictionary()
)


def checked_classes(given: Any) -> list[Any] | None:
    if given is not None and (names := training_data.class_names(given)) is None:
        raise MlflowException.invalid_parameter_value(
            f"`classes` takes a list of names, or a dictionary by index, not {repr(given)[:80]}."
        )
    return None if given is None else names


def _class_counts(contents: Contents) -> set[int] | None:
    """How many names the network's output may have. None if any number will do."""
    if not contents.outputs:
        return None
    output = contents.outputs[scored_output(contents.manifest.outputs)]
    if not output.dtype.startswith("float"):
        return None
    counts = {output.shape[1], output.shape[-1]} if len(output.shape) > 1 else {1}
    return counts | {2} if 1 in counts else counts


def note_classes(contents: Contents, classes: list[Any] | None, *, are_given: bool) -> None:
    """Names that were only found are left out if they do not fit, as for an autoencoder."""
    counts = _class_counts(contents)
    if classes and counts and len(classes) not in counts:
        if are_given:
            shape = contents.outputs[scored_output(contents.manifest.outputs)].shape
            raise MlflowException.invalid_parameter_value(
                f"`classes` has {len(classes)} names, and the network's output has the shape "
                f"{['batch', *shape[1:]]}."
            )
    elif classes:
        contents.manifest.classes = classes


def loss_name(loss: Any) -> str:
    return getattr(loss, "__name__", type(loss).__name__).lower()


def task_of_loss(name: str) -> str | None:
    """ "multilabel" or "regression", if the name of the loss says so."""
    return next((task for task, words in _TASKS_BY_LOSS.items() if re.search(words, name)), None)


def _task(loss: str, data: TrainingData, manifest: Manifest) -> str | None:
    if manifest.activation == "softmax" or loss in ("crossentropyloss", "cross_entropy"):
        return "multiclass"
    task = task_of_loss(loss) or ("multilabel" if data.is_multilabel else None)
    return None if task == "regression" and (manifest.activation or manifest.classes) else task


def _pad_value(network: Any) -> int | None:
    """The one `padding_idx` on which the network's embeddings agree."""
    layers = network.sublayers(include_self=True)
    embeddings = [layer for layer in layers if isinstance(layer, paddle.nn.Embedding)]
    values = set(map(paddle_core.padding_index, embeddings)) - {None}
    return values.pop() if len(values) == 1 else None


def note_loaded(network: Any, manifest: Manifest, config: Mapping[str, Any]) -> None:
    """So that a model which is loaded and saved again is used as before."""
    _loaded[network] = manifest, {name: config[name] for name in _FOUND_SETTINGS if name in config}


def _warn_if_trained_since(network: Any, data: TrainingData, what: str, reporter: Reporter) -> None:
    if what and data.last_weights not in (None, Trainee(network).weights_sample()):
        reporter.warn(
            f"The model has the {what} of the training that autologging saw last, though the "
            "weights have changed since. If it was trained on other data, pass your own."
        )


def describe(
    contents: Contents,
    trainee: Trainee | None,
    transform: Any,
    classes: list[Any] | None,
    reporter: Reporter,
) -> None:
    """`transform` and `classes` are the user's. Without them, those of the data sets are taken."""
    manifest, network = contents.manifest, trainee and trainee.network
    data = training_data.of(network)
    earlier, settings = _loaded.get(network, (Manifest(), {})) if trainee else (Manifest(), {})
    note_classes(
        contents, classes or data.classes or earlier.classes, are_given=classes is not None
    )
    if earlier.images and transform is None and data.dataset is None:
        manifest.images, manifest.largest_value = earlier.images, earlier.largest_value
    else:
        manifest.images = image_input.describe_images(manifest.inputs, data, transform, reporter)
        manifest.largest_value = image_input.largest_value(manifest, contents.real_sample)
    manifest.by_row |= earlier.by_row
    if trainee is None:
        return
    taken = ["`transform`"] * (transform is None and "steps" in (manifest.images or {}))
    taken += ["`classes`"] * (classes is None and manifest.classes is not None)
    _warn_if_trained_since(network, data, " and ".join(taken), reporter)
    loss = loss_name(trainee.model and paddle_hapi.loss_of(trainee.model))
    # These losses take nothing but probabilities.
    told = "sigmoid" if loss in ("bceloss", "binary_cross_entropy") else earlier.activation
    manifest.activation = manifest.activation or told
    found = {"task": _task(loss, data, manifest), "pad_value": _pad_value(network)}
    contents.config |= settings | {k: value for k, value in found.items() if value is not None}
