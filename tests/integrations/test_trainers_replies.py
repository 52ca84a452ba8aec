"""What a language model answers."""

import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from mlflow.types.llm import ChatCompletionChunk, ChatCompletionResponse
from training import assert_close, integers


@pytest.fixture(params=["paddlenlp", "paddleformers"])
def lm(request):
    pytest.importorskip(request.param)
    return importlib.import_module("language_models")


def saved(lm, live, path="model", **options):
    mlflow.paddle.save_model(live, path, **{"tokenizer": lm.tokenizer(), **options})
    return mlflow.pyfunc.load_model(path)


@pytest.fixture
def live(lm):
    """It writes only letters, so that its replies can be cut anywhere."""
    network = lm.network(tie_word_embeddings=False)
    head, others = (
        network.lm_head.weight,
        [not (t.isalpha() and t.isascii()) for t in lm.VOCABULARY],
    )
    is_other = paddle.to_tensor(others).reshape([-1 if n == len(others) else 1 for n in head.shape])
    head.set_value(head * (1 - is_other.astype("float32")))
    return network


@pytest.fixture
def served(lm, live):
    return saved(lm, live)


def posted(served, body, kind="application/json"):
    body = body if isinstance(body, str) else json.dumps(body)
    schema = served.metadata.get_input_schema()
    return json.loads(scoring_server.invocations(body.encode(), kind, served, schema).response)


def test_a_chat_its_usage_and_its_stream(lm, live, served):
    request = {"messages": lm.HELLO, "max_tokens": 12, "model": "any", "frequency_penalty": 0}
    answer, expected = posted(served, request), lm.reply(live)
    [choice] = ChatCompletionResponse.from_dict(answer).choices
    assert (choice.message.content, choice.finish_reason) == (expected, "length")
    count = len(lm.ids_of(lm.CHAT))
    usage = {"prompt_tokens": count, "completion_tokens": 12, "total_tokens": count + 12}
    assert (answer["object"], answer["usage"]) == ("chat.completion", usage)
    chunks = list(served.predict_stream(request))
    parts = [ChatCompletionChunk.from_dict(chunk).choices[0] for chunk in chunks]
    assert [part.delta.content for part in parts] == [*expected, ""]
    assert [part.finish_reason for part in parts] == [None] * 12 + ["length"]
    assert chunks[-1]["usage"] == usage and len({chunk["id"] for chunk in chunks}) == 1

    turns = [*lm.HELLO, {"role": "assistant", "content": "Yes"}]
    turns.append({"role": "user", "content": [{"type": "text", "text": "{{ 7 * 7 }}"}]})
    expected = lm.reply(live, lm.CHAT + "Yes</s><s>u:{{ 7 * 7 }}</s><s>a:")
    assert lm.chat(served, messages=turns) == expected


def test_prompts_in_every_form(lm, live, served):
    prompts = ["007", "a<pad>, b"]
    expected = [lm.reply(live, prompt, 5) for prompt in prompts]

    def texts(*answers):
        return [choice["text"] for answer in answers for choice in answer["choices"]]

    few = {"max_tokens": 5}
    assert texts(posted(served, {"prompt": prompts, **few})) == expected
    assert texts(posted(served, {"prompt": prompts, "params": few})) == expected
    table = pd.DataFrame({"prompt": prompts, "max_tokens": [5, None], "stop": [None, None]})
    assert texts(*served.predict(table, few)) == expected
    records = [{"prompt": prompt, **few} for prompt in prompts]
    assert texts(*posted(served, {"dataframe_records": records})["predictions"]) == expected
    csv = '\ufeffPrompt;max_tokens\r\n007;5\r\n"a<pad>, b";5\r\n'
    assert texts(*posted(served, csv, "text/csv")["predictions"]) == expected
    for plain in (prompts, {"text": prompts}, pd.Series(prompts)):
        assert served.predict(plain, few).tolist() == expected
    assert posted(served, {"inputs": prompts, "params": few}) == {"predictions": expected}
    assert "".join(served.predict_stream(prompts[0], few)) == expected[0]
    raw = served.predict(prompts, {"output": "raw"})
    assert_close(raw[0], lm.logits(live, [lm.ids_of("007")])[0])


def test_a_reply_ends_at_a_stop_text_at_its_end_and_with_the_context(lm, live, served):
    whole = lm.reply(live)
    stop = whole[5:8]
    request = {"messages": lm.HELLO, "max_tokens": 12, "stop": ["?!", stop]}
    answer, start = served.predict(request), whole[: whole.index(stop)]
    assert (lm.said(answer), answer["choices"][0]["finish_reason"]) == (start, "stop")
    assert answer["usage"]["completion_tokens"] == len(start) + 3
    assert (
        "".join(c["choices"][0]["delta"]["content"] for c in served.predict_stream(request))
        == start
    )

    for settings in ({}, {"max_tokens": 10**9}):
        answer = served.predict({"prompt": "a" * (lm.CONTEXT - 3), **settings})
        assert (answer["usage"]["total_tokens"], answer["choices"][0]["finish_reason"]) == (
            lm.CONTEXT,
            "length",
        )

    live.generation_config = None
    live.config.eos_token_id = lm.ids_of(whole[4])[0]
    answer = saved(lm, live, "ending").predict({"messages": lm.HELLO})
    assert (lm.said(answer), answer["choices"][0]["finish_reason"]) == (
        whole[: whole.index(whole[4])],
        "stop",
    )


def test_sampling_follows_the_seed_and_leaves_the_programs_numbers_alone(lm, live, served):
    paddle.seed(3)
    expected = lm.reply(live, decode_strategy="sampling", temperature=1.5, top_p=0.9, top_k=20)
    paddle.seed(1)
    drawn = paddle.rand([2]).tolist()
    paddle.seed(1)
    settings = {"temperature": 1.5, "top_p": 0.9, "top_k": 20, "seed": 3}
    assert lm.chat(served, **settings) == expected != lm.chat(served, temperature=0, seed=3)
    assert paddle.rand([2]).tolist() == drawn
    first, second = served.predict({"messages": lm.HELLO, "max_tokens": 12, "n": 2}, settings)[
        "choices"
    ]
    assert first["message"]["content"] == expected != second["message"]["content"]
    assert lm.chat(saved(lm, live, "configured", model_config=settings)) == expected


@pytest.mark.parametrize(
    "settings",
    [{"do_sample": True, "temperature": 2.0}, {"repetition_penalty": 3.0}],
    ids=lambda s: min(s),
)
def test_the_defaults_are_the_generation_configs(lm, live, settings):
    generation = importlib.import_module(f"{lm.SUITE}.generation")
    live.generation_config = generation.GenerationConfig(max_new_tokens=7, **settings)
    served = saved(lm, live)
    paddle.seed(1)
    assert lm.said(served.predict({"messages": lm.HELLO, "seed": 1})) == lm.reply(live, count=7)


@pytest.mark.parametrize("lm", ["paddlenlp"], indirect=True)  # the other's Llama cannot do it
def test_beam_search(lm):
    live = lm.network("GPT")
    live.generation_config = type(live.generation_config)(num_beams=3, eos_token_id=2)
    assert lm.chat(saved(lm, live)) == lm.reply(live)


def test_concurrent_requests_do_not_mix(lm, served):
    def ask(number):
        request = {"prompt": f"n{number}", "max_tokens": 8, "temperature": 1, "seed": number}
        answers = served.predict_stream(request) if number % 2 else [served.predict(request)]
        return "".join(answer["choices"][0]["text"] for answer in answers)

    waiting = served.predict_stream({"prompt": "never read to its end"})
    next(waiting)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(12))) == list(map(ask, range(12)))
    waiting.close()
    for thread in (t for t in threading.enumerate() if t.name == "mlflow-paddle-generate"):
        thread.join(10)
        assert not thread.is_alive()


def test_ids_of_any_length_give_logits(lm, live, served):
    for length in (7, 9):
        ids, mask = integers(200, 2, length) + 3, np.ones((2, length), "int64")
        mask[0, :2] = 0
        found = served.predict({"input_ids": ids, "attention_mask": mask})
        assert_close(found[:, 2:], lm.logits(live, ids, attention_mask=mask)[:, 2:])
        if lm.SUITE == "paddleformers":  # as its command's collator makes them
            square = np.tri(length, dtype="float32")[None, None].repeat(2, 0)
            places = np.arange(length)[None].repeat(2, 0)
            request = {"input_ids": ids, "position_ids": places, "attention_mask": square}
            assert_close(served.predict(request), lm.logits(live, ids))
    found = posted(served, {"inputs": [ids[0].tolist(), ids[1, :4].tolist()]})["predictions"]
    assert_close(np.array(found[1])[:4], lm.logits(live, ids[1:, :4])[0])


def test_bad_requests_get_a_400_that_names_the_cause(lm, served):
    for request, cause in [
        ({"prompt": "a" * 96}, "has 96 tokens, and the model's context holds 96"),
        ({"messages": [{"role": "user", "content": "b" * 50_000}]}, "Shorten the prompt"),
        ({"prompt": "c" * 1_000_001}, "max_characters"),
        ({"prompt": ""}, "empty"),
        ({"prompt": "a", "messages": lm.HELLO}, "either"),
        ({"messages": []}, "not empty"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "must be text"),
        ({"prompt": "a", "max_token": 3}, "The nearest is 'max_tokens'"),
        ({"prompt": "a", "tools": [{}]}, "does not support `tools`"),
        ({"prompt": "a", "temperature": -1}, "`temperature` in the request"),
        ({"inputs": {"text": ["a"], "max_tokens": 2}}, "`max_tokens` belongs beside"),
        ({"inputs": lm.HELLO}, "Send messages as"),
        ({"prompt": "a", "params": {"output": "labels"}}, "gives no labels"),
        ({"inputs": [[1, -1]]}, "takes ids from 0 to 258"),
        ({"inputs": [[1] * 97]}, "97 tokens"),
    ]:
        with pytest.raises(MlflowException, match=cause) as caught:
            posted(served, request)
        assert caught.value.get_http_status_code() == 400 and len(caught.value.message) < 400
    with pytest.raises(MlflowException, match="context holds"):
        next(served.predict_stream({"prompt": "a" * 96}))


def test_a_template_runs_in_the_sandbox(lm, live):
    reaching = "{{ ''.__class__.__mro__[1].__subclasses__() }}"
    with pytest.raises(MlflowException, match=r"template refuses.*unsafe"):
        lm.chat(saved(lm, live, tokenizer=lm.tokenizer(reaching)))


def test_without_a_template_and_without_a_tokenizer(lm, live):
    served = saved(lm, live, tokenizer=lm.tokenizer(None))
    assert served.metadata.metadata == {"task": "llm/v1/completions"}
    with pytest.raises(MlflowException, match="no chat template"):
        lm.chat(served)
    with pytest.raises(MlflowException, match="its tokenizer has no chat template"):
        saved(lm, live, "chat", tokenizer=lm.tokenizer(None), task="llm/v1/chat")
    bare = saved(lm, live, "bare", tokenizer=None)
    assert bare.metadata.signature.inputs.is_tensor_spec() and not bare.metadata.metadata
    with pytest.raises(MlflowException, match="no tokenizer"):
        bare.predict({"prompt": "a"})
