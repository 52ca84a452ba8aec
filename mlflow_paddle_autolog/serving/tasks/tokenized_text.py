"""Text, through the tokenizer that the network was trained with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from mlflow.types import ColSpec, DataType, Schema

from ..config import Config, Setting, count, is_count, one_of
from ..errors import refuse
from ..graphs import Graph
from ..networks import LoadedModel
from ..text import running
from ..text.reading import PAIR, texts_in
from ..text.running import TextNetwork
from ..text.texts import Texts
from ..text.tokenizer import LibraryTokenizer, Row, SuiteTokenizer, Tokenizer
from .base import Preparing, Task
from .tensors import with_index

_PROBE = "The sum is 12, 对吗"
_TOKENS_OF_A_PROBE = 6


@dataclass(frozen=True)
class TokenizedText(Preparing):
    name = "tokenized-text"
    needs_text = True
    settings: ClassVar[Mapping[str, Setting]] = {
        **Task.settings,
        "max_length": Setting(None, lambda v: v is None or is_count(v), "a positive integer", True),
        "truncation": one_of("longest_first", "only_first", "only_second"),
        "truncation_side": one_of("right", "left"),
        "by_character": one_of(False, True),
        "max_characters": count(1_000_000),
    }

    module: str | None  # of the suite's tokenizer, which is saved in `path`
    class_name: str | None
    max_length: int | None  # that the network can take
    path: str = "tokenizer"
    file: str | None = None  # for the `tokenizers` library, if that gives the suite's ids
    lowers_added_tokens: bool = False  # before that library gets a text
    whole_tokens: list[str] | None = None  # that the suite's tokenizer never splits
    columns: list[str] | None = None  # the user's names for `text` and `text_pair`
    takes_pairs: bool = False
    adds_special_tokens: bool = True
    favours_longer: bool = False  # of a pair, when one token is left over
    trained_width: int = 0  # if every training batch was padded to it

    def files(self) -> list[str]:
        return [self.path, *filter(None, [self.file])]

    def requirements(self, graph: Graph) -> list[str]:
        return ["tokenizers" if self.file else str(self.module).partition(".")[0]]

    def misfit(self, graph: Graph) -> str | None:
        return running.obstacle(graph.inputs)

    def input_schema(self, graph: Graph) -> Schema | None:
        if self.inner.needs_text and (own := self.inner.input_schema(graph)):
            return own
        return Schema([ColSpec(DataType.string, name) for name in self._names])

    @property
    def _names(self) -> list[str]:
        return self.columns or [self.inner.text_column, PAIR][: 1 + self.takes_pairs]

    def open_tokenizer(self, path: Path) -> Tokenizer:
        if self.file:
            return LibraryTokenizer.open(path, self.lowers_added_tokens)
        return SuiteTokenizer.open(path, str(self.module), str(self.class_name), self.whole_tokens)

    def prepare(self, request: Any, model: LoadedModel, config: Config) -> Any:
        if (pairs := texts_in(request, self._names, model.network.graph.input_names)) is None:
            return request
        if reason := self.misfit(model.network.graph):
            raise refuse(f"The model takes no text, because {reason}.")

        def open_both(path: Path) -> tuple[Tokenizer, TextNetwork]:
            tokenizer = self.open_tokenizer(path)
            ids = tokenizer.ids(_PROBE)[:_TOKENS_OF_A_PROBE]
            probe = tokenizer.single.filled(ids) if tokenizer.single else Row(ids, [0] * len(ids))
            limits = self.max_length, self.trained_width
            return tokenizer, TextNetwork(model.network, config, probe, *limits)

        tokenizer, network = model.opened(self.file or self.path, open_both)
        others = request if isinstance(request, Mapping) else {}
        return Texts(
            pairs, tokenizer, network, config, self.adds_special_tokens, self.favours_longer, others
        )

    def predict(self, request: Any, model: LoadedModel, config: Config) -> Any:
        return with_index(super().predict(request, model, config), request)
