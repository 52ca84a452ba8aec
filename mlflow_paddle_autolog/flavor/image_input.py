"""Decides whether a model takes pictures, and has the exporter prove its transform."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from mlflow.exceptions import MlflowException

from ..faults import Reporter, describe
from ..signals.interruptions import is_interruption
from .copying import copies
from .exporter import transform_proof
from .exporter.messages import BadCopy, StoredTransform
from .exporter.process import Export, ExporterLost
from .exporter.transform_steps import Unfaithful
from .runtime import images
from .runtime.config import checked_config
from .runtime.manifest import Manifest
from .runtime.pictures import LARGEST_NORMALISED
from .sample import Sample, Spec
from .training_data import DatasetParts

MOST_BYTES_OF_A_COPY = 2**27
_SECONDS = 120
_ADVICE = "Pass an evaluation transform to log_model, as `transform=`."
_NONE_KNOWN = {"refusal": f"no transform was found on its data set. {_ADVICE}"}


def _stored(
    dataset: DatasetParts | None, transform: Any, shape: list[int] | None, reporter: Reporter
) -> StoredTransform:
    with tempfile.TemporaryDirectory() as folder:
        copies.write_weights(None, prefix := Path(folder, "transform"), None)
        try:
            source = dataset, transform
            copy = copies.write_pickle(
                source, None, prefix, widen=False, limit=MOST_BYTES_OF_A_COPY
            )
            export = Export("the transform", _SECONDS, reporter)
            return export.call(
                transform_proof.store, copy, shape, paddle.vision.get_image_backend()
            )
        except Exception as error:
            if is_interruption(error) or isinstance(error, Unfaithful):
                raise
            if dataset and transform is not None:
                return _stored(None, transform, shape, reporter)
            is_known = isinstance(error, (BadCopy, ExporterLost, OverflowError))
            reason = str(error) if is_known else describe(error)
            raise Unfaithful(f"its transform could not be checked ({reason})") from None


def describe_images(
    specs: Sequence[Spec], dataset: DatasetParts | None, transform: Any, reporter: Reporter
) -> dict[str, Any] | None:
    """The `images` of the manifest. `transform` is the user's, and replaces the data set's."""
    shape = specs[0]["shape"] if len(specs) == 1 else []
    if transform is None and (dataset is None or len(shape or ()) not in (3, 4)):
        return dict(_NONE_KNOWN) if shape and len(shape) == 4 else None
    if len(specs) != 1:
        raise MlflowException.invalid_parameter_value(
            f"`transform` is for a network with one input, and this one has {len(specs)}."
        )
    try:
        stored = _stored(dataset, transform, shape and shape[1:], reporter)
    except Unfaithful as reason:
        if transform is None and len(shape) == 3:
            return None  # sound or a series, more likely than pictures
        reporter.warn(f"The model takes tensors only, not pictures, because {reason}.")
        return {"refusal": f"{reason}. {_ADVICE}"}
    if stored.dropped:
        reporter.inform(f"The model's transform leaves out the random {', '.join(stored.dropped)}.")
    return {"reading": stored.reading, "steps": stored.steps}


def is_normalised(manifest: Manifest, real: Sample | None) -> bool:
    """Whether raw pixels would be far from all that the network has seen."""
    if manifest.images is None:
        return False
    if "steps" in manifest.images:
        steps = manifest.images["steps"]
        return any(step.get("by", 1) > 1 or np.min(step.get("std", 1)) > 4 for step in steps)
    if real is None or (array := real.arrays[0]).dtype.kind != "f":
        return False
    return bool(np.abs(array).max() < LARGEST_NORMALISED and (array != array.round()).any())


def example_as_tensor(example: Any, dataset: DatasetParts | None, transform: Any) -> Any:
    """An example may be pictures, and the network is exported with what the transform makes."""
    if (transform is None and dataset is None) or not (
        found := images.encoded_in(example, "image")
    ):
        return example
    spec = {"name": "image", "shape": None, "dtype": None}
    try:
        stored = _stored(dataset, transform, None, Reporter())
    except Unfaithful as reason:
        raise MlflowException.invalid_parameter_value(
            f"`input_example` is a picture, but the model takes tensors only, because {reason}."
        ) from None
    manifest = Manifest(inputs=[spec], images={"reading": stored.reading, "steps": stored.steps})
    return next(images.in_batches(found, manifest, checked_config(None)))[0]
