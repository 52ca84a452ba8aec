"""An `input_example` may be pictures. They are stored as such, and exported with as a tensor."""

import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ..export.transform_steps import UnsupportedTransform
from ..faults import Reporter
from ..serving import picture_input, pictures
from ..serving.errors import refuse
from ..serving.graphs import Graph
from ..serving.tasks import checked_config
from .facts import NetworkFacts
from .picture_transform import stored_transform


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
