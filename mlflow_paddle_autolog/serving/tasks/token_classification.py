"""The entities in each text, with their places."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array, Object, Property

from ..config import Config, Setting, one_of
from ..engines import Arrays
from ..errors import refuse
from ..graphs import Graph
from ..networks import LoadedModel
from ..text.tags import Tag, entities_in, tags_of
from ..text.texts import Texts
from ..text.tokenizer import Span
from .multiclass import Multiclass, class_names, gives_logits
from .tensors import Tensors

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese and Korean, where a word shows no end.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
# Combining accents and the vowel signs of India's scripts, but for their full stops.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = f"(?:[^\\W_{_UNSPACED}]|[{_MARKS}])+"  # slow to compile, and every training imports this
_FIELDS = {
    "label": DataType.string,
    "text": DataType.string,
    "start": DataType.long,
    "end": DataType.long,
    "score": DataType.double,
}


def _beginnings(text: str, spans: list[Span], by_word: bool) -> Iterator[int]:
    """The tokens whose tags count. Training seldom gives one to a word's later pieces."""
    last_start, last_end, word = -1, 0, re.compile(_WORD)
    for at, (start, end) in enumerate(spans):
        is_in_word = (
            by_word and at and word.fullmatch(text, max(last_end - 1, last_start), start + 1)
        )
        if start >= last_end and not is_in_word:  # the bytes of one character overlap
            yield at
        last_start, last_end = start, end


def _best(outputs: Arrays, graph: Graph, config: Config) -> np.ndarray:
    """For each token: its class, and the probability of that."""
    scores = outputs[graph.scored].astype("float32", copy=False)
    with np.errstate(invalid="ignore"):
        probabilities = Multiclass().probabilities(scores, gives_logits(graph, config))
    class_names(graph, probabilities.shape[1])  # refuses too few names
    return np.column_stack([probabilities.argmax(axis=1), probabilities.max(axis=1)])


def _entities(
    text: str, spans: list[Span], best: np.ndarray, tags: list[Tag], by_word: bool
) -> Iterator[dict[str, Any]]:
    if not (firsts := list(_beginnings(text, spans, by_word))):
        return
    classes, scores = best[firsts].T
    for label, first, last in entities_in(tags[int(each)] for each in classes):
        start, end = (
            spans[firsts[first]][0],
            spans[firsts[last] - 1 if last < len(firsts) else -1][1],
        )
        while end < len(text) and "\u0300" <= text[end] <= "\u036f":  # an accent that it strips
            end += 1
        if found := text[start:end].strip():  # a token may hold the space before its word
            start = text.index(found, start)
            values = label, found, start, start + len(found), float(scores[first:last].mean())
            yield dict(zip(_FIELDS, values, strict=True))


class TokenClassification(Tensors):
    name = "token-classification"
    needs_text = True
    outputs = ("raw", "labels", "results")
    settings: ClassVar[Mapping[str, Setting]] = {
        **Tensors.settings,
        "tag_unit": one_of("word", "token"),
    }

    def misfit(self, graph: Graph) -> str | None:
        shape, dtype = graph.scores["shape"], graph.scores["dtype"]
        if shape is None or (len(shape) == 3 and "float" in dtype):
            return None
        return f"the network gives {dtype}{list(shape)}, and not a score for each token and class"

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        graph = model.network.graph
        if config["output"] == "raw":
            return super().predict(request, model, config)
        if not isinstance(request, Texts):
            raise refuse("Entities are found in text. For token ids, ask for output='raw'.")
        if not graph.classes:
            raise refuse(
                "The model does not know the names of its tags. Log it with `classes`, or with "
                "`id2label` in the network's config. Until then, ask for output='raw'."
            )
        tags = tags_of(graph.classes)
        by_word = config["tag_unit"] == "word" and not config["by_character"]
        records: list[dict[str, Any]] = []
        keep = partial(_best, graph=graph, config=config)
        for text, spans, best in request.by_token(keep):
            if np.isnan(best).any():
                raise refuse(f"The network gives NaN for row {len(records)}.")
            records.append({"entities": list(_entities(text, spans, best, tags, by_word))})
        return records

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        entity = Object([Property(name, kind) for name, kind in _FIELDS.items()])
        return None if config["output"] == "raw" else Schema([ColSpec(Array(entity), "entities")])
