"""What `mlflow-paddle run` says when its script has ended, if something had no effect."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..options import Options
from ..training.outcomes import Outcome

_OF_A_MODEL = ["registered_model_name", "model_config", "log_input_examples", "model_weights"]
_OF_A_MODEL += ["export_onnx"]
_OF_CHECKPOINTS = [name for name in Options.names() if re.match("checkpoint($|_save)", name)]


def _flags(names: Collection[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)


def last_words(chosen: Mapping[str, Any], done: Collection[Outcome]) -> Iterator[str]:
    """`chosen` are the options that were given as flags."""
    changed = {name for name, value in chosen.items() if value != getattr(Options, name)}
    if Outcome.TRAINING not in done:
        mirror = "" if "log_visualdl" in changed else ", or --log-visualdl if it writes to VisualDL"
        yield (
            "No training was recorded, because the script ran none that autologging knows in this "
            f"process. For a loop of its own, try --log-loops or mlflow.paddle.Tracker{mirror}."
        )
        return
    to_log_one = "A warning above may say why; in a loop of your own, call Tracker.log_model."
    lacks = [
        (
            _OF_A_MODEL,
            Outcome.MODEL not in done,
            "no model was logged. "
            + ("Leave out --no-log-models." if "log_models" in changed else to_log_one),
        ),
        (
            _OF_CHECKPOINTS,
            Outcome.CHECKPOINT not in done,
            "no checkpoint was saved. Check --checkpoint-monitor, or that the suite saves its own.",
        ),
        (
            ["log_visualdl"],
            Outcome.MIRRORED not in done,
            "VisualDL got no numbers that were not logged already. It can be left out.",
        ),
        (
            ["log_samples"],
            Outcome.SAMPLES not in done,
            "the model's weights had no evaluation whose predictions autologging can read.",
        ),
        (["log_loops"], Outcome.LOOP not in done, "the script had no loop of its own to record."),
        (
            ["log_every_n_step"],
            Outcome.OWN_INTERVAL in done and Outcome.CHOSEN_INTERVAL not in done,
            "the suite logs at its own interval. Change that in its settings.",
        ),
    ]
    for names, is_lacking, reason in lacks:
        if is_lacking and (given := [name for name in names if name in changed]):
            yield f"{_flags(given)} had no effect, because {reason}"
