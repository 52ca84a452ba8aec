"""JPEGs through MobileNetV3 on ONNX Runtime: with two threads, and by `predict` and `evaluate`."""

import os
import time
from pathlib import Path
from statistics import median

from harness import main, measure, megabytes, reset_peak
from networks import build

os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"
MODEL, TURNS = "models:/m/1", 9


def prepare():
    import mlflow
    from paddle.vision import transforms as T
    from PIL import Image
    from sklearn.datasets import load_sample_image
    from training import floats

    normalize = T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    transform = T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor(), normalize])
    options = {"input_example": floats(2, 3, 224, 224), "transform": transform, "export_onnx": True}
    mlflow.paddle.log_model(build("MobileNetV3"), name="m", registered_model_name="m", **options)
    Image.fromarray(load_sample_image("china.jpg")).save("photo.jpg")
    for count in (1000, 10_000):
        for number in range(count):
            (folder := Path(str(count), str(number % 10))).mkdir(parents=True, exist_ok=True)
            os.link("photo.jpg", folder / f"{number}.jpg")


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def threads(engine):
    import mlflow

    files = [Path("photo.jpg").read_bytes()] * 32
    one, two = (
        mlflow.pyfunc.load_model(MODEL, model_config={"threads": n, "engine": engine}).predict
        for n in (1, 2)
    )
    one(files), two(files)
    return median(timed(lambda: one(files)) / timed(lambda: two(files)) for _ in range(TURNS))


def whole_folder(way, count):
    """From loading the model on. Returns the seconds, the busy cores and the memory."""
    import mlflow
    import mlflow.pyfunc

    from mlflow_paddle_autolog import cli

    def pyfunc():
        model = mlflow.pyfunc.load_model(MODEL, model_config={"threads": "auto"})
        model.predict(sorted(Path(str(count)).rglob("*.jpg")), {"output": "results"})

    def command():
        assert cli.main([way, MODEL, str(count), *["--to", "out.jsonl"] * (way == "predict")]) == 0

    before, began = reset_peak(), time.process_time()
    seconds = timed(pyfunc if way == "pyfunc" else command)
    return seconds, (time.process_time() - began) / seconds, megabytes("VmHWM") - before


def report():
    measure(prepare)
    for engine in ("onnx", "onednn"):
        print(
            f"32 JPEGs on {engine}: two threads are {measure(threads, engine):.2f}x as fast as one"
        )
    ways = "pyfunc", "predict", "evaluate"
    for count, rounds in ((1000, 3), (10_000, 1)):
        found = [[measure(whole_folder, way, count) for way in ways] for _ in range(rounds)]
        figures = [list(map(median, zip(*own, strict=True))) for own in zip(*found, strict=True)]
        for way, (seconds, cores, memory) in zip(ways, figures, strict=True):
            print(
                f"{count:,} pictures, {way}: {seconds:.1f} s, {seconds / figures[0][0]:.2f}x; "
                f"{cores:.2f} cores; {memory:.0f} MB"
            )


main(globals())
