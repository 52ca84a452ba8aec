"""Decides whether a model takes pictures, has its transform proved, and reads example pictures."""

import io
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import pandas as pd
from mlflow.exceptions import MlflowException
from PIL import Image

from ..export import transform_proof
from ..export.copying import copies
from ..export.messages import BadCopy, DatasetParts, StoredTransform
from ..export.process import Export
from ..export.sample import Sample
from ..export.transform_steps import UnsupportedTransform
from ..faults import Reporter, describe
from ..serving import picture_input, pictures
from ..serving.errors import refuse
from ..serving.graphs import Graph, Spec
from ..serving.pictures import LARGEST_NORMALISED
from ..serving.tasks import checked_config
from ..signals.interruptions import is_interruption
from ..workers.process import WorkerLost
from .facts import Description, NetworkFacts
from .state import write_paddle_file
from .training_data import TrainingData

MOST_BYTES_OF_A_COPY = 2**27
_SECONDS = 120
_ADVICE = "Pass an evaluation transform to log_model, as `transform=`."
_NONE_KNOWN = {"refusal": f"no transform was found on its data set. {_ADVICE}"}


def stored_transform(
    dataset: DatasetParts | None,
    transform: Any,
    shape: list[int] | None,
    reporter: Reporter,
    is_grey: bool = False,
) -> StoredTransform:
    with tempfile.TemporaryDirectory() as folder:
        write_paddle_file({}, (prefix := Path(folder, "transform")).with_suffix(".pdparams"))
        try:
            source = dataset, transform
            copy = copies.write_pickle(
                source, None, prefix, widen=False, limit=MOST_BYTES_OF_A_COPY
            )
            arguments = copy, shape, paddle.vision.get_image_backend(), is_grey
            return Export("the transform", _SECONDS, reporter).call(
                transform_proof.store, *arguments
            )
        except Exception as error:
            if is_interruption(error) or isinstance(error, UnsupportedTransform):
                raise
            if dataset and transform is not None:
                return stored_transform(None, transform, shape, reporter, is_grey)
            is_known = isinstance(error, (BadCopy, WorkerLost, OverflowError))
            reason = str(error) if is_known else describe(error)
            raise UnsupportedTransform(f"its transform could not be checked ({reason})") from None


def describe_images(
    specs: Sequence[Spec], data: TrainingData, transform: Any, reporter: Reporter
) -> dict[str, Any] | None:
    """The `images` of a `Graph`. `transform` is the user's, and replaces the data set's."""
    shape = specs[0]["shape"] if len(specs) == 1 else None
    rank, takes_ids = len(shape or ()), bool(specs) and str(specs[0]["dtype"]).startswith("int")
    if transform is None and (data.dataset is None or rank not in (2, 3, 4) or takes_ids):
        return dict(_NONE_KNOWN) if rank == 4 else None
    if len(specs) != 1:
        raise MlflowException.invalid_parameter_value(
            f"`transform` is for a network with one input, and this one has {len(specs)}."
        )
    try:
        stored = stored_transform(data.dataset, transform, shape and shape[1:], reporter)
    except UnsupportedTransform as reason:
        if transform is not None or rank == 4:  # else it is more likely to take rows or series
            reporter.warn(f"The model takes tensors only, not pictures, because {reason}.")
        return {"refusal": f"{reason}. {_ADVICE}"}
    if stored.dropped:
        reporter.inform(f"The model's transform leaves out the random {', '.join(stored.dropped)}.")
    if transform is None and data.lacks_evaluations_transform:
        reporter.warn(
            "No transform was found on the evaluation data set, so the model has that of the "
            f"training data set. If they differ: {_ADVICE}"
        )
    return {"reading": stored.reading, "steps": stored.steps}


def fitted(known: Description, graph: Graph) -> dict[str, Any] | None:
    """The `images` that are known, in which a page or a line of text gets a size that fits."""
    images, shape = known.graph.images, graph.picture_input["shape"] or []
    if not images or "steps" not in images or not known.is_suites:
        return images
    if len(shape) != 4 or (graph.inputs[1:] and known.kind not in ("boxes", "instances")):
        return {"refusal": "its network's input is not a picture alone."}

    def within_graph(step: dict[str, Any]) -> dict[str, Any]:
        if "widths" in step and shape[3] > 0:
            return step | {"widths": [step["widths"][0], shape[3]]}
        if step["op"] == "text_resize" and min(shape[2:]) > 0:
            return step | {"settings": {"image_shape": list(shape[2:])}}
        return step

    return images | {"steps": list(map(within_graph, images["steps"]))}


def largest_value(graph: Graph, real: Sample | None) -> float | None:
    """A bound on the network's input that raw pixels pass. None if it takes them, or may."""
    if steps := (graph.images or {}).get("steps"):
        white = np.array([255.0])
        for step in steps:
            white = (white - step.get("mean", 0)) / step.get("std", 1) / step.get("by", 1)
        return None if white.min() >= 255 else max(float(white.max()), LARGEST_NORMALISED)
    if real is None or real.paths or real.arrays[1:] or (array := real.arrays[0]).dtype.kind != "f":
        return None
    could_be_pixels = array.ndim == 4 or (array.ndim in (2, 3) and array[:1].size >= 64)
    is_scaled = could_be_pixels and np.abs(array).max(initial=0) < LARGEST_NORMALISED
    return LARGEST_NORMALISED if is_scaled and (array != array.round()).any() else None


def _tensors_only(reason: object) -> Exception:
    return refuse(
        f"`input_example` is a picture, but the model takes tensors only, because {reason}."
    )


def pictures_in(example: Any, facts: NetworkFacts, transform: Any) -> list[Any]:
    """Empty if the example is something else."""
    are_expected = transform is not None or facts.known.graph.takes_pictures
    found = picture_input.encoded_in(example, "image")
    if not (are_expected or (facts.data and facts.data.dataset)):
        if any(isinstance(each, (Image.Image, bytes, os.PathLike)) for each in found or ()):
            raise _tensors_only("no transform is known. Pass the evaluation one as `transform=`")
        return []
    first = example[0] if isinstance(example, list) and example else example
    if not found and are_expected and isinstance(first, np.ndarray) and first.dtype == np.uint8:
        found = picture_input.as_pixels(example, {"shape": None, "dtype": None})
    return [] if found is None else list(found)


def as_tensor(found: Sequence[Any], network: Any, facts: NetworkFacts, transform: Any) -> Any:
    """What the transform makes of them. None for a loaded model, which knows its inputs."""
    dataset = facts.data.dataset if facts.data else None
    if transform is None and dataset is None:
        return None
    kernel = next((p for p in network.parameters() if len(p.shape) == 4), None) if network else None
    is_grey = getattr(found[0], "mode", "") == "L" or getattr(found[0], "ndim", 0) == 2
    is_grey = is_grey if kernel is None else kernel.shape[1] == 1
    try:
        stored = stored_transform(dataset, transform, None, Reporter(silent=True), is_grey)
    except UnsupportedTransform as reason:
        raise _tensors_only(reason) from None
    spec = {"name": "image", "shape": None, "dtype": None}
    graph = Graph(inputs=[spec], images={"reading": stored.reading, "steps": stored.steps})
    return next(picture_input.in_batches(found, graph, checked_config({})))[0]


def as_table(found: Sequence[Any], graph: Graph) -> pd.DataFrame:
    """As the model's signature has them. One that is no file yet becomes a PNG."""
    assert graph.images
    reading = {**graph.images["reading"]}
    reading["mode"] = reading["mode"].replace("BGR", "RGB")

    def as_file(row: int, picture: Any) -> bytes:
        try:
            pixels = pictures.decode(picture, reading, checked_config({})["max_pixels"])
        except pictures.BadPicture as error:
            raise refuse(f"The picture in row {row} of `input_example` {error}.") from None
        if isinstance(picture, pictures.ENCODED):
            return pictures.bytes_of(picture)
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return pd.DataFrame({"image": [as_file(*each) for each in enumerate(found)]})
