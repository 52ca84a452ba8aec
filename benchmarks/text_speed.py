"""MiniLM's pyfunc against a plain loop and against PaddleNLP. Run it in `.venvs/paddlenlp`."""

import os
import random
import time
from statistics import median

from harness import main, measure, megabytes, reset_peak
from pretrained_models import MINILM, bert, downloaded

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
BATCH, TURNS = 32, 3


def texts_of(count):
    """Of 5 to 200 tokens, in no order."""
    with open(f"{downloaded(MINILM, 'model.safetensors')}/vocab.txt", encoding="utf-8") as file:
        words = [word for word in file.read().split() if word.isascii() and word.isalpha()]
    draw = random.Random(0)
    return [" ".join(draw.choices(words, k=draw.randint(3, 198))) for _ in range(count)]


def save():
    import mlflow

    network, tokenizer = bert(MINILM, "BertModel")
    options = {"task": "embedding", "input_example": ["a text"], "export_onnx": True}
    mlflow.paddle.save_model(network, "model", tokenizer=tokenizer, **options)


def in_batches(states_and_mask, texts):
    import numpy as np

    found = []
    for at in range(0, len(texts), BATCH):
        states, mask = states_and_mask(texts[at : at + BATCH])
        sums = (states * mask[..., None].astype("float32")).sum(axis=1)
        found.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    return np.concatenate(found)


def plain_loop():
    """With the tokenizer that MiniLM's makers publish."""
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession("model/model.onnx", options)
    tokenizer = Tokenizer.from_file(f"{downloaded(MINILM)}/tokenizer.json")
    tokenizer.no_truncation()
    tokenizer.enable_padding()

    def run(texts):
        ids = np.array([each.ids for each in tokenizer.encode_batch(texts)])
        return session.run(None, {"input_ids": ids, "token_type_ids": ids * 0})[0], ids != 0

    return lambda texts: in_batches(run, texts)


def suites_loop():
    import paddle

    network, tokenizer = bert(MINILM, "BertModel")

    def run(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pd")
        with paddle.no_grad():
            return network(**batch)[0].numpy(), batch["input_ids"].numpy() != 0

    return lambda texts: in_batches(run, texts)


def compare():
    """They take turns in one process, each on one thread."""
    import mlflow
    import numpy as np

    texts, ours = texts_of(1000), mlflow.pyfunc.load_model("model").predict
    ways = {"ours": ours, "a plain loop": plain_loop(), "the suite": suites_loop()}
    for predict in ways.values():
        np.testing.assert_allclose(predict(texts[:BATCH]), ours(texts[:BATCH]), atol=1e-5)
    times = {way: [] for way in ways}
    for _ in range(TURNS):
        for way, predict in ways.items():
            began = time.perf_counter()
            predict(texts)
            times[way].append(time.perf_counter() - began)
    return {way: median(each) for way, each in times.items()}


def peak_memory(count):
    """The process's, and how much of it came with the request and is not its answer."""
    import mlflow

    texts, served = texts_of(count), mlflow.pyfunc.load_model("model")
    served.predict(texts[:1])
    before = reset_peak()
    answer = served.predict(texts).to_numpy().nbytes / 2**20
    return megabytes("VmHWM"), megabytes("VmHWM") - before - answer


def report():
    measure(save)
    seconds = measure(compare)
    print(f"1,000 texts: {(ours := seconds.pop('ours')):.1f} s")
    for way, taken in seconds.items():
        print(f"  {taken / ours:.2f}x as fast as {way} ({taken:.1f} s)")
    for count in (1000, 10_000):
        peak, added = measure(peak_memory, count)
        print(f"{count:,} texts: a peak of {peak:.0f} MB, {added:.0f} MB of it for the work")


main(globals())
