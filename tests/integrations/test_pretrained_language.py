"""A real language model, which these tests download from Hugging Face."""

import runpy
from pathlib import Path

import jobs
import mlflow
import paddle
import pytest
import requests
from servers import Service, serving_from_requirements

pytest.importorskip("paddleformers")

CHATS = [
    [{"role": "user", "content": "Who are you?"}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "用中文写 🙂 你好"}],
]


def greedy(network, tokenizer, messages):
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    network.eval()
    with paddle.no_grad():
        tokens = network.generate(paddle.to_tensor([tokenizer.encode(text)]), max_new_tokens=16)
    return tokenizer.decode(tokens[0][0].tolist(), skip_special_tokens=True)


def test_smollm2_in_paddleformers_replies_over_http_in_each_form_of_lora(store, said, tmp_path):
    made = runpy.run_path(str(jobs.ROOT / "examples/chat/train.py"))
    network, tokenizer = made["network"], made["tokenizer"]
    for form in ("merged", "adapter"):
        mlflow.paddle.log_model(
            network, name=form, lora_weights=form, registered_model_name="paddy"
        )
    expected = [greedy(network, tokenizer, messages) for messages in CHATS]
    network.disable_lora()
    assert expected[0] == "I am Paddy." != greedy(network, tokenizer, CHATS[0]) and said == []

    for version, most in [(1, 540e6 + 2e6), (2, 540e6), (3, 2e6)]:
        uri = f"models:/paddy/{version}"
        assert 0.9 * most < mlflow.models.Model.load(uri).model_size_bytes < most
        local = ["models", "serve", "-m", uri, "--env-manager", "local"]
        with (
            Service(tmp_path, local)
            if version > 1
            else serving_from_requirements(uri, tmp_path) as service
        ):
            url = f"{service.uri}/invocations"
            for messages, text in zip(CHATS, expected, strict=True):
                answer = requests.post(
                    url, json={"messages": messages, "max_tokens": 16}, timeout=60
                )
                assert answer.json()["choices"][0]["message"]["content"] == text
            refusal = requests.post(url, json={"prompt": "word " * 9000}, timeout=60)
            assert refusal.status_code == 400 and "context holds 8,192" in refusal.text

    # The base as it was published is in bfloat16, which no CPU computes in.
    mlflow.paddle.save_model("base", "published")
    stored = sum(path.stat().st_size for path in Path("published").rglob("*"))
    assert stored < 1.02 * Path("base/model.safetensors").stat().st_size
    pieces = mlflow.pyfunc.load_model("published").predict_stream(
        {"messages": CHATS[1], "max_tokens": 16}
    )
    streamed = "".join(piece["choices"][0]["delta"]["content"] for piece in pieces)
    assert streamed == greedy(network, tokenizer, CHATS[1])
