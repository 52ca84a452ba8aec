"""Makes a model take text: writes its tokenizer, and decides how it cuts and pads."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..export.sample import ROWS, Sample
from ..faults import Reporter
from ..serving.config import Config
from ..serving.errors import refuse
from ..serving.graphs import spec_of
from ..serving.tasks.embedding import POOLINGS
from ..serving.tasks.tokenized_text import TokenizedText
from ..serving.text import running
from ..serving.text.reading import PAIR, TEXT, Pair, own_names, texts_in
from ..serving.text.tokenizer import Row, Template, Tokenizer
from ..upstream.tokenizer_calls import NO_LIMIT, Style, Use, calls_of
from . import example_batches, pretrained, tokenizer_writer
from .facts import Description, NetworkFacts
from .network_writer import Source
from .save_options import SaveOptions
from .tokenizer_writer import UnusableTokenizer
from .trained_text import TrainedText

_TOKENS_IN_A_SAMPLE = 24
_MADE_UP = ["A text to try the network on, with 12 more words or so in it, 和几个汉字。", "a b c"]


class _Settings(NamedTuple):
    """A tokenizer's own."""

    pad_value: int | None
    pad_side: str
    truncation_side: str
    style: Style
    input_names: Sequence[str]


def _settings_of(own: Any) -> _Settings:
    if tokenizer_writer.is_librarys(own):
        padding, cut = own.padding or {}, own.truncation or {}
        strategy = cut.get("strategy", "longest_first")
        style = Style(cut.get("max_length", NO_LIMIT), strategy, padding.get("length") or 0)
        sides = padding.get("direction", "right"), cut.get("direction", "right")
        return _Settings(padding.get("pad_id"), *sides, style, pretrained.TOKENIZERS_NAMES[:3])
    if not all(hasattr(own, name) for name in ("save_pretrained", "special_tokens_map")):
        raise UnusableTokenizer(
            f"{type(own).__name__} is no tokenizer of PaddleNLP, PaddleFormers or `tokenizers`"
        )
    # Asking for the id of a token that it lacks would print an error.
    pad_value = own.pad_token_id if "pad_token" in own.special_tokens_map else None
    style = Style(int(min(own.model_max_length or NO_LIMIT, NO_LIMIT)))
    return _Settings(pad_value, own.padding_side, own.truncation_side, style, own.model_input_names)


def _sample(
    network: Any, tokenizer: Tokenizer, own: _Settings, pairs: list[Pair], limit: int
) -> Sample:
    """A batch of the inputs that the tokenizer makes, as far as `forward` takes them."""
    taken = pretrained.input_names(network, own.input_names)
    named, required = example_batches.forward_arguments(network)
    roles, made = running.roles_of(taken), running.roles_of(own.input_names)
    is_suites = "input_ids" in taken  # or else each optional input is likely to matter
    names = [
        name
        for name, role in zip(taken, roles, strict=True)
        if name in required
        or role in made
        or (role in ("mask", "lengths") and not is_suites)
        # It may be meant for a pair's types, and so is refused below.
        or (role is None and name.endswith("ids") and _has_pair(pairs) and "types" not in roles)
    ]
    by_keyword = names != named[: len(names)]
    roles = running.roles_of(names)
    specs = [
        spec_of(n, [-1] * (1 + (r != "lengths")), "int64")
        for n, r in zip(names, roles, strict=True)
    ]
    if reason := running.obstacle(specs):
        raise UnusableTokenizer(reason)
    rows, most = [], min(limit, _TOKENS_IN_A_SAMPLE)
    for pair in [*pairs, *((text, None) for text in _MADE_UP)][:ROWS]:
        ids, types = tokenizer.row(*(text[:200] for text in pair if text is not None))
        rows += [Row(ids[:most], (types or [0] * len(ids))[:most])] * bool(ids)
    width = max(len(row.ids) for row in rows)
    arrays, _ = running.padded(rows, specs, width, own.pad_value, own.pad_side)
    lengths = {(at, 1) for at, array in enumerate(arrays) if array.ndim == 2}
    return Sample(names, arrays, set(), lengths, by_keyword)


def _check_inputs(sample: Sample, pad_value: int | None) -> None:
    """A mask may be one to add, and positions may begin at 2. The model could not know."""
    if running.obstacle(specs := sample.specs()):
        return  # the exported graph has the last word
    roles = running.roles_of(sample.names)
    is_token = sample.arrays[roles.index("ids")] != pad_value
    for spec, role, array in zip(specs, roles, sample.arrays, strict=True):
        if role == "mask":
            is_known = np.isin(array, (0, 1)).all() and (array[is_token] == 1).any()
            is_known = is_known and (pad_value is None or (array[is_token] == 1).all())
        else:
            is_known = role != "positions" or (
                array.min() == 0 and np.isin(np.diff(array)[is_token[:, 1:]], (0, 1)).all()
            )
        if not is_known:
            raise UnusableTokenizer(f"training made its input {spec['name']!r} in a way of its own")


def _pooling(network: Any, own: Any, asked: Config) -> Config:
    is_embedding = "embedding" in asked.get("task", "")
    found = pretrained.own_pooling(network, own) if is_embedding else {}
    if found.get("pooling", "mean") not in POOLINGS and not asked.get("pooling"):
        raise UnusableTokenizer(
            f"it pools by {found['pooling']}; choose a `pooling` in model_config"
        )
    return found


def _style(source: Source, own: _Settings, trained: TrainedText, template: Template) -> Style:
    tokenizer, state = source.facts.known.tokenizer, source.state
    weights = state.network.parameters() if state and not state.is_static else []
    if tokenizer_writer.is_librarys(tokenizer):  # its settings are those of every call
        calls = {own.style: Use(NO_LIMIT)} if own.style != Style() else {}
    else:
        has_trained = trained.rows or any(weight.grad is not None for weight in weights)
        calls = calls_of(tokenizer) if has_trained else {}
    style = trained.style(calls, template)
    is_open = style.length == NO_LIMIT and own.style.length >= trained.longest
    return style._replace(length=own.style.length) if is_open else style


def _with_tokenizer(
    folder: Path, source: Source, options: SaveOptions, pairs: list[Pair], reporter: Reporter
) -> NetworkFacts:
    network, facts, asked = source.network, source.facts, options.model_config
    settings = _settings_of(own := facts.known.tokenizer)
    trained, batch = TrainedText.of(facts.tokens, settings.pad_value), facts.batch
    limit = pretrained.positions(network)
    limit = None if limit and trained.longest > limit else limit  # as rotary positions allow
    if limit and (asked.get("max_length") or 0) > limit:
        raise UnusableTokenizer(
            f"`max_length` is {asked['max_length']}, and the network takes up to {limit} tokens"
        )
    with tokenizer_writer.borrowed(own):
        texts = (text for pair in pairs for text in pair if text)
        task, tokenizer = tokenizer_writer.write(folder, own, texts, trained.rows, reporter)
        if (single := tokenizer.single) is None:
            raise UnusableTokenizer("its tokenizer does more than to put tokens around a text")
        style = _style(source, settings, trained, single)
        length = min(style.length, limit or NO_LIMIT)
        needs_sample = not facts.known.graph.inputs and (pairs or options.input_example is None)
        if batch:
            _check_inputs(batch, settings.pad_value)
        elif needs_sample and network is not None:
            batch = _sample(network, tokenizer, settings, pairs, asked.get("max_length") or length)
        if (
            _has_pair(pairs)
            and style.has_special_tokens
            and trained.are_single(single, tokenizer.pair)
        ):
            raise UnusableTokenizer(
                "it was trained on single texts, and its example has two in a row. Leave one out"
            )
        task = replace(
            task,
            max_length=limit,
            takes_pairs=_has_pair(pairs) or trained.are_pairs(single, tokenizer.pair),
            adds_special_tokens=style.has_special_tokens,
            trained_width=style.width,
        )
    defaults = {
        "max_length": length if length < NO_LIMIT else None,
        "truncation": style.strategy,
        "truncation_side": settings.truncation_side,
        "by_character": style.by_character,
        "pad_side": trained.pad_side or settings.pad_side,
        **({} if settings.pad_value is None else {"pad_value": settings.pad_value}),
        **_pooling(network, own, asked),
        **facts.known.defaults,
    }
    return replace(facts, batch=batch, known=replace(facts.known, task=task, defaults=defaults))


def _has_pair(pairs: list[Pair]) -> bool:
    return any(second is not None for _, second in pairs)


def _told(folder: Path, source: Source, tokenizer: Any) -> Description:
    """What is known of the network, with the tokenizer that the user has given."""
    known = source.facts.known
    if not known.graph.inputs:
        known = known if known.write_files else pretrained.describe(source.network, None)
        return replace(known, tokenizer=tokenizer)
    if known.write_files:  # a loaded model's, of which the old tokenizer goes
        known.write_files(folder)
        shutil.rmtree(folder / "tokenizer", ignore_errors=True)
        (folder / tokenizer_writer.FILE).unlink(missing_ok=True)
    kept = {k: v for k, v in known.defaults.items() if v is not None and "pad_" not in k}
    return replace(known, tokenizer=tokenizer, write_files=None, defaults=kept)


def _column_names(example: Any, signature: Any) -> list[str] | None:
    """The user's own for the text and its pair."""
    schema = signature.inputs if signature else None
    if schema and schema.has_input_names():
        example = {each.name: "" for each in schema.inputs if "string" in str(each.type)}
    return own_names(example)


def write(
    folder: Path, source: Source, options: SaveOptions, example: Any, reporter: Reporter
) -> tuple[NetworkFacts, Any, Any]:
    """Returns the facts with the task, the example unless it is text, and the example to store."""
    facts, names = source.facts, _column_names(example, options.signature)
    pairs = texts_in(example, names or [TEXT], ["input_ids"]) or []
    if options.tokenizer is not None:
        facts = replace(facts, known=_told(folder, source, options.tokenizer))
    if facts.known.tokenizer is not None:
        try:
            facts = _with_tokenizer(folder, replace(source, facts=facts), options, pairs, reporter)
        except UnusableTokenizer as reason:
            if pairs or options.tokenizer is not None:
                raise refuse(f"The model cannot take text, because {reason}.") from None
            reporter.warn(f"The model takes token ids and no text, because {reason}.")
    elif not isinstance(facts.known.task, TokenizedText):
        raise refuse("`input_example` is text, so the model needs a `tokenizer`.")
    if names and isinstance(task := facts.known.task, TokenizedText):
        facts = replace(facts, known=replace(facts.known, task=replace(task, columns=names)))
    if _has_pair(pairs) and not names:  # MLflow stores no tuples
        example = {TEXT: [first for first, _ in pairs], PAIR: [second for _, second in pairs]}
    return facts, None if pairs else example, example
