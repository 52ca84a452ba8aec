"""Embeddings of text, in the requests and replies of OpenAI's API as MLflow has them."""

import base64
from typing import Any

from mlflow.types import Schema

from ..config import Config, is_integer
from ..errors import refuse
from ..graphs import Graph
from ..networks import LoadedModel
from ..text.texts import Texts
from .embedding import Embedding

_ENCODINGS = {
    "float": lambda vector: vector.tolist(),
    "base64": lambda vector: base64.b64encode(vector.astype("<f4").tobytes()).decode(),
}


class EmbeddingsApi(Embedding):
    name = "llm/v1/embeddings"
    needs_text = True
    text_column = "input"

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        given = request.others.get("input") if isinstance(request, Texts) else 0
        if is_integer(given[0] if isinstance(given, list) else given):  # in that API, a token's id
            raise refuse('The request has no text. Send {"input": "a text"}, or a list of texts.')
        encoding = request.others.get("encoding_format") or "float"
        if encoding not in list(_ENCODINGS):
            raise refuse(f"`encoding_format` takes float or base64, not {repr(encoding)[:40]}.")
        vectors = super().predict(request, model, config).to_numpy()
        if (asked := request.others.get("dimensions")) not in (None, size := vectors.shape[1]):
            raise refuse(
                f"`dimensions` is {repr(asked)[:40]}, and this model's vectors have {size}."
            )
        data = [
            {"object": "embedding", "index": at, "embedding": _ENCODINGS[encoding](vector)}
            for at, vector in enumerate(vectors)
        ]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], request.token_count)
        return {"object": "list", "data": data, "usage": usage}

    def input_schema(self, graph: Graph) -> Schema | None:
        from mlflow.types.llm import EMBEDDING_MODEL_INPUT_SCHEMA

        return EMBEDDING_MODEL_INPUT_SCHEMA

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        from mlflow.types.llm import EMBEDDING_MODEL_OUTPUT_SCHEMA

        return EMBEDDING_MODEL_OUTPUT_SCHEMA
