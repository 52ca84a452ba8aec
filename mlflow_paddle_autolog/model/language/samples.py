"""What a language model answers to the prompts of a few evaluation rows."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...serving import tasks
from ...serving.config import Config
from ...serving.language.engine import LanguageModel
from ...serving.language.opening import generation_config
from ...upstream import language_suites
from ..facts import Description
from .generation import context_of, generation_of, with_ends

Row = Mapping[str, Any]  # with `input_ids`, and perhaps `labels` and `attention_mask`
_MOST_TOKENS = 64  # of an answer


def _split(row: Row, is_encoder_decoder: bool) -> tuple[list[int], list[int]]:
    """The prompt is what comes before the first label that counts, or else the first half."""
    ids = np.ravel(row["input_ids"])
    labels, mask = np.ravel(row.get("labels", ids)), np.ravel(row.get("attention_mask", ()))
    kept = mask != 0 if mask.shape == ids.shape else np.ones(ids.shape, bool)
    if is_encoder_decoder or labels.shape != ids.shape:
        return ids[kept].tolist(), labels[labels >= 0].tolist()
    ids, labels = ids[kept], labels[kept]
    counted = np.flatnonzero(labels >= 0)
    if not len(counted) or counted[0] == 0:
        middle = min((len(ids) + 1) // 2, _MOST_TOKENS)
        return ids[:middle].tolist(), ids[middle:][:_MOST_TOKENS].tolist()
    is_shifted = not np.array_equal(labels[counted], ids[counted])  # each is the next token
    turn = counted[counted - counted[0] == np.arange(len(counted))]
    return ids[: counted[0] + is_shifted].tolist(), labels[turn].tolist()


def answers(
    network: Any, known: Description, given: Config, rows: Callable[[], Iterable[Row]]
) -> list[dict[str, str]]:
    """`given` is its `model_config`. The network is in evaluation mode."""
    inner, tokenizer = language_suites.without_lora(network), known.tokenizer
    settings = with_ends(generation_of(inner), tokenizer, known.last_text)
    suite = {"suite": language_suites.suite_of(type(inner.config))}
    engine = LanguageModel(
        network, tokenizer, generation_config(suite, settings), context_of(inner.config)
    )
    own = {"top_k": engine.generation.top_k, "stop": known.last_text, "seed": 0}
    config = tasks.checked_config({}) | own | given
    config["max_tokens"] = min(config["max_tokens"] or _MOST_TOKENS, _MOST_TOKENS)
    table = []
    for prompt, expected in (_split(row, inner.config.is_encoder_decoder) for row in rows()):
        if 0 < len(prompt) < engine.context:
            texts = {
                "prompt": tokenizer.decode(prompt),
                "expected": tokenizer.decode(expected, skip_special_tokens=True),
            }
            table.append(texts | {"answer": engine.generate(prompt, config).text})
    return table
