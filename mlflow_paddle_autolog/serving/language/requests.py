"""Reads the requests of OpenAI's chat and completions APIs, as MLflow passes them on."""

import json
import numbers
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..config import Config, Setting, checked, count, is_count, is_integer, nearest
from ..errors import refuse

Messages = list[dict[str, str]]

_KINDS = "messages", "prompt"
_ROLES = "system", "developer", "user", "assistant", "tool"
_MOST_CHOICES, _MOST_STOPS, _LONGEST_STOP = 128, 64, 1000
_OF_NO_EFFECT = {"model", "user", "stream", "stream_options", "metadata", "custom_inputs", "store"}
# What the model cannot do, with the JSON that asks for nothing.
_NEUTRAL = {
    **dict.fromkeys(
        ["frequency_penalty", "presence_penalty", "logprobs", "echo"], ("0", "0.0", "false")
    ),
    **dict.fromkeys(["tools", "logit_bias", "suffix"], ("[]", "{}", '""')),
    "tool_choice": ('"none"',),
    "best_of": ("1",),
    "response_format": ('{"type": "text"}',),
}


def _number(lowest: float, highest: float) -> Setting:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return value is None or (is_number and lowest <= value <= highest)

    return Setting(None, accepts, f"a number from {lowest:g} to {highest:g}", True)


def _are_stops(value: Any) -> bool:
    texts = [value] if isinstance(value, str) else value
    is_list = isinstance(texts, list) and len(texts) <= _MOST_STOPS
    return is_list and all(
        isinstance(each, str) and 0 < len(each) <= _LONGEST_STOP for each in texts
    )


def _whole(lowest: int) -> Setting:
    def accepts(value: Any) -> bool:
        return value is None or (is_integer(value) and lowest <= value < 2**63)

    return Setting(None, accepts, f"an integer from {lowest}", True)


# None leaves it to the model's generation config.
SETTINGS = {
    "max_tokens": _whole(1),
    "temperature": _number(0, 100),
    "top_p": _number(0, 1),
    "top_k": count(5, is_param=True),  # shared with classifiers; a model stores its own
    "repetition_penalty": _number(0.01, 100),
    "stop": Setting(
        None,
        lambda v: v is None or _are_stops(v),
        f"a text of 1 to {_LONGEST_STOP} characters, or a list of up to {_MOST_STOPS}",
        True,
    ),
    "seed": _whole(0),
}


class Request(NamedTuple):
    prompts: list[str] | list[Messages]  # a chat has one
    config: Config
    n: int = 1  # choices for each prompt

    @property
    def is_chat(self) -> bool:
        return not isinstance(self.prompts[0], str)


def _plain(value: Any) -> Any:
    """Spark and MLflow's schemas make arrays of lists."""
    return list(value) if isinstance(value, (np.ndarray, tuple, pd.Series)) else value


def _cell(name: str, value: Any) -> Any:
    """A table makes 5.0 of 5 in a column with gaps, and a CSV file makes text of it."""
    if name == "prompt" or value is pd.NA:
        return None if value is pd.NA else value
    if isinstance(value, str) and (name != "stop" or value[:2] in ("", '["')):
        with suppress(ValueError):
            value = json.loads(value or "null")
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else value
    return value


def records_in(data: Any) -> list[Mapping[str, Any]] | None:
    """None if it is neither such a request nor a table of them."""
    if isinstance(data, pd.DataFrame) and any(kind in data for kind in _KINDS):
        return [{k: _cell(k, v) for k, v in row.items()} for row in data.to_dict("records")]
    records = _plain(data) if isinstance(_plain(data), list) else [data]
    first = records[0] if records and isinstance(records[0], Mapping) else {}
    if any(kind in first for kind in _KINDS):
        return records
    keys = set(data.columns if isinstance(data, pd.DataFrame) else first)
    if "role" in keys:
        raise refuse('Send messages as {"messages": [...]}.')
    if settings := sorted(keys & SETTINGS.keys()):
        raise refuse(f'`{settings[0]}` belongs beside a "prompt" or "messages", or in params.')
    return None


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise refuse(f"{what} must be text, not {repr(value)[:60]}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise refuse(f"{what} has half a character, at place {error.start}.") from None
    return str(value)


def _message(given: Any, number: int) -> dict[str, str]:
    if not (isinstance(given, Mapping) and isinstance(role := given.get("role"), str)):
        raise refuse(f'Message {number} must be like {{"role": "user", "content": "Hello"}}.')
    if role not in _ROLES:
        raise refuse(
            f"Message {number} has the role {role[:40]!r}. There are: {', '.join(_ROLES)}."
        )
    if _plain(given.get("tool_calls")):
        raise refuse(f"Message {number} has `tool_calls`, and this model calls no tools.")
    content, what = _plain(given.get("content")), f"The content of message {number}"
    if isinstance(content, list):
        parts = (p.get("text", p) if isinstance(p, Mapping) else p for p in content)
        content = "\n".join(_text(part, what) for part in parts)
    named = {"name": _text(given["name"], "A name")} if given.get("name") is not None else {}
    return {"role": role, "content": _text(content, what), **named}


def _prompts(given: Mapping[str, Any]) -> list[str] | list[Messages]:
    if len(kinds := [kind for kind in _KINDS if kind in given]) != 1:
        raise refuse('A request has either "messages" or a "prompt".')
    found = given[kinds[0]]
    if kinds == ["prompt"] and not isinstance(found, list):
        return [_text(found, "The prompt")]
    if not (isinstance(found, list) and found):
        raise refuse(f"`{kinds[0]}` takes a list that is not empty, not {repr(found)[:60]}.")
    if kinds == ["prompt"]:
        return [_text(each, f"Prompt {number}") for number, each in enumerate(found)]
    return [[_message(each, number) for number, each in enumerate(found)]]


def read(record: Any, config: Config) -> Request:
    """Its own settings take the place of those in `config`."""
    if not isinstance(record, Mapping):
        raise refuse(f"A request is a dictionary, not {repr(record)[:60]}.")
    given = {key: _plain(value) for key, value in record.items() if value is not None}
    if "max_completion_tokens" in given:
        given["max_tokens"] = given.pop("max_completion_tokens")
    prompts, n = _prompts(given), given.pop("n", 1)
    if not (is_count(n) and n <= _MOST_CHOICES):
        raise refuse(f"`n` takes an integer from 1 to {_MOST_CHOICES}, not {repr(n)[:40]}.")
    for key in given.keys() - {*_KINDS, *SETTINGS, *_OF_NO_EFFECT}:
        if key not in _NEUTRAL:
            raise refuse(
                f"A request has no key {key!r}. The nearest is {nearest(key, SETTINGS)!r}."
            )
        if json.dumps(given[key], default=repr) not in _NEUTRAL[key]:
            raise refuse(f"This model does not support `{key}`. Leave it out.")
    for prompt in prompts:
        size = (
            len(prompt) if isinstance(prompt, str) else sum(len(m["content"]) + 1 for m in prompt)
        )
        if size > config["max_characters"]:
            raise refuse(
                f"The prompt has {size:,} characters, and `max_characters` in model_config allows "
                f"{config['max_characters']:,}."
            )
    own = {k: v for k, v in given.items() if k in SETTINGS}
    return Request(prompts, config | checked(own, SETTINGS, "the request"), int(n))
