"""Compares the steps that two trainings do in the same wall time.

A shared machine's speed drifts by more than the effect, within seconds. So a bare and a logged
training take turns on one core, a tenth of a second each, by SIGSTOP and SIGCONT. All of a
training's threads run on that core and in its own turns. The server has another core.
"""

import signal
import time
from statistics import mean, stdev

import numpy as np
from harness import result_of, start

TURN_SECONDS = 0.1
STEPS, STOP = 0, 1  # in the file that a training shares with this process


def _warm_up(process, shared):
    """For 100 steps, or for five seconds after the first."""
    until = float("inf")
    while shared[STEPS] < 100 and time.monotonic() < until and process.poll() is None:
        time.sleep(0.01)
        if shared[STEPS]:
            until = min(until, time.monotonic() + 5)


def _seconds_for_a_step(reached):
    """`reached` has the time spent when each count was first seen. A step may outlast a turn."""
    _, first, *_, last = reached
    return (reached[last] - reached[first]) / (last - first)


def race(train, way, subject, seconds, core):
    """Seconds for a step of `train(way, subject, shared file, core)`: bare, and logged."""
    jobs = []
    for index, each in enumerate(["bare", way]):
        shared = np.memmap(f"shared{index}", "int64", "w+", shape=2)
        process = start(train, each, subject, f"shared{index}", core)
        _warm_up(process, shared)
        process.send_signal(signal.SIGSTOP)
        jobs.append((process, shared))
    reached, spent = [{int(shared[STEPS]): 0.0} for _, shared in jobs], [0.0, 0.0]
    try:
        while spent[0] < seconds:
            for index, (process, shared) in enumerate(jobs):
                began = time.perf_counter()
                process.send_signal(signal.SIGCONT)
                time.sleep(TURN_SECONDS)
                process.send_signal(signal.SIGSTOP)
                spent[index] += time.perf_counter() - began
                reached[index].setdefault(int(shared[STEPS]), spent[index])
        return list(map(_seconds_for_a_step, reached))
    finally:
        for process, shared in jobs:
            shared[STOP] = 1
            process.send_signal(signal.SIGCONT)
        for process, _ in jobs:
            result_of(process)


def summary(times):
    ratios = [logged / bare for bare, logged in times]
    step, error = mean(bare for bare, _ in times), stdev(ratios) / len(times) ** 0.5
    spread = f"({min(ratios):.3f} to {max(ratios):.3f})"
    return f"{step * 1000:.1f} ms step: {mean(ratios):.3f}x ± {error:.3f} {spread}"
