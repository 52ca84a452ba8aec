"""Logging a language model against the suite's `save_pretrained`, and replying against its
`generate`. Run it in `.venvs/paddleformers`.
"""

import os
import shutil
import threading
import time
from pathlib import Path
from statistics import median

from harness import main, measure, megabytes, reset_peak
from pretrained_models import downloaded

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
SMOL, TURNS, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 3, 32
WIDER = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 31}
WIDER |= {"num_attention_heads": 32, "num_key_value_heads": 8}


def network_of(size, dtype="bfloat16"):
    """SmolLM2, or a larger Llama with its tokenizer and without trained values."""
    import paddle
    from paddleformers import transformers as models

    folder = downloaded(SMOL, "model.safetensors")
    config = models.AutoConfig.from_pretrained(folder)
    config.fuse_rms_norm = False
    if size == "small":
        network = models.LlamaForCausalLM.from_pretrained(folder, config=config, dtype=dtype)
    else:
        config.update(WIDER)
        paddle.nn.initializer.set_global_initializer(paddle.nn.initializer.Constant(0.01))
        with models.model_utils.no_init_weights():
            network = models.LlamaForCausalLM.from_config(config, dtype=dtype)
    network.eval()
    return network, models.AutoTokenizer.from_pretrained(folder)


def of_children(found):
    """Keeps the largest sum of their memory in `found`."""
    import psutil

    while True:
        try:
            children = psutil.Process().children(recursive=True)
            found[0] = max(found[0], sum(each.memory_info().rss for each in children) / 2**20)
        except psutil.Error:
            pass
        time.sleep(0.05)


def save(way, size):
    """Seconds, further megabytes of memory, and the stored bytes over those of the weights."""
    import mlflow

    network, tokenizer = network_of(size)
    weights = sum(each.size * 2 for each in network.parameters())
    mlflow.set_tracking_uri("sqlite:///stored.db")
    mlflow.set_experiment("benchmark")
    mlflow.paddle.autolog(disable=way != "a training")
    with mlflow.start_run():
        mlflow.log_param("warm", 1)
        children = [0.0]
        threading.Thread(target=of_children, args=[children], daemon=True).start()
        before, began = reset_peak(), time.perf_counter()
        if way == "the suite":
            network.save_pretrained("mlruns", max_shard_size="1GB")
            tokenizer.save_pretrained("mlruns")
        elif way == "log_model":
            mlflow.paddle.log_model(network, name="model", tokenizer=tokenizer)
        else:  # as autologging does at a Trainer's end, through the spool
            with mlflow.paddle.Tracker(network) as tracker:
                tracker.log_model(tokenizer=tokenizer)
        seconds = time.perf_counter() - began
    stored = sum(path.stat().st_size for path in Path("mlruns").rglob("*"))
    shutil.rmtree("mlruns")
    return seconds, megabytes("VmHWM") - before + children[0], stored / weights, weights / 1e6


def reply():
    """They take turns in one process."""
    import mlflow
    import paddle

    network, tokenizer = network_of("small", "float32")
    mlflow.paddle.save_model(network, "model", tokenizer=tokenizer)
    served, prompt = mlflow.pyfunc.load_model("model"), "Once upon a time, in a small village,"

    def suites():
        with paddle.no_grad():
            ids = paddle.to_tensor([tokenizer.encode(prompt)])
            return tokenizer.decode(network.generate(ids, max_new_tokens=TOKENS)[0][0].tolist())

    def ours():
        return served.predict({"prompt": prompt, "max_tokens": TOKENS})["choices"][0]["text"]

    assert ours() == suites()
    times = {ours: [], suites: []}
    for _ in range(3 * TURNS):
        for way, taken in times.items():
            began = time.perf_counter()
            way()
            taken.append(time.perf_counter() - began)
    return [median(taken) for taken in times.values()]


def report():
    for size in ("small", "large"):
        found = {way: [] for way in ("the suite", "log_model", "a training")}
        for _ in range(TURNS):
            for way, results in found.items():
                results.append(measure(save, way, size))
        medians = {way: [*map(median, zip(*each, strict=True))] for way, each in found.items()}
        print(f"{medians['the suite'][3]:,.0f} MB of weights")
        for way, (seconds, memory, stored, _) in medians.items():
            ratio = seconds / medians["the suite"][0]
            print(
                f"  {way}: {seconds:.2f} s ({ratio:.2f}x), {memory:,.0f} MB, stores {stored:.3f}x"
            )
    ours, suites = measure(reply)
    print(f"{TOKENS} tokens: {ours:.2f} s, {ours / suites:.3f}x the suite's generate")


main(globals())
