"""Models that take text, with a tokenizer of the `tokenizers` library and no suite."""

import base64
import csv
import io
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import infer_signature
from paddle import nn
from texts import (
    TAGS,
    Classifier,
    Encoder,
    Tagger,
    alone,
    invoked,
    places,
    saved,
    sentences,
    word_pieces,
)
from training import Arrays, Tokens, assert_close, fit, live, prepared

from mlflow_paddle_autolog.model.token_batches import TokenBatches
from mlflow_paddle_autolog.model.trained_text import TrainedText
from mlflow_paddle_autolog.serving.tables import with_names
from mlflow_paddle_autolog.serving.text import cutting, tags
from mlflow_paddle_autolog.serving.text.reading import own_names, texts_in
from mlflow_paddle_autolog.serving.text.tokenizer import Template
from mlflow_paddle_autolog.upstream.tokenizer_calls import Style, Use

pytest.importorskip("tokenizers")

TEXTS = sentences(9)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    path, network, tokenizer = (
        str(tmp_path_factory.mktemp("text") / "m"),
        Classifier(),
        word_pieces(),
    )
    tokenizer.enable_truncation(16)
    served = saved(network, tokenizer, path, input_example=[("a b", "c")], classes=list("xyz"))
    return served, lambda *texts: alone(network, tokenizer, *texts), path


def engine_calls(served, monkeypatch):
    network, shapes = served._model_impl.model.network, []
    run = network.run
    monkeypatch.setattr(
        network, "run", lambda arrays: shapes.append(arrays[0].shape) or run(arrays)
    )
    return shapes


def test_texts_and_pairs_come_in_every_form(classifier):
    served, expected, path = classifier
    seconds, table = TEXTS[::-1], pd.DataFrame({"id": 1, "Text": TEXTS}, index=range(5, 14))
    for data in (TEXTS, np.array(TEXTS), {"text": TEXTS}, table, table["Text"], table[["Text"]]):
        assert_close(served.predict(data), list(map(expected, TEXTS)))
    assert served.predict(table).index.tolist() == table.index.tolist()
    both = pd.DataFrame({"text_pair": seconds, "text": TEXTS})
    wanted = list(map(expected, TEXTS, seconds))
    for data in (
        both,
        both.to_dict("list"),
        both.to_dict("records"),
        list(zip(TEXTS, seconds, strict=True)),
    ):
        assert_close(served.predict(data), wanted)
    for body in ({"inputs": both.to_dict("list")}, {"dataframe_records": both.to_dict("records")}):
        assert_close(pd.DataFrame(invoked(served, body)["predictions"]), wanted)
    assert_close(served.predict(both.iloc[0]), wanted[:1])
    assert_close(served.predict("a b"), [expected("a b")])
    one_query = served.predict({"text": "a", "text_pair": ["b", None, ""]})
    assert_close(one_query, [expected("a", "b"), expected("a"), expected("a", "")])
    assert served.metadata.signature.inputs.input_names() == ["text", "text_pair"]
    assert Path(path, "requirements.txt").read_text().count("tokenizers==0.") == 1
    assert_close(pickle.loads(pickle.dumps(served._model_impl)).predict(both), wanted)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_csv_keeps_each_text_as_it_is_written(classifier, separator):
    served, expected, _ = classifier
    rows = [("007", "1.50"), ("NA", "1,5"), ("", '"a"; b\nc'), ("7", "北京")]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([("TEXT", "text_pair"), *rows])
    found = invoked(served, file.getvalue().encode("utf-8-sig"), "text/csv")["predictions"]
    assert_close(pd.DataFrame(found), [expected(*row) for row in rows])
    found = invoked(served, "text\r\n007\r\n\r\nNA\r\n", "text/csv")["predictions"]
    assert_close(pd.DataFrame(found), list(map(expected, ["007", "", "NA"])))
    assert_close(served.predict({"text": [7, 1.5]}), [expected("7"), expected("1.5")])


@pytest.mark.parametrize(
    ("data", "params", "message"),
    [
        (["a", None], {}, "Row 1 has no value in 'text'"),
        ({"text": ["a", True]}, {}, "Row 1 has True in 'text', which is not a text"),
        ({"text": []}, {}, "it has no text"),
        ([], {}, "it has no text"),
        ({"text": ["a"], "text_pair": [np.nan]}, {}, "Row 0 has no value in 'text_pair'"),
        ({"text": [7.0]}, {}, "Row 0 has 7.0 in 'text'"),
        ({"text": ["a", "b"], "text_pair": ["c"]}, {}, "2 of 'text', and 1 of 'text_pair'"),
        ({"text": ["a"], "second": ["b"]}, {}, r"Missing columns \['text_pair'\]"),
        ({"query": ["a"], "title": ["b"]}, {}, r"Missing columns \['text'\]"),
        ([["a", "b", "c"]], {}, "splits them into words itself"),
        (["a\ud800"], {}, "surrogates not allowed"),
        (["a" * 1_000_001], {}, "1,000,001 characters"),
        (["a"], {"max_length": 2}, "leaves no room"),
        (["a"], {"max_length": "9"}, "takes a positive integer"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(classifier, data, params, message):
    with pytest.raises(MlflowException, match=message):
        classifier[0].predict(data, params)


def test_a_csv_without_its_header_loses_no_text(classifier):
    with pytest.raises(MlflowException, match=r"Missing columns \['text'\]"):
        invoked(classifier[0], "a b\nc d\n", "text/csv")


def test_any_request_gives_its_texts_or_a_refusal():
    draw = random.Random(0)

    def value(depth):
        kinds = [lambda: draw.choice(["a", "", "7", 7, 1.5, None, True, b"a", float("nan")])] * 2
        keys = draw.sample(["text", "text_pair", "Text", "x", 0, 1], draw.randint(0, 3))
        if depth:
            kinds += [lambda: [value(depth - 1) for _ in range(draw.randint(0, 3))]]
            kinds += [lambda: {key: value(depth - 1) for key in keys}]
        return draw.choice(kinds)()

    outcomes = set()
    for _ in range(4000):
        try:
            found = texts_in(
                with_names(value(3)), ["text", "text_pair"][: draw.randint(1, 2)], ["x"]
            )
        except MlflowException:
            outcomes.add("refused")
        else:
            outcomes.add(type(found))
            assert all(type(a) is str and type(b) in (str, type(None)) for a, b in found or ())
    assert outcomes == {"refused", list, type(None)}


def test_texts_are_batched_by_length_and_returned_in_order(classifier, monkeypatch):
    served, expected, _ = classifier
    served.predict(["a"])
    shapes, texts = engine_calls(served, monkeypatch), sentences(1500, 14)
    assert_close(served.predict(texts)[::100], list(map(expected, texts[::100])))
    tokens = sum(len(text.split()) + 2 for text in texts)
    assert len(shapes) < 40 and sum(rows * width for rows, width in shapes) < 1.1 * tokens
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.vstack(list(pool.map(served.predict, TEXTS))), list(map(expected, TEXTS)))


def test_a_model_that_is_saved_again_still_cuts_and_takes_pairs(classifier):
    _, expected, path = classifier
    mlflow.paddle.save_model(mlflow.paddle.load_model(path), "again", input_example=["a"])
    pair = "a b c " * 9, "d e " * 9
    assert_close(mlflow.pyfunc.load_model("again").predict([pair]), [expected(*pair)])


def test_behind_left_padding_no_answer_depends_on_its_neighbours():
    network, tokenizer = Classifier(place=-1), word_pieces()
    tokenizer.enable_padding(direction="left")
    tokenizer.enable_truncation(9, direction="left")
    served = saved(network, tokenizer)
    assert_close(served.predict(TEXTS), [alone(network, tokenizer, text) for text in TEXTS])
    tokenizer.enable_truncation(5, direction="left")
    assert_close(
        served.predict(TEXTS, {"max_length": 5}), [alone(network, tokenizer, t) for t in TEXTS]
    )


def test_a_network_that_reads_its_padding_gets_as_much_as_in_training(store):
    class Mean(Tokens):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(40, 6)

    (tokenizer := word_pieces()).enable_padding(length=12)
    ids = np.array([each.ids for each in tokenizer.encode_batch(sentences(16, 6))])
    mlflow.paddle.autolog(log_models=False)
    model = fit(prepared(Mean()), Arrays(ids, ids[:, 1:2] % 3))
    served = saved(model, tokenizer, input_example=["a"])
    tokenizer.enable_truncation(12)
    wanted = live(model, np.array([each.ids for each in tokenizer.encode_batch(TEXTS)]))
    assert_close(served.predict(TEXTS), wanted)
    with pytest.raises(MlflowException, match="trained on single texts"):
        saved(model, tokenizer, "two", input_example={"source": ["a"], "review": ["b"]})
    (unseen := Mean()).set_state_dict(model.network.state_dict())
    assert_close(saved(unseen, tokenizer, "unseen").predict(TEXTS), wanted)


def test_a_graph_of_one_length_cuts_there():
    network, tokenizer = Classifier(), word_pieces()
    tokenizer.enable_truncation(40)
    names = "input_ids", "token_type_ids", "attention_mask"
    specs = [paddle.static.InputSpec([None, 8], "int64", name) for name in names]
    served = saved(network, tokenizer, input_spec=specs)
    tokenizer.enable_truncation(8)
    assert_close(served.predict(TEXTS), [alone(network, tokenizer, text) for text in TEXTS])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [("id review", "review"), ("instruction input", "instruction input"), ("input model", "input")],
)
def test_which_of_an_examples_columns_are_texts(columns, expected):
    assert own_names(dict.fromkeys(columns.split(), "a")) == expected.split()


def test_a_forward_with_open_keywords_gets_the_types_of_a_pair():
    class Open(Classifier):
        def forward(self, input_ids, **others):
            return self.head(self.encoder(input_ids, **others)[:, 0])

    network, tokenizer = Open(), word_pieces()
    served = saved(network, tokenizer, input_example=[("a b", "c")])
    ids, types = [[2, 5, 3, 6, 3]], [[0, 0, 0, 1, 1]]
    given = {"input_ids": ids, "token_type_ids": types, "attention_mask": [[1] * 5]}
    wanted = network(**{name: paddle.to_tensor(rows) for name, rows in given.items()}).numpy()
    assert served.metadata.flavors["paddle"]["kind"] == "graph"
    for data in ([("a", "b")], given | {"row": ["first"]}):
        assert_close(served.predict(data), wanted)


@pytest.mark.parametrize("way", ["example", "signature", "lists", "array"])
def test_the_users_own_columns_and_signature(way):
    network, tokenizer = Classifier(), word_pieces()
    table = pd.DataFrame({"query": ["a b", "c"], "doc": ["d", "e f"]})
    data = {"lists": {"text": ["a b", "c"]}, "array": np.array(["a b", "c"])}.get(way, table)
    given = {"input_example": data} if way == "example" else {"signature": infer_signature(data)}
    served = saved(network, tokenizer, **given)
    rows = table.to_numpy()[:, : 2 if data is table else 1]
    assert_close(served.predict(data), [alone(network, tokenizer, *row) for row in rows])


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
def test_pairs_are_cut_as_the_library_cuts_them(strategy):
    tokenizer, draw = word_pieces(), random.Random(0)
    for _ in range(300):
        first, second, room = draw.randint(1, 12), draw.randint(1, 12), draw.randint(12, 15)
        tokenizer.enable_truncation(room + 3, strategy=strategy)
        try:
            ids = tokenizer.encode("a " * first, "b " * second).ids
        except Exception:
            ids = None
        wanted = ids and (ids.count(5), ids.count(6))
        assert cutting.shares(first, second, room, strategy, True) == wanted


def test_windows_keep_each_token_once_and_far_from_their_edges():
    for room in range(1, 14):
        for count in range(1, 40):
            tokens, found = list(range(count)), []
            for read, kept in cutting.windows(count, room):
                window = tokens[read]
                found += window[kept]
                assert len(window) == min(room, count)
                for token in window[kept]:
                    assert token - window[0] >= min(room // 4, token)
                    assert window[-1] - token >= min(room // 4, count - 1 - token)
            assert found == tokens


def trained_on(lengths, width=None, calls=None):
    draw, batches = np.random.default_rng(0), TokenBatches(0, None)
    for group in np.reshape(lengths, (-1, 8)):
        ids = draw.integers(1, 99, (8, width or max(group)))
        ids[np.arange(ids.shape[1]) >= group[:, None]] = 0
        batches.see_shapes([ids.shape]), batches.see({0: ids})
    return TrainedText.of(batches, 0).style(calls or {}, Template([(100, 0), (None, 0)]))


LENGTHS = np.random.default_rng(0).integers(4, 42, 400)


def test_the_batches_show_where_texts_were_cut():
    assert trained_on(LENGTHS) == Style()
    assert trained_on(LENGTHS.clip(max=25))[0] == 25
    assert trained_on(LENGTHS, width=50) == Style(50, width=50)
    assert trained_on([*LENGTHS[1:], 64]) == Style(64)


def test_the_calls_that_made_the_rows_outrank_the_batches():
    many, uncut, wanted = Use(400, 41), Style(), Style(60, "only_second")
    assert trained_on([20] * 16, calls={uncut: Use(16, 20)}) == uncut
    assert trained_on(LENGTHS, 48, {uncut: many}) == Style(width=48)  # a collator's multiple of 8
    assert trained_on(LENGTHS.clip(max=25), calls={uncut: many}) == Style(25)  # the script sliced
    earlier, trial, words = Style(48), Style(50), Style(has_special_tokens=False)
    calls = {earlier: many, wanted: many, Style(8): many, trial: Use(3, 9)}
    assert trained_on(LENGTHS, calls=calls) == wanted
    assert trained_on(LENGTHS.clip(max=25), calls={Style(25): many, wanted: many}) == Style(25)
    assert trained_on(LENGTHS, calls={words: many}) == words


def test_embeddings_are_pooled_without_the_padding():
    network, tokenizer = Encoder(), word_pieces()
    served = saved(network, tokenizer, task="embedding", input_example=["a text"])
    states = [alone(network, tokenizer, text) for text in TEXTS]
    means = np.array([each.mean(axis=0) for each in states])
    assert_close(served.predict(TEXTS), units := means / np.linalg.norm(means, axis=1)[:, None])
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(TEXTS)
    ids = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}
    assert_close(
        served.predict({k: [getattr(row, v) for row in rows] for k, v in ids.items()}), units
    )
    for pooling, wanted in {"cls": [s[0] for s in states], "last": [s[-1] for s in states]}.items():
        config = {"pooling": pooling, "normalize": False}
        assert_close(mlflow.pyfunc.load_model("model", model_config=config).predict(TEXTS), wanted)
    raw = mlflow.pyfunc.load_model("model", model_config={"task": "tensors"}).predict(TEXTS)
    assert_close(np.concatenate(raw), np.concatenate(states))

    mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "api", task="llm/v1/embeddings")
    api = mlflow.pyfunc.load_model("api")
    reply = invoked(api, {"input": TEXTS, "model": "any"})
    assert_close([each["embedding"] for each in reply["data"]], units)
    assert [each["index"] for each in reply["data"]] == list(range(9))
    assert reply["usage"]["total_tokens"] == sum(map(len, states))
    [packed] = invoked(api, {"input": TEXTS[0], "encoding_format": "base64"})["data"]
    assert_close(np.frombuffer(base64.b64decode(packed["embedding"]), "<f4"), units[0])
    assert api.metadata.metadata == {"task": "llm/v1/embeddings"}
    assert api.metadata.signature.inputs.input_names() == ["input"]
    with pytest.raises(MlflowException, match="vectors have 6"):
        api.predict({"input": "a", "dimensions": 3})
    with pytest.raises(MlflowException, match="has no text"):
        api.predict({"input": [2, 5, 3]})


def test_a_network_that_pools_by_itself_keeps_its_vectors(classifier):
    _, expected, path = classifier
    served = mlflow.pyfunc.load_model(path, model_config={"task": "embedding"})
    assert_close(served.predict(TEXTS), list(map(expected, TEXTS)))


def test_entities_have_their_places_in_texts_of_any_length():
    tagged = {"ann": "B-PER", "lee": "I-PER", "rome": "B-LOC", "北": "B-LOC", "京": "I-LOC"}
    network = Tagger(tagged | {"##s": "B-LOC", "7": "B-PER"})
    options = {"classes": TAGS, "model_config": {"max_length": 12}, "input_example": ["a"]}
    served = saved(network, word_pieces(), task="token-classification", **options)
    text = "🙂 ánn  lees,北京 a rome\u0301"
    found = served.predict([text, "", " "])
    assert list(map(places, found)) == [
        [("PER", "ánn  lees", 2, 11), ("LOC", "北京", 12, 14), ("LOC", "rome\u0301", 17, 22)],
        [],
        [],
    ]
    assert found[0]["entities"][0]["score"] == pytest.approx(np.e**5 / (np.e**5 + 4))
    for before in range(25):
        [record] = served.predict(
            ["a " * before + "ann lee lee b rome" + " c" * 13], {"output": "labels"}
        )
        start = 2 * before
        assert places(record) == [
            ("PER", "ann lee lee", start, start + 11),
            ("LOC", "rome", start + 14, start + 18),
        ]
    for config, text, wanted in (
        ({"tag_unit": "token"}, "lees", ["lee", "s"]),
        ({"by_character": True}, "a007", ["7"]),
    ):
        model = mlflow.pyfunc.load_model("model", model_config=config)
        assert [each["text"] for each in model.predict([text])[0]["entities"]] == wanted
    assert served.predict(np.int64([[2, 5, 3]]), {"output": "raw"}).shape == (1, 3, 5)
    for data, message in ((np.int64([[2, 5, 3]]), "output='raw'"), ([("a", "b")], "is a pair")):
        with pytest.raises(MlflowException, match=message):
            served.predict(data)


@pytest.mark.parametrize(
    ("names", "sequence", "expected"),
    [
        ("O B-A I-A E-A S-A", [1, 2, 3, 4, 4, 0, 1, 3], [(0, 3), (3, 4), (4, 5), (6, 8)]),
        ("O B-A I-A L-A U-A", [1, 3, 2, 4], [(0, 2), (2, 3), (3, 4)]),
        ("O B-A M-A E-A S-A", [1, 2, 3, 1], [(0, 3), (3, 4)]),
        ("O A-B A-I", [1, 2, 1, 0, 2], [(0, 2), (2, 3), (4, 5)]),
        ("O A", [1, 1, 0], [(0, 1), (1, 2)]),
    ],
)
def test_schemes_of_tags(names, sequence, expected):
    known = tags.tags_of(names.split())
    assert list(tags.entities_in(known[at] for at in sequence)) == [
        ("A", *each) for each in expected
    ]


def test_what_cannot_take_text_is_refused_at_saving():
    class Extra(Tokens):
        def forward(self, ids, features):
            return super().forward(ids) + features

    for network, options, message in (
        (Tokens(), {"input_example": ["a"]}, "needs a `tokenizer`"),
        (Tokens(), {"tokenizer": "bert-base"}, "str is no tokenizer"),
        (Extra(), {"tokenizer": word_pieces()}, "no tokenizer makes its input 'features'"),
        (
            Tagger({}),
            {"task": "token-classification", "input_example": np.int64([[1]])},
            "no `tokenizer`",
        ),
    ):
        with pytest.raises(MlflowException, match=message):
            mlflow.paddle.save_model(network, "model", **options)
    assert not Path("model").exists()


def test_a_model_without_text_ships_none_of_its_code():
    mlflow.paddle.save_model(paddle.nn.Linear(2, 2), "model", input_example=np.ones((1, 2)))
    assert not [*Path("model/code").glob("*/text"), *Path("model/code").rglob("token*_[ct]*.py")]
