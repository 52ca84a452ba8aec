"""An ONNX model's pyfunc against a bare session, `mlflow.onnx`'s pyfunc and stock's."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from harness import main, measure
from networks import ROWS, build


def rows_for(name, count):
    import numpy as np

    return np.random.default_rng(0).normal(size=[count, *ROWS[name]]).astype("float32")


def save_ours():
    import mlflow

    for name in ROWS:
        example = rows_for(name, 2)
        mlflow.paddle.save_model(
            build(name), f"ours/{name}", input_example=example, export_onnx=True
        )
        mlflow.onnx.save_model(
            mlflow.onnx.load_model(f"ours/{name}"),
            f"mlflow.onnx/{name}",
            pip_requirements=[],
            onnx_execution_providers=["CPUExecutionProvider"],
            onnx_session_options={"intra_op_num_threads": 1},
        )


def save_stocks():
    import mlflow
    import paddle

    for name, row in ROWS.items():
        spec = [paddle.static.InputSpec([None, *row])]
        mlflow.paddle.save_model(build(name), f"stock/{name}", pip_requirements=[], input_spec=spec)


def seconds_for(call, at_least):
    """The median time of one call, over calls that take this many seconds together."""
    times, end = [], time.perf_counter() + at_least
    while (began := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - began)
    return median(times)


def stocks_seconds_for(call):
    """NaN where it fails: it squeezes a batch of one away, and returns only tables."""
    try:
        call()
    except ValueError:
        return float("nan")
    return seconds_for(call, 1)


def compare(name):
    """They take turns in one process. Each figure is the median over the turns."""
    import mlflow
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(f"ours/{name}/model.onnx", options)
    key = session.get_inputs()[0].name
    ways = {"bare": lambda batch: session.run(None, {key: batch})}
    for way in ("ours", "mlflow.onnx", "stock"):
        ways[way] = mlflow.pyfunc.load_model(f"{way}/{name}").predict
    results = {}
    for size in (1, 32):
        calls = {way: partial(predict, rows_for(name, size)) for way, predict in ways.items()}
        stock = stocks_seconds_for(calls.pop("stock"))  # apart, as it takes many times as long
        for call in calls.values():
            call()
        turns, end = [], time.perf_counter() + 6
        while len(turns) < 5 or time.perf_counter() < end:
            turns.append({way: seconds_for(call, 0.02) for way, call in calls.items()})
        bare = median(turn["bare"] for turn in turns)
        ratios = {way: median(turn[way] / turn["bare"] for turn in turns) for way in calls}
        results[size] = ratios | {"bare": bare, "stock": stock / bare}
    return results


def gain_of_a_second_thread(name):
    import mlflow

    predict = partial(mlflow.pyfunc.load_model(f"ours/{name}").predict, rows_for(name, 1))

    def count_until(end):
        count = 0
        while time.perf_counter() < end:
            predict()
            count += 1
        return count

    def rate(threads):
        began = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(count_until, [began + 0.7] * threads)) / (
                time.perf_counter() - began
            )

    return median(rate(2) / rate(1) for _ in range(5))


def first_answer(folder):
    """Returns when the answer came, and the seconds since MLflow was imported."""
    import mlflow.pyfunc

    began = time.time()
    mlflow.pyfunc.load_model(f"{folder}/ResNet-18").predict(rows_for("ResNet-18", 2))
    return time.time(), time.time() - began


def from_a_new_process(folder):
    began = time.time()
    answered, loading = measure(first_answer, folder, stock=folder == "stock")
    return answered - began, loading


def report():
    measure(save_ours)
    measure(save_stocks, stock=True)
    for name in ROWS:
        for size, found in measure(compare, name, stock=True).items():  # ours needs no plugin
            bare = found.pop("bare")
            ratios = ", ".join(f"{way} {ratio:.2f}x" for way, ratio in found.items())
            added = (found["ours"] - 1) * bare * 1e6
            print(f"{name:12} batch {size:2}: {bare * 1e3:.3f} ms; {ratios}; +{added:.0f} µs")
    for name in ROWS:
        print(f"{name:12} two threads: {measure(gain_of_a_second_thread, name):.2f}x the requests")
    turns = [{way: from_a_new_process(way) for way in ("ours", "stock")} for _ in range(5)]
    for way in ("ours", "stock"):
        whole, loading = (median(turn[way][part] for turn in turns) for part in (0, 1))
        print(
            f"{way}: first answer after {whole:.2f} s, {loading:.2f} s of it after importing MLflow"
        )


main(globals())
