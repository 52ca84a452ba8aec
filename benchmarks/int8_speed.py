"""The pyfunc of an int8 model against a bare ONNX Runtime session of the float graph.

Both run on one thread, and take turns. Run it in `.venvs/paddlenlp`.
"""

import os
import time
from pathlib import Path
from statistics import median

from harness import main, measure
from networks import build
from pretrained_models import MINILM, bert

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"
TURNS = 7


def session_of(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(f"{folder}/model.onnx", options)


def compared(info, ours, bare):
    ratios = []
    for _ in range(TURNS + 1):
        began, _, between, _, ended = (
            time.perf_counter(),
            ours(),
            time.perf_counter(),
            bare(),
            time.perf_counter(),
        )
        ratios.append((ended - between) / (between - began))
    return f"{median(ratios[1:]):.2f}x as fast. {info.metadata['quantization']['summary']}"


def resnet(rows):
    """Its weights are random, and its labels are its own answers."""
    import mlflow
    from training import Arrays, floats

    x, folder = floats(40, 3, 224, 224), f"resnet{rows}"
    mlflow.paddle.save_model(build("ResNet-18"), folder, input_example=x[:2], export_onnx=True)
    session = session_of(folder)
    name = session.get_inputs()[0].name
    labels = session.run(None, {name: x})[0].argmax(axis=1)
    info = mlflow.paddle.quantize(folder, Arrays(x, labels), max_drop=1)
    model = mlflow.pyfunc.load_model(info.model_uri)
    return compared(
        info, lambda: model.predict(x[:rows]), lambda: session.run(None, {name: x[:rows]})
    )


def minilm(rows):
    """English texts, each cut to 100 tokens, so that the bare session pads nothing."""
    import mlflow
    import numpy as np
    from sklearn import datasets

    network, tokenizer = bert(MINILM, "BertModel")
    options = {"task": "embedding", "input_example": ["a text"], "export_onnx": True}
    options["model_config"] = {"max_length": 100}
    mlflow.paddle.save_model(network, folder := f"minilm{rows}", tokenizer=tokenizer, **options)
    loaders = datasets.load_iris, datasets.load_wine, datasets.load_digits, datasets.load_diabetes
    words = [word for load in loaders for word in load().DESCR.split() if word.isalpha()]
    texts = [" ".join(words[at : at + 100]) for at in range(0, 64 * 8, 8)]
    Path("texts.txt").write_text("\n".join(texts))
    info = mlflow.paddle.quantize(folder, "texts.txt", max_drop=1)
    model, session = mlflow.pyfunc.load_model(info.model_uri), session_of(folder)
    ids = np.array(tokenizer(texts[:rows], max_length=100, truncation=True)["input_ids"])
    feed = {"input_ids": ids, "token_type_ids": ids * 0}
    return compared(info, lambda: model.predict(texts[:rows]), lambda: session.run(None, feed))


def report():
    for function in (resnet, minilm):
        for rows in (1, 32):
            print(f"{function.__name__}, {rows} at a time: {measure(function, rows)}")


main(globals())
