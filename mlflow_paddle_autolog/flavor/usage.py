"""Notes in a model how it is used: what it takes besides tensors, and what its outputs mean."""

import re
from typing import Any

import paddle
from mlflow.exceptions import MlflowException

from ..faults import Reporter
from ..internals import paddle_core, paddle_hapi
from . import image_input, training_data
from .contents import Contents
from .runtime.engines import scored_output
from .state import Trainee

_TASKS_BY_LOSS = {
    "multilabel": r"bce|binary_?cross|multi_?label|sigmoid",
    "regression": r"^(mse|l1|smooth_?l1|huber)_?loss$|^square_error_cost$",
}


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


def _task(trainee: Trainee, contents: Contents) -> str | None:
    loss = paddle_hapi.loss_of(trainee.model) if trainee.model else None
    name = getattr(loss, "__name__", type(loss).__name__).lower()
    found = (task for task, pattern in _TASKS_BY_LOSS.items() if re.search(pattern, name))
    task = next(found, "multilabel" if training_data.of(trainee.network).is_multilabel else None)
    if task == "regression" and (contents.manifest.activation or contents.manifest.classes):
        return None
    return task or ("multiclass" if name in ("crossentropyloss", "cross_entropy") else None)


def _pad_value(network: Any) -> int | None:
    """The one `padding_idx` on which the network's embeddings agree."""
    layers = network.sublayers(include_self=True)
    embeddings = [layer for layer in layers if isinstance(layer, paddle.nn.Embedding)]
    values = set(map(paddle_core.padding_index, embeddings)) - {None}
    return values.pop() if len(values) == 1 else None


def describe(
    contents: Contents,
    trainee: Trainee | None,
    transform: Any,
    classes: list[Any] | None,
    reporter: Reporter,
) -> None:
    """`transform` and `classes` are the user's. Without them, those of the data sets are taken."""
    manifest = contents.manifest
    data = training_data.of(trainee.network) if trainee else training_data.TrainingData()
    note_classes(contents, classes or data.classes, are_given=classes is not None)
    manifest.images = image_input.describe_images(
        manifest.inputs, data.dataset, transform, reporter
    )
    manifest.normalised = image_input.is_normalised(manifest, contents.real_sample)
    if trainee:
        found = {"task": _task(trainee, contents), "pad_value": _pad_value(trainee.network)}
        contents.config |= {name: value for name, value in found.items() if value is not None}
