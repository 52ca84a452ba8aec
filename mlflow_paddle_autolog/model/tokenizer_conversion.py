"""Rebuilds a suite's tokenizer in the `tokenizers` library. Only a proof says that it is right."""

import copy
import functools
import sys
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from ..serving.text.tokenizer import SuiteTokenizer, Template

# PaddleNLP splits at these too, besides Unicode's punctuation and symbols.
_FURTHER_SYMBOLS = "²µºØŋƱ〇"
_IDEOGRAPHS = (
    r"\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df}\x{2a700}-\x{2ceaf}"
    r"\x{2f800}-\x{2fa1f}"
)
_PRIVATE_USE = 0xE000


@functools.cache
def _runs() -> list[tuple[str, int, int]]:
    """Unicode's categories as this Python has them, and so the suite. The library's are others."""
    categories = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    found, start = [], 0
    for category, run in groupby(categories):
        found.append((category, start, (start := start + len(list(run))) - 1))
    return [run for run in found if run[0] != "Cs"]


def _class(*categories: str) -> str:
    runs = (run for run in _runs() if run[0].startswith(categories))
    return "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for _, first, last in runs)


def _any_of(words: Iterable[str]) -> str:
    return "|".join("".join(rf"\x{{{ord(letter):x}}}" for letter in word) for word in words)


def _spares_special_tokens(own: Any) -> bool:
    """Whether one that stands between spaces is not split at its punctuation, as in BERT's."""
    bare = copy.copy(own)
    bare.unique_no_split_tokens = []  # those are whole anywhere, which hides the answer
    return bool(bare.tokenize(str(own.unk_token)) == [str(own.unk_token)])


def _word_pieces(own: Any) -> Tokenizer:
    basic, pieces = own.basic_tokenizer, own.wordpiece_tokenizer
    whole = own.all_special_tokens if _spares_special_tokens(own) else []
    vocabulary = dict(getattr(own.vocab, "token_to_idx", own.vocab))
    longest = {"max_input_chars_per_word": pieces.max_input_chars_per_word}
    core = Tokenizer(models.WordPiece(vocabulary, unk_token=str(pieces.unk_token), **longest))
    splits_chinese = getattr(basic, "tokenize_chinese_chars", True)
    beside = rf"[^\s{_IDEOGRAPHS * splits_chinese}]"
    # A mark stands in for each of them that must keep its capitals.
    cased = [word for word in whole if basic.do_lower_case and word != word.lower()]
    marks = {chr(_PRIVATE_USE + at): word for at, word in enumerate(cased)}
    steps: list[Any] = [normalizers.Replace(mark, "\0") for mark in marks]
    steps += [normalizers.Replace(word, mark) for mark, word in marks.items()]
    unwanted = rf"(?![\t\n\r{''.join(marks)}])[{_class('C')}\x{{fffd}}]"
    steps += [normalizers.Replace(Regex(unwanted), "")]
    steps += [
        normalizers.Replace(Regex(f"(?<={beside}){mark}|{mark}(?={beside})"), word)
        for mark, word in marks.items()
    ]
    strips = getattr(basic, "strip_accents", None)
    if basic.do_lower_case:
        if not getattr(own, "do_lower_case", False):  # it lowers words, and not letter by letter
            steps += [
                normalizers.Replace(Regex(r"(?<=\p{Cased})Σ(?!\p{Case_Ignorable}*\p{Cased})"), "ς")
            ]
        steps += [normalizers.Lowercase()]
    if strips or (basic.do_lower_case and strips is not False):
        steps += [normalizers.NFD(), normalizers.Replace(Regex(f"[{_class('Mn')}]"), "")]
    core.normalizer = normalizers.Sequence(
        [*steps, *map(normalizers.Replace, marks, marks.values())]
    )

    alone = f"[{_class('P', 'S')}{_FURTHER_SYMBOLS}]"
    splits: list[Any] = [pre_tokenizers.WhitespaceSplit()]
    splits += [pre_tokenizers.Split(Regex(f"[{_IDEOGRAPHS}]"), "isolated")] * splits_chinese
    splits += [
        pre_tokenizers.Split(Regex(rf"\A(?:{_any_of(whole)})\z|" * bool(whole) + alone), "isolated")
    ]
    core.pre_tokenizer = pre_tokenizers.Sequence(splits)
    return core


def _byte_pairs(own: Any) -> Tokenizer:
    merges = sorted((pair for pair in own.bpe_ranks if len(pair) == 2), key=own.bpe_ranks.get)
    core = Tokenizer(models.BPE(dict(own.encoder), merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(getattr(own, "add_prefix_space", False))
    return core


def _add_tokens(core: Tokenizer, own: Any) -> None:
    detailed = {str(t): t for t in own.all_special_tokens_extended if not isinstance(t, str)}
    ids = {word: own.convert_tokens_to_ids(word) for word in own.unique_no_split_tokens}
    for word in sorted(ids, key=ids.__getitem__):  # a new one gets the next id
        strips = {side: getattr(detailed.get(word), side, True) for side in ("lstrip", "rstrip")}
        is_special = word in own.all_special_tokens
        core.add_tokens([AddedToken(word, normalized=False, special=is_special, **strips)])


def _processor(single: Template, pair: Template | None) -> Any:
    def spelled(template: Template) -> list[str]:
        texts = iter(["$A", "$B"])
        return [f"{next(texts) if n is None else f'id{n}'}:{kind}" for n, kind in template.slots]

    pair = pair or Template([(None, 0), (None, 0)])
    ids = {token for token, _ in [*single.slots, *pair.slots] if token is not None}
    named = [(f"id{token}", token) for token in sorted(ids)]
    return processors.TemplateProcessing(spelled(single), spelled(pair), named)


def copy_of(core: Tokenizer) -> Tokenizer:
    """Without the cutting and padding of its last call, which the model does itself."""
    plain = Tokenizer.from_str(core.to_str())
    plain.no_truncation()
    plain.no_padding()
    return plain


def converted(suite: SuiteTokenizer) -> Tokenizer | None:
    """None for a kind that is not known here, such as SentencePiece."""
    own = suite.own
    if (core := getattr(own, "backend_tokenizer", None)) is not None:
        return copy_of(core)
    if hasattr(own, "basic_tokenizer") and hasattr(own, "wordpiece_tokenizer"):
        core = _word_pieces(own)
    elif hasattr(own, "bpe_ranks") and hasattr(own, "byte_encoder"):
        core = _byte_pairs(own)
    if core is None or suite.single is None:
        return None
    _add_tokens(core, own)
    core.post_processor = _processor(suite.single, suite.pair)
    return core
