"""Real pretrained networks and tokenizers, which these tests download from Hugging Face."""

import random
import unicodedata
from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests
from pretrained_models import MINILM, NER, bert, downloaded
from servers import serving_from_requirements
from texts import places, saved, suites_answer

from mlflow_paddle_autolog.faults import Reporter
from mlflow_paddle_autolog.model import tokenizer_writer

models = pytest.importorskip("paddlenlp.transformers")

NEWS = [
    "Wolfgang Schäuble met Sylvain Gugger of Hugging Face in New York.",
    "The European Central Bank, in Frankfurt, said ① thing to 百度 at 25℃.",
    "nothing to see here",
    "  🙂 Ada Lovelace [SEP] wrote to Charles Babbage from London",
]


def assert_near(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), atol=2e-4)


def entities_by_the_suite(network, tokenizer, text):
    """The tag of a word's first piece, grouped by seqeval, at the suite's own offsets."""
    from seqeval.metrics.sequence_labeling import get_entities

    chosen, words = suites_answer(network, tokenizer, text).argmax(axis=1)[1:-1], []
    pieces = zip(tokenizer.tokenize(text), tokenizer.get_offset_mapping(text), chosen, strict=True)
    for piece, (start, end), tag in pieces:
        if piece.startswith("##"):
            words[-1][2] = end
        else:
            words.append([network.config.id2label[tag], start, end])
    spans = [(k, words[a][1], words[b][2]) for k, a, b in get_entities([w[0] for w in words])]
    return [(label, text[start:end], start, end) for label, start, end in spans]


def test_entities_over_http_without_paddle(store, tmp_path):
    network, tokenizer = bert(NER, "BertForTokenClassification")
    info = mlflow.paddle.log_model(
        network, name="ner", tokenizer=tokenizer, task="token-classification",
        input_example=NEWS[:1], export_onnx=True,
    )  # fmt: skip
    filler = "The weather was mild, and the markets were quiet for most of the day. "
    long = (filler * 8 + "Then Angela Merkel arrived in Paris. ") * 5
    with serving_from_requirements(info.model_uri, tmp_path) as service:
        assert not list(Path("fresh").glob("lib/*/site-packages/*paddle*"))
        url = f"{service.uri}/invocations"
        found = requests.post(url, json={"inputs": NEWS}, timeout=60).json()["predictions"]
        body = {"inputs": {"text": [long]}, "params": {"max_length": 128}}
        [windowed] = requests.post(url, json=body, timeout=60).json()["predictions"]
        refusal = requests.post(url, json={"inputs": ["a", None]}, timeout=60)
    assert list(map(places, found)) == [entities_by_the_suite(network, tokenizer, t) for t in NEWS]
    assert places(found[0])[0] == ("PER", "Wolfgang Schäuble", 0, 17)
    assert len(tokenizer(long)["input_ids"]) > 512
    assert [long[a:b] for *_, a, b in places(windowed)] == ["Angela Merkel", "Paris"] * 5
    assert refusal.status_code == 400 and "Row 1 has no value" in refusal.text


def test_minilms_vectors():
    network, tokenizer = bert(MINILM, "BertModel")
    options = {"input_example": ["a text"], "export_onnx": True}
    served = saved(network, tokenizer, task="llm/v1/embeddings", **options)
    texts = [*NEWS, "", " ".join(NEWS * 12)]
    means = np.array([suites_answer(network, tokenizer, t, truncation=True).mean(0) for t in texts])
    wanted = means / np.linalg.norm(means, axis=1)[:, None]
    assert_near([each["embedding"] for each in served.predict({"input": texts})["data"]], wanted)
    on_paddle = {"engine": "onednn", "task": "embedding"}
    assert_near(mlflow.pyfunc.load_model("model", model_config=on_paddle).predict(texts), wanted)


def test_a_sentence_transformers_own_pooling_is_the_default():
    folder = Path(downloaded(MINILM, "model.safetensors"))
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    (folder / "modules.json").write_text('[{"type": "models.Pooling", "path": "1_Pooling"}]')
    network, tokenizer = bert(MINILM, "BertModel", num_hidden_layers=1)
    served = saved(network, tokenizer, task="embedding")
    assert_near(served.predict(NEWS), [suites_answer(network, tokenizer, text)[0] for text in NEWS])


def test_a_fine_tuned_pair_classifier_on_texts_past_its_limit(store):
    from paddlenlp.datasets import MapDataset
    from paddlenlp.trainer import Trainer, TrainingArguments

    network, tokenizer = bert(MINILM, "BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    pairs, cut = [(a, b) for a in NEWS for b in NEWS], {"max_length": 30, "truncation": True}
    rows = [{**tokenizer(a, b, **cut), "labels": int(a == b)} for a, b in pairs]
    mlflow.paddle.autolog(export_onnx=True)
    arguments = TrainingArguments("output", device="cpu", max_steps=4, save_strategy="no")
    Trainer(
        model=network, args=arguments, train_dataset=MapDataset(rows), tokenizer=tokenizer
    ).train()
    pairs += [(NEWS[0] * 60, "short"), ("short", NEWS[1] * 60), (NEWS[0] * 40, NEWS[3] * 50)]
    served = mlflow.pyfunc.load_model(store.model_uri)
    wanted = np.array([suites_answer(network, tokenizer, *pair, **cut) for pair in pairs])
    assert_near(served.predict(pairs), wanted)
    assert served.predict(pairs, {"output": "labels"}).tolist() == [
        ["no", "yes"][n] for n in wanted.argmax(1)
    ]


def with_added_tokens():
    tokenizer = models.BertTokenizer.from_pretrained(downloaded(MINILM))
    tokenizer.add_special_tokens({"additional_special_tokens": ["<e1>", "[E2]"]})
    tokenizer.add_tokens(["CoVid19", "飞桨"])
    return tokenizer


def of_files(kind, name, *files):
    return lambda: getattr(models, kind)(*(f"{downloaded(name)}/{file}" for file in files))


TOKENIZERS = {
    "cased": lambda: models.BertTokenizer.from_pretrained(downloaded(NER)),
    "added": with_added_tokens,
    "bert": of_files("BertTokenizer", MINILM, "vocab.txt"),
    "distilbert": of_files("DistilBertTokenizer", MINILM, "vocab.txt"),
    "ernie": of_files("ErnieTokenizer", MINILM, "vocab.txt"),
    "gpt": of_files("GPTTokenizer", "distilbert/distilgpt2", "vocab.json", "merges.txt"),
    "roberta": of_files(
        "RobertaBPETokenizer", "FacebookAI/roberta-base", "vocab.json", "merges.txt"
    ),
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_shipped_tokenizer_gives_the_suites_ids_on_any_text(name, tmp_path):
    own, draw = TOKENIZERS[name](), random.Random(0)
    task, suite = tokenizer_writer.write(tmp_path, own, [], [], Reporter())
    shipped = task.open_tokenizer(tmp_path / task.file)
    letters = [c for c in map(chr, range(0x20000)) if unicodedata.category(c) != "Cs"]
    parts = [
        *" ".join(NEWS).split(),
        *own.all_special_tokens * 3,
        *own.get_added_vocab(),
        *" " * 30,
    ]
    parts += ["COVID19", "cóvid19", "<E1>", "[e2]", *"Σσ\n\t\u0301İ'", *draw.sample(letters, 40)]
    texts = [
        " ".join(f"a{c}b" for c in letters[at : at + 500]) for at in range(0, len(letters), 500)
    ]
    for text in [*texts, *("".join(draw.choices(parts, k=6)) for _ in range(500))]:
        assert shipped.row(text).ids == suite.row(text).ids, text


def test_sentencepiece_serves_with_the_suite_that_its_requirements_name(store, tmp_path):
    tokenizer = models.T5Tokenizer(f"{downloaded('google-t5/t5-small', '*.model')}/spiece.model")
    config = models.ErnieConfig(
        vocab_size=len(tokenizer), hidden_size=8, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=8,
    )  # fmt: skip
    network = models.ErnieForSequenceClassification(config)
    info = mlflow.paddle.log_model(network, name="m", tokenizer=tokenizer, export_onnx=True)
    with serving_from_requirements(info.model_uri, tmp_path) as service:
        reply = requests.post(f"{service.uri}/invocations", json={"inputs": NEWS}, timeout=120)
    found = [list(row.values()) for row in reply.json()["predictions"]]
    assert_near(found, [suites_answer(network, tokenizer, text) for text in NEWS])
