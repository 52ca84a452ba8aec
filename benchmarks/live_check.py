"""What the checks against the live network and of the finished model add to a small `fit`."""

import time
from contextlib import ExitStack
from statistics import median

from harness import main, measure


def added_seconds(has_evaluation):
    """Fits with and without the checks take turns in one process."""
    import mlflow
    from training import fit, prepared, table

    from mlflow_paddle_autolog.model import live, writer
    from mlflow_paddle_autolog.patching import Patch
    from mlflow_paddle_autolog.training import Training

    checks = [(writer, "fault_of", None), (live.LiveNetwork, "answers_so", True)]
    checks += [(Training, "begin_evaluation", None)]
    mlflow.paddle.autolog()
    times = {True: [], False: []}
    for is_checked in [True, False] * 16:
        with ExitStack() as patches:
            for owner, name, result in [] if is_checked else checks:
                patches.enter_context(Patch(owner, name, lambda *_, result=result: result))
            model, began = prepared(), time.perf_counter()
            fit(model, table(256), table(64) if has_evaluation else None, epochs=5, batch_size=32)
            times[is_checked].append(time.perf_counter() - began)
    return median(times[False][1:]), median(times[True][1:])


def report():
    for has_evaluation, source in ((True, "an evaluation"), (False, "a forked child")):
        without, checked = measure(added_seconds, has_evaluation)
        print(
            f"answers from {source}: {without:.3f} s without the checks, which add "
            f"{checked - without:.3f} s (target: 0.1 s or less), or {checked / without:.2f}x"
        )


main(globals())
