"""What the plugin adds to `import mlflow`, and what autologging adds to a small `fit`."""

import re
import subprocess
import sys
import time
from statistics import median

from harness import main, measure


def time_fit(autologging):
    import mlflow
    from training import fit, prepared, table

    mlflow.set_experiment("benchmark")  # the store is opened here, outside the timing
    model = prepared()
    began = time.perf_counter()
    if autologging:
        mlflow.paddle.autolog()
    fit(model, table(256), table(64), epochs=5, batch_size=32)
    return time.perf_counter() - began


def import_times():
    command = [sys.executable, "-X", "importtime", "-c", "import mlflow"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    ours = sum(map(int, re.findall(r"(\d+) \| +\d+ \| +mlflow_paddle_autolog", log)))
    return ours / 1000, int(re.search(r"(\d+) \| mlflow\n", log)[1]) / 1000


def report():
    ours, whole = map(median, zip(*(import_times() for _ in range(5)), strict=True))
    print(f"import mlflow: {whole:.0f} ms, of which the plugin {ours:.1f} ms")
    rounds = [
        [measure(time_fit, False), measure(time_fit, True, stock=True), measure(time_fit, True)]
        for _ in range(5)
    ]
    bare, stock, plugin = map(median, zip(*rounds, strict=True))
    print(f"fit: bare {bare:.2f} s; stock adds {stock - bare:.2f} s; we add {plugin - bare:.2f} s")
    print(f"ratio: 1/{(stock - bare) / (plugin - bare):.1f} (target: 1/8 or less)")


main(globals())
