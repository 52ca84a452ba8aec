"""Takes the predictions that a Trainer gathers for `compute_metrics`, for the report."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from paddle.io import IterableDataset

from ... import ranks
from ...faults import Reporter
from ...model.facts import facts_of
from ...options import Options
from ...patching import Patch
from ...reports.predictions import Report
from ...training import new_predictions
from ...upstream.language_suites import generative_class
from ...upstream.paddle_core import to_numpy

_WHAT = "the evaluation report"
_OF_A_PROMPT = "input_ids", "labels", "attention_mask"


class _Texts:
    """Decodes a row only when it is asked for."""

    def __init__(self, rows: list[np.ndarray], tokenizer: Any) -> None:
        self._rows, self._tokenizer = rows, tokenizer

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        ids, tokenizer = self._rows[index], self._tokenizer
        return tokenizer.decode(ids.tolist(), skip_special_tokens=True) if tokenizer else ids


class TrainerPredictions:
    def __init__(
        self, trainer: Any, network: Any, options: Options, on_begin: Callable[[], object] = tuple
    ) -> None:
        self._on_begin = on_begin  # of each evaluation
        self._trainer, self._network, self._options = trainer, network, options
        self._guard = Reporter(options.silent).guard
        self._rows: list[np.ndarray] = []
        self._report: Report | None = None
        self._prompts: list[dict[str, np.ndarray]] = []  # a language model's first rows
        self._generates = generative_class(network) is not None
        self.monitor = ""  # of several data sets, the one that it names gets the report

    def take(self) -> Report | None:
        report, self._report = self._report, None
        return report

    def prompts(self) -> list[Mapping[str, Any]]:
        """Without an evaluation its data set is read, so call this where that does no harm."""
        data, count = self._trainer.eval_dataset, self._options.log_samples
        data = next(iter(data.values()), ()) if isinstance(data, dict) else data
        if self._prompts or isinstance(data, IterableDataset) or not hasattr(data, "__getitem__"):
            return list(self._prompts)
        rows = (data[at] for at in range(min(count, len(data))))
        return [row for row in rows if isinstance(row, Mapping) and "input_ids" in row]

    def _see_prompts(self, batch: Mapping[str, Any]) -> None:
        if (room := self._options.log_samples - len(self._prompts)) > 0:
            names = [
                name for name in _OF_A_PROMPT if len(getattr(batch.get(name), "shape", ())) == 2
            ]
            columns = (to_numpy(batch[name])[:room] for name in names)
            self._prompts += [
                dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)
            ]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The patches are of the class, so that the Trainer can still be pickled."""
        with ExitStack() as patches:
            with self._guard(_WHAT):
                kind = type(self._trainer)
                patches.enter_context(Patch(kind, "evaluation_loop", self._evaluate))
                if self._options.log_samples and (ranks.world_size() == 1 or self._generates):
                    patches.enter_context(Patch(kind, "prediction_step", self._predict))
            yield

    def _predict(
        self, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        with self._guard("the samples"):
            batch = args[1] if len(args) > 1 else kwargs.get("inputs")
            if trainer is self._trainer and isinstance(batch, Mapping) and "input_ids" in batch:
                if self._generates:
                    self._see_prompts(batch)
                else:
                    self._rows.extend(to_numpy(batch["input_ids"]))
        return original(trainer, *args, **kwargs)

    def _evaluate(
        self, original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if trainer is self._trainer:
            self._on_begin()
        result = original(trainer, *args, **kwargs)
        if trainer is self._trainer:
            rows, self._rows = self._rows, []
            with self._guard(_WHAT):
                outputs, labels = result.predictions, result.label_ids
                are_arrays = isinstance(outputs, np.ndarray) and isinstance(labels, np.ndarray)
                if (
                    are_arrays
                    and not self._generates
                    and self._is_judged(kwargs.get("metric_key_prefix", "eval"))
                ):
                    self._report = report = new_predictions(self._options, facts_of(self._network))
                    if report:
                        report.add(outputs, labels, {"text": _Texts(rows, trainer.tokenizer)})
        return result

    def _is_judged(self, prefix: str) -> bool:
        given = self._trainer.eval_dataset
        if not (self.monitor and isinstance(given, dict)):
            return not self.monitor or prefix == "eval"
        prefixes = [f"eval_{name}" for name in given]
        named = [each for each in prefixes if self.monitor.startswith(f"{each}_")]
        return prefix == max(named, key=len, default=prefixes[0])
