"""Runs a language model: its logits, and the suite's own `generate`."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from .. import token_ids
from ..config import Config
from ..engines import Arrays, to_numpy
from ..errors import refuse
from ..graphs import dynamic_mode, short_reason
from .reply import Reply

MOST_TOKENS = 512  # of a reply, where neither the request nor the model has a limit
_SUITES_LIMIT = 20  # which they give to a model that names none
_COLDEST = 1e-4  # below this temperature, scores overflow
_TOKENS_BEFORE = 8

# Requests take turns, since sampling draws from Paddle's one stream of random numbers.
_lock = threading.RLock()


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    import paddle

    states = {} if seed is None else {d: paddle.get_rng_state(d) for d in ("cpu", None)}
    try:
        if seed is not None:
            paddle.seed(seed)
        yield
    finally:
        for device, state in states.items():
            paddle.set_rng_state(state, device)


def _as_turns(messages: Sequence[Mapping[str, str]]) -> list[list[str]]:
    """For PaddleNLP's own kind of template."""
    if [each["role"] for each in messages] != ["user", "assistant"] * (len(messages) // 2) + [
        "user"
    ]:
        raise ValueError("it takes turns of user and assistant, which end with the user's")
    texts = [each["content"] for each in messages]
    return [texts[at : at + 2] for at in range(0, len(texts), 2)]


def rendered(tokenizer: Any, messages: Sequence[Mapping[str, str]]) -> str:
    """Both suites run a template in Jinja's sandbox."""
    if not (template := getattr(tokenizer, "chat_template", None)):
        raise refuse('This model has no chat template, so it takes no messages. Send a "prompt".')
    try:
        if hasattr(template, "conversation"):
            return tokenizer.apply_chat_template(_as_turns(messages), False, context_data={})
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    except Exception as error:  # a template can raise anything
        raise refuse(f"The chat template refuses the messages: {short_reason(error)}") from None


@dataclass(frozen=True)
class LanguageModel:
    network: Any
    tokenizer: Any
    generation: Any  # the suite's `GenerationConfig`
    context: int
    place: Any = None
    input_names: Sequence[str] = ("input_ids",)  # of the arrays that `run` gets
    name = "plain"

    def raw_model(self) -> Any:
        return self.network

    @contextmanager
    def _running(self) -> Iterator[None]:
        import paddle

        with _lock, dynamic_mode(self.place), paddle.no_grad():
            yield

    def _check(self, ids: np.ndarray) -> None:
        if (length := ids.shape[-1]) > self.context:
            raise refuse(f"The input has {length:,} tokens, and the model takes {self.context:,}.")
        count = self.network.get_input_embeddings().weight.shape[0]
        if ids.min() < 0 or ids.max() >= count:
            reason = f"embedding) expected >= 0 and < {count}"
            raise refuse(str(token_ids.refusal(reason, ["input_ids"], [ids])))

    def run(self, arrays: Arrays) -> Arrays:
        import paddle

        given = dict(zip(self.input_names, arrays, strict=True))
        for ids in (array for name, array in given.items() if name.endswith("input_ids")):
            self._check(ids)
        with self._running():
            output = self.network(**{k: paddle.to_tensor(v) for k, v in given.items()})
            return [to_numpy(output if isinstance(output, paddle.Tensor) else output[0])]

    def ids(self, prompt: str | Sequence[Mapping[str, str]]) -> list[int]:
        """Of a text or of messages."""
        if self.tokenizer is None:
            raise refuse("This model has no tokenizer. Send token ids, or log it with `tokenizer`.")
        is_text = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else rendered(self.tokenizer, prompt)
        ids = self.tokenizer(text, add_special_tokens=is_text, verbose=False)["input_ids"]
        if not ids:
            raise refuse("The prompt is empty.")
        if self._room_after(ids) < 1 or len(ids) > self.context:
            raise refuse(
                f"The prompt has {len(ids):,} tokens, and the model's context holds "
                f"{self.context:,}, its reply included. Shorten the prompt."
            )
        self._check(np.array(ids))
        return list(ids)

    def _room_after(self, ids: Sequence[int]) -> int:
        return self.context - len(ids) * (not self.network.config.is_encoder_decoder)

    def _options(self, ids: Sequence[int], config: Config) -> dict[str, Any]:
        own, temperature = self.generation, config["temperature"]
        limits = (n for n in (own.max_new_tokens, own.max_length) if n and n != _SUITES_LIMIT)
        limit = min(config["max_tokens"] or next(limits, MOST_TOKENS), self._room_after(ids))
        options = {"max_new_tokens": limit, "max_length": 0, "num_return_sequences": 1}
        names = "temperature", "top_p"
        if sampling := {name: config[name] for name in names if config[name] is not None}:
            is_greedy = temperature is not None and temperature < _COLDEST
            strategy = "greedy_search" if is_greedy else "sampling"
            options |= {**sampling, "decode_strategy": strategy, "num_beams": 1}
        if config["repetition_penalty"] is not None:
            options["repetition_penalty"] = float(config["repetition_penalty"])
        return options | {"top_k": config["top_k"], "use_cache": True, "trunc_input": True}

    def generate(
        self,
        ids: Sequence[int],
        config: Config,
        *,
        continues: bool = False,
        on_text: Callable[[str], object] = len,
    ) -> Reply:
        """`continues` is for a reply that is read together with its prompt."""
        import paddle

        options, ends, stops = (
            self._options(ids, config),
            self.generation.eos_token_id,
            config["stop"],
        )
        continues = continues and not self.network.config.is_encoder_decoder
        reply = Reply(
            self.tokenizer,
            ends if isinstance(ends, list) else [ends],
            [stops] if isinstance(stops, str) else stops or (),
            ids[-_TOKENS_BEFORE:] if continues else (),
            on_text,
        )
        has_beams = options.get("decode_strategy", self.generation.decode_strategy) == "beam_search"
        # A function, since the suite makes a deep copy of its criteria.
        criteria = [] if has_beams else [lambda tokens, _: not reply.add(int(tokens[0, -1]))]
        suite = type(self.generation).__module__.partition(".")[0]
        listed = import_module(f"{suite}.generation.stopping_criteria").StoppingCriteriaList
        with self._running(), _seeded(config["seed"]):
            prompt = paddle.to_tensor([list(ids)], "int64")
            # Without a mask, the suite would hide a prompt's token that also serves as padding.
            tokens, _ = self.network.generate(
                prompt,
                generation_config=self.generation,
                attention_mask=paddle.ones_like(prompt),
                stopping_criteria=listed(criteria),
                **options,
            )
        for token in tokens[0].tolist() if has_beams else ():
            reply.add(token)
        reply.has_stopped |= reply.token_count < options["max_new_tokens"]
        reply.finish()
        return reply


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
