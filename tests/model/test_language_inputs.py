"""The parts of a language model that need no suite, on seeded random input."""

import random
from pathlib import Path

import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException

from mlflow_paddle_autolog.serving import tasks
from mlflow_paddle_autolog.serving.language import requests, shards
from mlflow_paddle_autolog.serving.language.reply import Reply
from mlflow_paddle_autolog.serving.language.weights import cast, digest, weights_of

END = 256


class Bytes:
    def decode(self, ids, **options):
        return bytes(ids).decode(errors="replace")


def test_a_reply_is_its_tokens_up_to_the_first_stop_and_its_pieces_are_final():
    draw = random.Random(0)
    for _ in range(500):
        text, *stops = ("".join(draw.choices("ab 你🙂", k=draw.randint(1, n))) for n in (30, 4, 3))
        pieces, ids = [], [*text.encode(), END, *b"never"]
        reply = Reply(Bytes(), [END], stops, list(b"before"), pieces.append)
        all(map(reply.add, ids))
        reply.finish()
        # It cannot wait to see whether a longer stop, which began earlier, will be completed.
        seen = next((text[:n] for n in range(len(text)) if any(s in text[:n] for s in stops)), text)
        expected = seen[: min((seen.index(s) for s in stops if s in seen), default=None)]
        assert reply.text == "".join(pieces) == expected and reply.has_stopped


def test_any_request_is_read_or_refused():
    draw, config, read = random.Random(0), tasks.checked_config({}), 0
    keys = [
        "messages",
        "prompt",
        "role",
        "content",
        "text",
        "n",
        "params",
        "tools",
        *requests.SETTINGS,
    ]
    leaves = [None, True, 0, 1, -1, 0.5, 10**30, float("nan"), "", "user", "\ud800", np.arange(2)]

    def anything(depth):
        kind = draw.randrange(4) if depth else 0
        if kind < 2:
            return draw.choice(leaves)
        parts = [anything(depth - 1) for _ in range(draw.randrange(3))]
        return parts if kind == 2 else {draw.choice(keys): part for part in parts}

    for _ in range(3000):
        message = {"role": "user", "content": "a"} | {draw.choice(keys): anything(2)}
        start = draw.choice([{"prompt": "a"}, {"messages": [message]}, {}])
        try:
            found = requests.read(start | {draw.choice(keys): anything(3)}, config)
        except MlflowException as error:
            assert error.get_http_status_code() == 400
        else:
            read += 1
            texts = [m["content"] for m in found.prompts[0]] if found.is_chat else found.prompts
            assert "".join(texts).encode() is not None and 1 <= found.n <= 128
    assert read > 200


def test_shards_come_back_whole_and_damaged_ones_are_refused(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 100)
    draw, folder = np.random.default_rng(0), Path()
    arrays = {
        f"w{at}": draw.integers(0, 99, draw.integers(0, 5, at % 4)).astype(dtype).T
        for at, dtype in enumerate(["uint16", "float32", "int8", "float64", "bool"] * 4)
    }
    arrays = {key: np.asarray(array) for key, array in arrays.items()}
    shards.write(folder, "model", weights_of(arrays), for_torch=True)
    found = {key: weight.read() for key, weight in shards.read(folder, "model").items()}
    assert all(np.array_equal(found[k], v) and found[k].dtype == v.dtype for k, v in arrays.items())
    files = sorted(folder.glob("model*"))
    for _ in range(300):
        file = files[draw.integers(len(files))]
        whole, at = file.read_bytes(), draw.integers(file.stat().st_size)
        file.write_bytes(whole[:at] + draw.bytes(1) + whole[at + 1 :] * draw.integers(2))
        try:
            assert all(w.read().shape == w.shape for w in shards.read(folder, "model").values())
        except MlflowException as error:
            assert "missing, damaged" in error.message
        file.write_bytes(whole)


def test_casting_rounds_to_the_nearest_and_a_digest_ignores_a_wider_type():
    values = np.random.default_rng(0).normal(size=1000).astype("float32")
    half = cast(values, "bfloat16")
    wide = cast(half, "float32")
    assert np.array_equal(wide, paddle.to_tensor(half).astype("float32").numpy())
    neighbours = [np.abs(cast(half + np.uint16(step), "float32") - values) for step in (1, 65535)]
    assert (np.abs(wide - values) <= np.minimum(*neighbours)).all()
    of = [digest(weights_of({"w": each}), "bfloat16") for each in (half, wide, values, wide[::-1])]
    assert of[0] == of[1] == of[2] != of[3]


@pytest.mark.parametrize("where", ["saving", "loading"])
def test_a_graph_is_not_asked_to_chat(where):
    import mlflow

    task = {"task": "llm/v1/chat"}
    with pytest.raises(MlflowException, match=r"llm/v1/chat"):
        mlflow.paddle.save_model(
            paddle.nn.Linear(2, 2),
            "model",
            input_example=np.ones((1, 2)),
            **task if where == "saving" else {},
        )
        mlflow.pyfunc.load_model("model", model_config=task)
