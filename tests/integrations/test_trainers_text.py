"""From a Trainer to a model that takes text, and `report_to="mlflow"`."""

import copy
import importlib
import json
import random
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from texts import TAGS, WORDS, places, saved, sentences, suites_answer
from training import assert_close

LONG = sentences(6, 28, seed=1, shortest=18)
only_paddlenlp = pytest.mark.parametrize("trainers", ["paddlenlp"], indirect=True)


@pytest.fixture(params=["paddlenlp", "paddleformers"])
def trainers(request, store):
    pytest.importorskip(request.param)
    return importlib.import_module("front_ends.trainers")


def ernie(trainers, kind="ErnieForSequenceClassification", **settings):
    paddle.seed(0)
    config = trainers.models.ErnieConfig(
        vocab_size=len(WORDS), hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=16, max_position_embeddings=48, initializer_range=0.3, **settings,
    )  # fmt: skip
    Path("vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    return getattr(trainers.models, kind)(config), trainers.models.ErnieTokenizer("vocab.txt")


def trained(trainers, network, tokenizer, rows, steps=8, **others):
    arguments = trainers.api.TrainingArguments(
        output_dir="output", device="cpu", max_steps=steps, learning_rate=0.01, disable_tqdm=True,
        save_strategy="no", report_to="none", evaluation_strategy="steps", eval_steps=steps,
    )  # fmt: skip
    data = trainers.Rows(rows)
    others = {"tokenizer": tokenizer, "train_dataset": data, "eval_dataset": data} | others
    (trainer := trainers.api.Trainer(model=network, args=arguments, **others)).train()
    return trainer


def required(uri):
    return Path(mlflow.pyfunc.get_model_dependencies(uri)).read_text()


@only_paddlenlp
@pytest.mark.parametrize(
    ("options", "is_seen", "longest"),
    [
        ({"max_length": 14, "truncation": True}, True, 6),  # no text is that long
        ({"max_length": 14, "truncation": True}, False, 25),
        ({"max_length": 14, "truncation": True, "padding": "max_length"}, False, 6),
        ({"max_length": 14, "truncation": True, "add_special_tokens": False}, True, 25),
        ({}, False, 9),
    ],
)
def test_texts_are_cut_as_in_training(trainers, store, options, is_seen, longest):
    network, tokenizer = ernie(trainers)
    tokenizer.truncation_side = "left"
    tokenizer(sentences(64, 6), max_length=12 if is_seen else 3, truncation=True)  # as in a sweep
    used = tokenizer if is_seen else copy.deepcopy(tokenizer)  # as in a worker process
    rows = [{**used(t, **options), "labels": len(t) % 2} for t in sentences(64, longest)]
    mlflow.paddle.autolog()
    trained(trainers, network, tokenizer, rows)
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert served.model_config["max_length"] == options.get("max_length", 48)
    texts = [*LONG, "a", "b [SEP] c"]
    assert_close(
        served.predict(texts), [suites_answer(network, tokenizer, t, **options) for t in texts]
    )
    assert "tokenizers==" in (needed := required(store.model_uri)) and "paddlenlp" not in needed
    with pytest.raises(MlflowException, match="takes up to 48 tokens"):
        served.predict(texts, {"max_length": 49})


@only_paddlenlp
@pytest.mark.parametrize("truncation", [True, "only_second"])
def test_pairs_are_cut_as_in_training(trainers, store, truncation):
    mlflow.paddle.autolog()
    (network, tokenizer), options = ernie(trainers), {"max_length": 18, "truncation": truncation}
    firsts, seconds = sentences(40, 13), sentences(40, 20, seed=2)
    rows = [
        {**tokenizer(*pair, **options), "labels": 1} for pair in zip(firsts, seconds, strict=True)
    ]
    collator = importlib.import_module("paddlenlp.data").DataCollatorWithPadding(tokenizer)
    trained(trainers, network, None, rows, 2, data_collator=collator)
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert served.metadata.signature.inputs.input_names() == ["text", "text_pair"]
    wanted = [
        suites_answer(network, tokenizer, *p, **options) for p in zip(firsts, seconds, strict=True)
    ]
    assert_close(served.predict({"text": firsts, "text_pair": seconds}), wanted)
    mlflow.paddle.save_model(mlflow.paddle.load_model(store.model_uri), "again")
    mlflow.paddle.save_model(mlflow.paddle.load_model("again"), "other", tokenizer=tokenizer)
    for path in ("again", "other"):
        assert (
            Path(path, "config/config.json").exists() and Path(path, "tokenizer/vocab.txt").exists()
        )
        assert_close(mlflow.pyfunc.load_model(path).predict([(firsts[0], seconds[0])]), wanted[:1])


def test_the_cut_of_a_loop_that_nothing_recorded_is_kept(trainers):
    trainer = trainers.make_trainer()
    network, tokenizer = trainer.model, trainer.tokenizer
    for text in sentences(40, 5):
        tokenizer.encode(text, max_length=11, truncation=True)
    assert saved(network, tokenizer, "untrained", task="tensors").model_config["max_length"] == 32
    network(paddle.to_tensor([[2, 5, 3]]))[0].sum().backward()
    assert saved(network, tokenizer, task="tensors").model_config["max_length"] == 11


@only_paddlenlp
def test_a_classifier_of_characters_that_reads_its_padding(trainers, store):
    class Bag(paddle.nn.Embedding):
        def forward(self, input_ids, labels=None, **others):
            logits = super().forward(input_ids + others["token_type_ids"] + 1).mean(axis=1)
            return logits if labels is None else (logits.sum(), logits)

    mlflow.paddle.autolog()
    network, tokenizer = Bag(len(WORDS) + 1, 2), ernie(trainers)[1]
    options = {
        "max_length": 9,
        "truncation": True,
        "padding": "max_length",
        "is_split_into_words": True,
    }
    texts = [text.replace(" ", "") for text in sentences(32, 14)]
    trained(
        trainers,
        network,
        tokenizer,
        [{**tokenizer(list(t), **options), "labels": 0} for t in texts],
        4,
    )
    wanted = [suites_answer(network, tokenizer, list(text), **options) for text in texts]
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(texts), wanted)


@only_paddlenlp
def test_an_image_processor_is_no_tokenizer(trainers, store, said):
    mlflow.paddle.autolog()
    (trainer := trainers.make_trainer(max_steps=2)).tokenizer = trainers.models.CLIPImageProcessor()
    trainer.train()
    assert (store.model.status, said) == ("READY", [])


def test_a_tokenizer_that_the_library_cannot_match_needs_its_suite(trainers, said):
    trainer = trainers.make_trainer()
    network, tokenizer = trainer.model, trainer.tokenizer
    if trainers.SUITE == "paddlenlp":
        tokenizer = trainers.models.BertTokenizer("vocab.txt", do_basic_tokenize=False)
    else:
        tokenizer.add_special_tokens({"sep_token": "[SEP]"})
        tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    served = saved(network, tokenizer, input_example=["a b"], export_onnx=True)
    texts = ["a b, c", "d[SEP]e [SEP] F", "k"]
    found = served.predict(texts)
    for at, text in enumerate(texts):
        assert_close(
            found[at] if isinstance(found, list) else found.loc[at],
            suites_answer(network, tokenizer, text),
        )
    version = importlib.import_module(trainers.SUITE).__version__.removesuffix(".post")
    assert {f"{trainers.SUITE}=={version}", "setuptools"} < set(required("model").split())
    assert "paddlepaddle==" in required("model") and not Path("model/tokenizer.json").exists()


@only_paddlenlp
def test_a_tokenizer_that_saving_would_change_gives_no_text_model(trainers, store, said):
    class Reversing(trainers.models.ErnieTokenizer):
        def _tokenize(self, text):
            return super()._tokenize(text)[::-1]

    mlflow.paddle.autolog()
    network, tokenizer = ernie(trainers)[0], Reversing("vocab.txt")
    trained(trainers, network, tokenizer, [{**tokenizer(t), "labels": 1} for t in LONG], 2)
    assert said[0].startswith(
        "The model takes token ids and no text, because Reversing gives other"
    )
    assert (
        "input_ids"
        in mlflow.pyfunc.load_model(store.model_uri).metadata.signature.inputs.input_names()
    )


@pytest.mark.parametrize("trainers", ["paddleformers"], indirect=True)
def test_saving_leaves_a_fast_tokenizer_as_it_was(trainers):
    trainer = trainers.make_trainer()
    network, tokenizer = trainer.model.model, trainer.tokenizer
    tokenizer.padding_side = "left"
    tokenizer(["a"], max_length=7, truncation=True, padding="max_length")
    before = tokenizer.backend_tokenizer.to_str()
    served = saved(network, tokenizer, task="embedding", model_config={"pooling": "last"})
    assert tokenizer.backend_tokenizer.to_str() == before
    lasts = np.array([suites_answer(network, tokenizer, text)[-1] for text in LONG])
    assert_close(served.predict(LONG), lasts / np.linalg.norm(lasts, axis=1)[:, None])


@only_paddlenlp
@pytest.mark.parametrize(
    "names", [TAGS, ["O", *(f"{p}-{k}" for k in ("PER", "LOC") for p in "BIES")]]
)
def test_the_report_on_entities_equals_seqevals(trainers, store, names):
    from paddlenlp.data import DataCollatorForTokenClassification
    from seqeval import metrics

    mlflow.paddle.autolog(log_samples=2)
    network, tokenizer = ernie(
        trainers, "ErnieForTokenClassification", id2label=dict(enumerate(names))
    )
    draw, rows = random.Random(0), []
    for text in sentences(64, 12):
        row = tokenizer(list(text.replace(" ", "")), is_split_into_words=True)
        labels = [n % len(names) if draw.random() < 0.8 else 0 for n in row["input_ids"][1:-1]]
        rows.append({**row, "labels": [-100, *labels, -100]})
    seen = []
    trained(
        *(trainers, network, tokenizer, rows, 60),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        compute_metrics=lambda predictions: seen.append(predictions) or {},
    )
    labels, chosen = seen[-1].label_ids, seen[-1].predictions.argmax(axis=2)
    both = [
        [[names[n] for n in row[own >= 0]] for row, own in zip(each, labels, strict=True)]
        for each in (labels, chosen)
    ]
    expected, found = metrics.classification_report(*both, output_dict=True), store.run.data.metrics
    table = pd.read_csv(store.file("evaluation/per_class.csv"), index_col="class")
    assert table.index.tolist() == ["LOC", "PER"] and 0.1 < found["evaluation/f1"] < 0.99
    for ours, theirs in {"precision": "precision", "recall": "recall", "f1": "f1-score"}.items():
        assert found[f"evaluation/{ours}"] == pytest.approx(expected["micro avg"][theirs])
        assert found[f"evaluation/{ours}_macro"] == pytest.approx(expected["macro avg"][theirs])
        assert_close(table[ours], [expected[name][theirs] for name in table.index])
    assert found["evaluation/accuracy"] == pytest.approx(metrics.accuracy_score(*both))
    assert store.file("evaluation/f1.png").exists()
    assert len(json.loads(store.file("evaluation/samples/worst.json").read_text())["data"]) == 2

    served, text = mlflow.pyfunc.load_model(store.model_uri), "abcdefghijk"
    scores = suites_answer(network, tokenizer, list(text), is_split_into_words=True)
    wanted = metrics.sequence_labeling.get_entities([names[n] for n in scores.argmax(1)[1:-1]])
    [record] = served.predict([text], {"output": "results"})
    assert places(record) == [(kind, text[a : b + 1], a, b + 1) for kind, a, b in wanted] != []


def test_predict_logs_its_metrics(trainers, store):
    mlflow.paddle.autolog(log_models=False)
    (trainer := trainers.make_trainer(max_steps=2)).train()
    first, second = (trainer.predict(trainers.Rows(trainer.train_dataset.rows[n:])) for n in (0, 8))
    named = trainer.predict(trainer.eval_dataset, metric_key_prefix="holdout")
    assert [store.values(key) for key in ("test_loss", "test_2_loss", "holdout_loss")] == [
        [first.metrics["test_loss"]],
        [second.metrics["test_loss"]],
        [named.metrics["holdout_loss"]],
    ]


@pytest.mark.parametrize("autolog", ["never", "on", "off again"])
def test_report_to_records_that_trainer_once(trainers, store, autolog):
    for is_on in {"never": [], "on": [True], "off again": [True, False]}[autolog]:
        mlflow.paddle.autolog(disable=not is_on, extra_tags={"a": "b"})
    if autolog != "on":
        trainers.make_trainer(max_steps=2).train()
    (trainer := trainers.make_trainer(report_to="mlflow")).train()
    later = trainer.evaluate()
    assert (store.run.info.status, store.steps("loss")) == ("FINISHED", [2, 4, 6])
    assert (store.values("evaluate_loss"), store.model.status) == ([later["eval_loss"]], "READY")
    assert ("a" in store.run.data.tags) == (autolog == "on")


def test_report_to_records_an_evaluation_alone_and_a_failure(trainers, store):
    trainer = trainers.make_trainer([trainers.Fails()], report_to=["mlflow"])
    scores = trainer.evaluate(), trainer.predict(trainer.eval_dataset).metrics
    assert store.values("evaluate_loss") + store.values("test_loss") == [
        scores[0]["eval_loss"],
        scores[1]["test_loss"],
    ]
    assert (store.run.info.status, store.run.data.params["max_steps"]) == ("FINISHED", "6")
    with pytest.raises(OSError, match="boom"):
        trainer.train()
    assert [run.info.status for run in store.runs()] == ["FINISHED", "FAILED"]


def test_report_to_works_if_mlflow_is_imported_after_the_suite(trainers, store):
    jobs.run(f"""
        import sys
        sys.path.insert(0, {str(jobs.ROOT / "tests/support")!r})
        from {trainers.SUITE}.trainer import Trainer
        import mlflow
        from front_ends.trainers import make_trainer
        make_trainer(report_to="mlflow").train()
    """)
    assert (store.steps("loss"), store.model.status) == ([2, 4, 6], "READY")
