"""Generated text, in the requests and replies of OpenAI's API as MLflow has them."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from mlflow.types import Schema

from .. import tables
from ..config import Config, Setting, count
from ..errors import refuse
from ..graphs import Graph, spec_of
from ..language import requests
from ..language.engine import LanguageModel
from ..language.requests import Request
from ..networks import LoadedModel, Network
from ..text.reading import texts_in
from .base import Task
from .tensors import Tensors

_OPTIONAL_INPUTS = "attention_mask", "position_ids", "decoder_input_ids"
Choice = dict[str, Any]


class _Abandoned(Exception):
    """Nobody reads the stream any more."""


def _choice(request: Request, index: int, text: str, reason: str | None, key: str) -> Choice:
    said = {key: {"role": "assistant", "content": text}} if request.is_chat else {"text": text}
    return {"index": index, **said, "finish_reason": reason}


def _heading(request: Request, graph: Graph, suffix: str = "") -> dict[str, Any]:
    prefix, kind = (
        ("chat", f"chat.completion{suffix}") if request.is_chat else ("", "text_completion")
    )
    name = (graph.pretrained or {})["class_name"]
    identity = f"{prefix}cmpl-{uuid.uuid4().hex}"
    return {"id": identity, "object": kind, "created": int(time.time()), "model": name}


def _answer(
    request: Request, engine: LanguageModel, on_piece: Callable[[Choice], object] = len
) -> dict[str, Any]:
    """The choices and the usage."""
    prompts, choices, made = [engine.ids(prompt) for prompt in request.prompts], [], 0

    def tell(index: int, text: str, reason: str | None = None) -> None:
        on_piece(_choice(request, index, text, reason, "delta"))

    for index in range(len(prompts) * request.n):
        (row, repeat), config = divmod(index, request.n), request.config
        if config["seed"] is not None:
            config = config | {"seed": config["seed"] + repeat}
        reply = engine.generate(
            prompts[row], config, continues=not request.is_chat, on_text=partial(tell, index)
        )
        tell(index, "", reason := "stop" if reply.has_stopped else "length")
        choices.append(_choice(request, index, reply.text, reason, "message"))
        made += reply.token_count
    read = sum(map(len, prompts))
    usage = {"prompt_tokens": read, "completion_tokens": made, "total_tokens": read + made}
    return {"choices": choices, "usage": usage}


def _streamed(request: Request, engine: LanguageModel) -> Iterator[dict[str, Any]]:
    """`generate` cannot pause, so it runs on a thread. The last chunk has the usage."""
    pieces: SimpleQueue[Any] = SimpleQueue()
    is_abandoned = threading.Event()

    def put(choice: Choice) -> None:
        if is_abandoned.is_set() or not threading.main_thread().is_alive():
            raise _Abandoned
        if choice["finish_reason"] or choice.get("text") or choice.get("delta", {}).get("content"):
            pieces.put(choice)

    def work() -> None:
        try:
            pieces.put(_answer(request, engine, put)["usage"])
        except BaseException as error:
            pieces.put(error)

    def take() -> dict[str, Any]:
        if isinstance(piece := pieces.get(), BaseException):
            raise piece
        return piece

    threading.Thread(target=work, name="mlflow-paddle-generate").start()
    try:
        for left in reversed(range(len(request.prompts) * request.n)):
            while not (choice := take())["finish_reason"]:
                yield {"choices": [choice]}
            yield {"choices": [choice]} | ({} if left else {"usage": take()})
    finally:
        is_abandoned.set()


def _engine(model: LoadedModel) -> LanguageModel:
    engine = model.network.engine
    assert isinstance(engine, LanguageModel)
    return engine


def _logits(request: Any, model: LoadedModel, config: Config) -> Any:
    """With whichever of the network's further inputs the request has."""
    graph, specs = model.network.graph, list(model.network.graph.inputs)
    given: Any = tables.as_table(request) if tables.is_records(request) else request
    for name in _OPTIONAL_INPUTS if isinstance(given, (Mapping, pd.DataFrame)) else ():
        if name in given:
            is_square = np.ndim(next(iter(given[name]), 0)) > 1  # a mask for each token
            spec = spec_of(name, [-1, -1], "int64")
            specs.append(spec | {"shape": None, "dtype": None} if is_square else spec)
    engine = replace(_engine(model), input_names=[spec["name"] for spec in specs])
    one = LoadedModel({"": Network(replace(graph, inputs=specs), engine)}, model.snapshot)
    return Tensors().predict(request, one, config | {"output": "raw"})


class Completions(Task):
    """It answers messages too. Plain texts get plain texts, and token ids get logits."""

    name = "llm/v1/completions"
    outputs = ("results", "raw")
    needs_text = generates = True
    settings: ClassVar[Mapping[str, Setting]] = {
        **Task.settings,
        **{name: Tensors.settings[name] for name in ("batch_size", "pad_value")},
        **requests.SETTINGS,
        "base_model": Setting(
            None, lambda v: v is None or isinstance(v, str), "a folder or a name"
        ),
        "max_characters": count(1_000_000),
    }

    def _requests(self, data: Any, config: Config) -> tuple[list[Request], bool] | None:
        """With whether they came as plain texts. None for token ids."""
        if (records := requests.records_in(data)) is not None:
            return [requests.read(record, config) for record in records], False
        if (pairs := texts_in(data, ["text"], ["input_ids"])) is None:
            return None
        if any(pair[1] is not None for pair in pairs):
            raise refuse("A language model takes no pairs of texts.")
        return [requests.read({"prompt": pair[0]}, config) for pair in pairs], True

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        if (found := self._requests(request, config)) is None:
            return _logits(request, model, config)
        (asked, are_plain), engine = found, _engine(model)
        # Also so that a bad row is refused before any time is spent on the others.
        is_raw = config["output"] == "raw"
        rows = (
            [engine.ids(p) for each in asked for p in each.prompts] if is_raw or asked[1:] else []
        )
        if is_raw:
            logits = [engine.run([np.array([ids])])[0][0] for ids in rows]
            return np.stack(logits) if len(set(map(len, rows))) == 1 else logits
        replies = [_heading(each, model.network.graph) | _answer(each, engine) for each in asked]
        if are_plain:
            return np.array([reply["choices"][0]["text"] for reply in replies], object)
        return replies[0] if isinstance(request, Mapping) else replies

    def stream(self, request: Any, model: LoadedModel, config: Config) -> Iterator[Any]:
        asked, is_plain = self._requests(request, config) or ([], False)
        if len(asked) != 1:
            raise refuse('predict_stream takes one request with "messages" or a "prompt".')
        chunks = _streamed(asked[0], _engine(model))
        heading = _heading(asked[0], model.network.graph, ".chunk")
        return (each["choices"][0]["text"] if is_plain else heading | each for each in chunks)

    def misfit(self, graph: Graph) -> str | None:
        return None if graph.pretrained else "it is not stored as a suite's language model"

    def requirements(self, graph: Graph) -> list[str]:
        return [(graph.pretrained or {})["suite"]]

    def schemas(self) -> tuple[Schema, Schema]:
        from mlflow.types.llm import COMPLETIONS_MODEL_INPUT_SCHEMA, COMPLETIONS_MODEL_OUTPUT_SCHEMA

        return COMPLETIONS_MODEL_INPUT_SCHEMA, COMPLETIONS_MODEL_OUTPUT_SCHEMA

    def input_schema(self, graph: Graph) -> Schema | None:
        return self.schemas()[0] if "tokenizer" in (graph.pretrained or {}) else None

    def output_schema(self, graph: Graph, config: Config) -> Schema | None:
        return self.schemas()[1] if config["output"] != "raw" else None
