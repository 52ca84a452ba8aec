"""Logs a table of what a language model answers to a few prompts of its evaluation."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

import numpy as np

from ..export.process import Export
from ..model.facts import Description
from ..model.language import samples
from ..model.live import LiveNetwork, NotRunnable
from ..model.model_config import read_config
from ..model.state import TrainState
from ..options import Options
from ..runs.recording import Recording
from . import media
from .observers.report import FOLDER
from .outcomes import Outcome, note


def log_replies(
    recording: Recording,
    options: Options,
    state: TrainState,
    known: Description,
    weights: Mapping[str, np.ndarray] | None,
    rows: Callable[[], Iterable[samples.Row]],
) -> None:
    """`weights` are the model's, if the network has others."""
    config = read_config(options.model_config)
    try:
        if state.is_split():
            raise NotRunnable("other ranks hold parts of its weights")
        if known.tokenizer is None:
            raise NotRunnable("it has no tokenizer")
        with closing(Export("the answers", options.export_timeout, recording.reporter)) as export:
            table = LiveNetwork(state, weights).call(
                export, lambda _: samples.answers(state.network, known, config, rows)
            )
    except NotRunnable as reason:
        recording.reporter.warn(f"The model's answers are not logged, because {reason}.")
        return
    if table:
        note(Outcome.SAMPLES)
        media.log_table(recording, f"{FOLDER}/samples/answers.json", media.as_table(table), "own")
