"""What the plugin adds to `import mlflow`, and what autologging adds to a `fit`."""

import hashlib
import re
import subprocess
import sys
import time
from statistics import mean, median

from harness import main, measure

STEPS, BLOCK = 40, bytes(2**18)


def keep_busy(seconds):
    """As a kernel does, without the GIL, but for a time that the machine's drift cannot change."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        hashlib.sha256(BLOCK)


def time_fits(autologging, count, more_seconds):
    import mlflow
    from training import fit, on, prepared, table

    mlflow.set_experiment("benchmark")  # the store is opened here, outside the timing
    work, times = on(train_batch_end=lambda *_: keep_busy(more_seconds / STEPS)), []
    for _ in range(count):
        model = prepared()
        began = time.perf_counter()
        if autologging and not times:
            mlflow.paddle.autolog()
        fit(model, table(256), table(64), epochs=5, batch_size=32, callbacks=[work])
        times.append(time.perf_counter() - began)
    if autologging:
        assert mlflow.last_logged_model().status == "READY"
    return times


def import_times():
    command = [sys.executable, "-X", "importtime", "-c", "import mlflow"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    ours = sum(map(int, re.findall(r"(\d+) \| +\d+ \| +mlflow_paddle_autolog", log)))
    return ours / 1000, int(re.search(r"(\d+) \| mlflow\n", log)[1]) / 1000


def compare(name, rounds, fits, target):
    bare, stock, plugin = (
        median(mean(times[fits]) for times in side) for side in zip(*rounds, strict=True)
    )
    print(
        f"{name}: bare {bare:.2f} s; stock adds {stock - bare:.2f} s; we add "
        f"{plugin - bare:.2f} s, or 1/{(stock - bare) / (plugin - bare):.1f} "
        f"(target: {target} or less)"
    )


def report():
    ours, whole = map(median, zip(*(import_times() for _ in range(5)), strict=True))
    print(f"import mlflow: {whole:.0f} ms, of which the plugin {ours:.1f} ms")
    long, sweep = (
        [
            [
                measure(time_fits, autologging, count, more_seconds, stock=stock)
                for autologging, stock in [(False, False), (True, True), (True, False)]
            ]
            for _ in range(5)
        ]
        for count, more_seconds in [(1, 6), (5, 0)]
    )
    compare("a long fit", long, slice(1), "1/10")
    compare("the first short fit", sweep, slice(1), "1/2")
    compare("each later fit", sweep, slice(1, None), "1/10")


main(globals())
