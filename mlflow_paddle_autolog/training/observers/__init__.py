"""What every front end gets from the events of its `Training`, beyond metrics and the model."""

from typing import TYPE_CHECKING

from ...options import Options
from ..counter import Counter
from ..lifecycle import Purpose, RunRequest
from . import console, reproduction
from .best_metrics import BestMetrics
from .divergence import Divergence
from .failure import Failure
from .report import Reports

if TYPE_CHECKING:
    from ..core import Training
    from ..network import TrainedNetwork


class OwnObservers:
    """Starts the observers that a training's options ask for."""

    def __init__(self, training: "Training", counter: Counter, run: RunRequest) -> None:
        self._training, self._counter = training, counter
        self.failure, self.divergence = Failure(training), Divergence(training)
        self._best, self.reports = BestMetrics(training), Reports(training)
        if run.purpose is not Purpose.EVALUATION and not run.is_import:
            with training.guard("environment.json"):
                reproduction.log(training)
            if training.options.log_console:
                with training.guard("console.log"):
                    console.log(training)

    def begin(self, options: Options, network: "TrainedNetwork | None") -> None:
        """`options` have the front end's own monitor, where the user has chosen none."""
        self._best.begin(options, has_network=network is not None)
        self.reports.network = network
        if options.log_gradients and network is None:
            why = "no network is known in this process. A Tracker takes one as `model`"
            self._training.warn(f"log_gradients has no effect, because {why}.")
        elif options.log_gradients and network:
            with self._training.guard("the gradients"):
                from .gradients import Gradients

                Gradients(self._training, network, self._counter, self.divergence)
