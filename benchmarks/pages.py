"""The page reader against PaddleX's OCR pipeline and RapidOCR, with the same weights and pages.

It reads the models `detector` and `recognizer`, which docs/guides/pages.md registers, from the
store that MLFLOW_TRACKING_URI names by an absolute path. It needs the environment page-benchmarks.
"""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import main, measure, megabytes, reset_peak

os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/pages/write_pages.py"
PARTS = "models:/detector/latest", "models:/recognizer/latest"
PAGES, ROUNDS = [f"{number}.png" for number in range(4)], 3


def prepare():
    import mlflow

    drawing, pages = runpy.run_path(str(EXAMPLE)), []
    for name in PAGES:  # A4 at 144 dots an inch
        pages.append(drawing["page_of"]([drawing["any_text"](24) for _ in range(24)], (1190, 1684)))
        pages[-1].save(name)
    for count in (5, 50):
        first, *others = (pages[at % len(pages)] for at in range(count))
        first.save(f"{count}.pdf", save_all=True, append_images=others, resolution=144)
    limits = {"limit_side_len": 64, "limit_type": "min"}
    info = mlflow.paddle.log_ocr_pipeline(*PARTS, model_config=limits, export_onnx=True)
    mlflow.artifacts.download_artifacts(info.model_uri, dst_path="reader")


def ours(threads):
    import mlflow

    model = mlflow.pyfunc.load_model("reader", model_config={"threads": threads})
    return lambda path: model.predict([Path(path)])[0]["text"].splitlines()


def paddlex(threads):
    import shutil

    from vision import reference

    shutil.rmtree("for_paddlex", ignore_errors=True)
    pipeline = reference.page_reader(*PARTS, cpu_threads=threads)
    return lambda path: [text for page in pipeline.predict(path) for text in page["rec_texts"]]


def rapidocr(threads):
    from rapidocr import RapidOCR

    from mlflow_paddle_autolog.serving.spec import read_spec

    spec = read_spec(Path("reader"))
    finding, reading = (graph.images["steps"] for graph in spec.networks.values())
    [scaling], [line] = (
        [s for s in x if k in s] for x, k in ((finding, "std"), (reading, "widths"))
    )
    Path("keys.txt").write_text("\n".join(spec.task.recognizer.characters[:-1]), "utf-8")
    settings = {
        "Global": {"use_cls": False, "text_score": 0.0, "log_level": "error"},
        "EngineConfig.onnxruntime": {"intra_op_num_threads": threads, "inter_op_num_threads": 1},
        "Det": {"model_path": "reader/model.onnx", "limit_side_len": 64, "use_dilation": False}
        | {"box_thresh": 0.6, "unclip_ratio": 1.5, "mean": scaling["mean"], "std": scaling["std"]},
        "Rec": {"model_path": "reader/networks/recognizer/model.onnx", "rec_keys_path": "keys.txt"}
        | {"rec_img_shape": [3, line["line_height"], line["widths"][0]]},
    }
    flat = {f"{part}.{key}": value for part, own in settings.items() for key, value in own.items()}
    engine = RapidOCR(params=flat)
    return lambda path: list(engine(path).txts)


def pages_a_second(name, threads):
    read = globals()[name](threads)
    read(PAGES[0])
    began = time.perf_counter()
    texts = [text for path in PAGES for text in read(path)]
    return len(PAGES) / (time.perf_counter() - began), texts


def memory(pages):
    read = ours(2)
    before = reset_peak()
    read(f"{pages}.pdf")
    return megabytes("VmHWM") - before


def environment_size(requirements):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, "fresh"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "fresh", *requirements], check=True)
    return sum(path.lstat().st_size for path in Path("fresh").rglob("*")) / 1e6


def report():
    measure(prepare)
    for threads in (1, 2):
        names = "ours", "paddlex", "rapidocr"
        rounds = [[measure(pages_a_second, name, threads) for name in names] for _ in range(ROUNDS)]
        rates = [median(each[at][0] for each in rounds) for at in range(len(names))]
        for name, rate, (_, texts) in zip(names, rates, rounds[0], strict=True):
            same = f"{len(set(texts) & set(rounds[0][0][1]))} of its {len(texts)} lines are ours"
            speed = f"{rate:.2f} pages/s, ours {rates[0] / rate:.2f}x"
            print(f"{threads} threads, {name}: {speed}; {same}")
    for pages in (5, 50):
        print(f"A PDF of {pages} pages takes {measure(memory, pages):.0f} MB")
    for name, requirements in (
        ("The model's requirements", ["-r", "reader/requirements.txt"]),
        ("MLflow alone", ["mlflow"]),
        ("MLflow, Paddle and PaddleX", ["mlflow", "paddlepaddle", "paddlex[ocr-core]==3.7.2"]),
    ):
        print(f"{name}: {environment_size(requirements):,.0f} MB")


main(globals())
