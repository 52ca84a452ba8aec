"""The exporter's memory, and how its time grows with the number of layers."""

import time

import psutil
from harness import main, measure, megabytes, reset_peak


def exporter():
    from worker_processes import workers

    [process] = workers()
    return process


def sweep(count):
    """Megabytes and threads of both processes: after the first fit, and after the last."""
    import mlflow
    from training import fit

    mlflow.paddle.autolog()
    sizes = []
    for _ in range(count):
        fit()
        both = psutil.Process(), exporter()
        sizes.append([(each.memory_info().rss / 2**20, each.num_threads()) for each in both])
    return sizes[0], sizes[-1]


def copies_while_saving(training):
    """How far the peaks rise, in gigabytes: this process's, and the exporter's."""
    import mlflow
    import paddle
    from training import floats, mlp

    mlflow.paddle.save_model(mlp(), f"small{training}", input_example=floats(2, 4))
    constant = paddle.nn.initializer.Constant(1e-4)
    network = paddle.nn.Sequential(*(paddle.nn.Linear(4096, 4096, constant) for _ in range(16)))
    before = {pid: reset_peak(pid) for pid in ("self", exporter().pid)}
    mlflow.paddle.save_model(network, f"big{training}", training, input_example=floats(2, 4096))
    peaks = [(megabytes("VmHWM", pid) - size) / 1024 for pid, size in before.items()]
    time.sleep(2)
    return *peaks, megabytes("VmRSS", exporter().pid)


def seconds_to_save(layers, is_bare):
    import mlflow
    import paddle
    from training import floats

    def save(count):
        network = paddle.nn.Sequential(*(paddle.nn.Linear(4, 4) for _ in range(count)))
        began, path = time.perf_counter(), f"deep{layers}-{count}-{is_bare}"
        if is_bare:
            paddle.jit.save(network, path, [paddle.static.InputSpec([None, 4])])
        else:
            mlflow.paddle.save_model(network, path, input_example=floats(2, 4))
            assert mlflow.models.Model.load(path).flavors["paddle"]["kind"] == "graph"
        return time.perf_counter() - began

    save(1)  # starts the exporter
    return save(layers)


def report():
    for when, sizes in zip(["1 fit", "160 fits"], measure(sweep, 160), strict=True):
        ours, exporters = (f"{size:.0f} MB and {threads} threads" for size, threads in sizes)
        print(f"after {when}: the training process has {ours}, the idle exporter {exporters}")
    for training in (False, True):
        ours, exporters, idle = measure(copies_while_saving, training)
        print(
            f"saving 1 GB, training={training}: {ours:.2f} more copies (target: 1 or less), "
            f"{exporters:.2f} in the exporter, which then holds {idle:.0f} MB"
        )
    for layers in (200, 1000, 5000):
        bare, ours = (measure(seconds_to_save, layers, is_bare) for is_bare in (True, False))
        print(f"{layers} layers: {ours:.1f} s, or {ours / bare:.1f}x paddle.jit.save", flush=True)


main(globals())
