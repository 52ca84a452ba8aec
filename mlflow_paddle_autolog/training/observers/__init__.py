"""What every front end gets from the events of its training, beyond metrics and the model."""

from functools import partial

from ..context import Context, Purpose
from ..events import Began, CurvesWanted
from . import console, reproduction
from .divergence import DivergenceWatch
from .failure import FailureLog
from .live_curves import LiveCurvesView
from .report import Reports


def start(context: Context) -> None:
    """Start those that the options ask for. They live on in their subscriptions."""
    options, request = context.options, context.request
    for observer in (FailureLog, DivergenceWatch, Reports, LiveCurvesView):
        observer(context)
    if request.purpose is not Purpose.EVALUATION and not request.is_import:
        with context.guard("environment.json"):
            reproduction.log(context)
        if options.log_console:
            with context.guard("console.log"):
                console.log(context)
    if options.log_gradients:
        context.events.subscribe(Began, partial(_watch_gradients, context), "the gradients")
    if options.live_curves and request.purpose is not Purpose.EVALUATION:
        context.events.tell(CurvesWanted())


def _watch_gradients(context: Context, began: Began) -> None:
    if began.state is None:
        why = "no network is known in this process. A Tracker takes one as `model`"
        context.warn(f"log_gradients has no effect, because {why}.")
    else:
        from .gradients import Gradients

        Gradients(context, began.state)
