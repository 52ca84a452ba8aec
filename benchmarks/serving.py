"""pyfunc against stock's, each with a model that it saved itself, on one thread."""

import time
from statistics import median

from harness import main, measure, megabytes, reset_peak
from networks import ROWS, build

NAMES = [name for name in ROWS if name != "U-Net"]  # stock's pyfunc returns only tables


def save(folder, is_stock):
    import mlflow
    import paddle
    from training import floats

    for name in NAMES:
        row = ROWS[name]
        # Stock has no signature, as when it autologs, and so none to enforce. Ours has one.
        inputs = {"input_spec": [paddle.static.InputSpec([None, *row])]}
        inputs |= {} if is_stock else {"input_example": floats(2, *row)}
        mlflow.paddle.save_model(build(name), f"{folder}/{name}", pip_requirements=[], **inputs)


def predict(folder, name):
    import mlflow
    from training import floats

    before, began = reset_peak(), time.perf_counter()
    model = mlflow.pyfunc.load_model(f"{folder}/{name}")
    model.predict(floats(2, *ROWS[name]))
    result = {"load": time.perf_counter() - began}
    for size in (2, 32):
        batch, times = floats(size, *ROWS[name]), []
        while len(times) < 4 or sum(times) < 1.5:
            began = time.perf_counter()
            model.predict(batch)
            times.append(time.perf_counter() - began)
        result[size] = median(times[1:])
    return result | {"memory": megabytes("VmHWM") - before}


def predict_many(folder, rows):
    import mlflow
    from training import floats

    model, table = mlflow.pyfunc.load_model(f"{folder}/MLP"), floats(rows, *ROWS["MLP"])
    model.predict(table[:2000])
    before = reset_peak()
    answer = model.predict(table).to_numpy()
    return megabytes("VmHWM") - before - answer.nbytes / 2**20


def report():
    measure(save, "stock", True, stock=True)
    measure(save, "ours", False)
    for rows in (10_000, 100_000):
        stock, ours = (
            measure(predict_many, "stock", rows, stock=True),
            measure(predict_many, "ours", rows),
        )
        print(f"{rows:,} rows: {ours:.1f} MB beyond input and output (stock {stock:.1f})")
    for name in NAMES:
        # In turns, and the best of each, because a shared machine's speed drifts.
        rounds = [
            (measure(predict, "stock", name, stock=True), measure(predict, "ours", name))
            for _ in range(1 if len(ROWS[name]) == 3 else 4)
        ]
        stock, ours = (
            {key: min(each[key] for each in side) for key in side[0]}
            for side in zip(*rounds, strict=True)
        )
        speeds = (
            f"batch {n}: {stock[n] / ours[n]:.1f}x ({ours[n] * 1000:.2f} ms)" for n in ("2", "32")
        )
        print(
            f"{name:12} {'; '.join(speeds)}; load and first answer {ours['load']:.2f} s (stock "
            f"{stock['load']:.2f}); peak {ours['memory']:.0f} MB (stock {stock['memory']:.0f})"
        )


main(globals())
