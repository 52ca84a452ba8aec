import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from paddle import nn
from training import (
    Arrays,
    Tokens,
    TwoInputs,
    assert_close,
    cnn,
    fit,
    floats,
    integers,
    live,
    mlp,
    prepared,
)

from mlflow_paddle_autolog.export.sample import Sample


def saved(network, example, **config):
    mlflow.paddle.save_model(network, "model", input_example=example)
    return mlflow.pyfunc.load_model("model", model_config=config or None)


@pytest.fixture(params=["autologged", "from an example", "without a signature"])
def tabular(request, store):
    if request.param == "autologged":
        mlflow.paddle.autolog()
    model = fit(epochs=1)
    if request.param == "autologged":
        return model, mlflow.pyfunc.load_model(store.model_uri)
    return model, saved(model, floats(2, 4) if request.param == "from an example" else None)


def test_tables_as_they_really_come(tabular):
    model, served = tabular
    frame = pd.read_csv(io.StringIO("age,收入,n,flag\n31,0.5,7,True\n45,1.25,9,False\n"))
    rows = frame.to_numpy("float64")
    expected = live(model, rows.astype("float32"))
    forms = [frame, frame.convert_dtypes(), rows, np.asfortranarray(rows), rows.tolist()]
    forms += [frame.to_dict("records"), frame.to_dict("list"), rows[:, None, :]]
    for data in forms:
        result = served.predict(data)
        assert isinstance(result, pd.DataFrame)
        assert_close(result, expected)
    for one_row in (rows[:1], rows[0], frame.iloc[:1]):
        assert_close(served.predict(one_row), expected[:1])


def test_bad_tables_get_short_errors(tabular):
    _, served = tabular
    text = pd.DataFrame({"a": [1.0], "b": ["tall"], "c": [1], "d": [2]})
    for data, message in [
        (floats(2, 3), r"shape \(2, 3\); expected shape \(batch, 4\)"),
        (pd.DataFrame(floats(2, 5)), r"shape \(2, 5\); expected shape \(batch, 4\)"),
        (text, "Expected numbers in column 'b', but found 'tall'"),
        ([[1, 2, 3, 4], [1]], "must all have the same shape"),
        (np.full((1, 4), 1e300), r"float32, which cannot hold 1e\+300"),
        (floats(0, 4), "is empty"),
    ]:
        with pytest.raises(MlflowException, match=message) as raised:
            served.predict(data)
        assert len(str(raised.value)) < 200


def test_named_columns_are_matched_by_name():
    network, frame = mlp(), pd.DataFrame(integers(9, 3, 4), columns=list("abcd"))
    served = saved(network, frame)
    shuffled = frame[list("dcba")].assign(note="x", a=frame["a"] + 0.5)
    assert_close(
        served.predict(shuffled), live(network, shuffled[list("abcd")].to_numpy("float32"))
    )
    with pytest.raises(MlflowException, match=r"Missing columns \['c'\]"):
        served.predict(frame.drop(columns="c"))


def test_one_feature():
    network, x = nn.Linear(1, 1), floats(5, 1)
    served = saved(network, x)
    for data in (x, x[:, 0], pd.DataFrame(x), pd.Series(x[:, 0])):
        assert_close(served.predict(data), live(network, x))


def test_images_in_and_out():
    network, images = nn.Sequential(nn.Conv2D(1, 2, 3)), floats(3, 1, 8, 8)
    served = saved(network, images)
    for data in (images.astype("float64"), images.tolist(), pd.DataFrame(images.reshape(3, 64))):
        result = served.predict(data)
        assert isinstance(result, np.ndarray)
        assert_close(result, live(network, images))
    assert_close(served.predict(images[:1]), live(network, images[:1]))
    with pytest.raises(MlflowException, match=r"expected shape \(batch, 1, 8, 8\)"):
        served.predict(floats(3, 1, 4, 16))


def test_token_ids():
    network, ids = Tokens(), integers(20, 3, 5)
    served = saved(network, ids)
    for data in (ids, ids.astype("int32"), ids.astype("float64"), pd.DataFrame(ids), ids.tolist()):
        assert_close(served.predict(data), live(network, ids))
    with pytest.raises(MlflowException, match=r"takes int64, which cannot hold 1\.5"):
        served.predict(np.full((1, 5), 1.5))
    with pytest.raises(MlflowException, match="The network refused") as raised:
        served.predict(np.full((1, 5), 99))
    assert len(str(raised.value)) < 400 and "Traceback" not in str(raised.value)
    assert served._model_impl.engine == "inference"


def test_several_inputs():
    network, data = TwoInputs(), {"ids": integers(20, 3, 5), "numbers": floats(3, 4)}
    served = saved(network, data)
    expected = live(network, data["numbers"], data["ids"])
    as_lists = {name: array.tolist() for name, array in data.items()}
    for form in (data, as_lists, pd.DataFrame(as_lists)):
        assert_close(served.predict(form), expected)
    with pytest.raises(MlflowException, match=r"Missing inputs \['ids'\]"):
        served.predict({"numbers": data["numbers"]})


@pytest.mark.parametrize(
    ("pack", "names"),
    [(lambda a, b: (a, b), ["output_0", "output_1"]), (lambda a, b: {"z": a, "a": b}, ["z", "a"])],
)
def test_several_outputs(pack, names):
    class Forked(nn.Linear):
        def forward(self, x):
            return pack(paddle.matmul(x, self.weight), x.sum(axis=1))

    network, x = Forked(4, 2), floats(3, 4)
    result = saved(network, x).predict(x)
    assert set(result) == set(names)
    assert_close(result[names[0]], x @ network.weight.numpy())
    assert_close(result[names[1]], x.sum(axis=1))


def test_dimensions_that_varied_in_training_are_free(store):
    mlflow.paddle.autolog()
    batches = [
        [paddle.to_tensor(integers(20, 4, n)), paddle.to_tensor(integers(3, 4, 1))] for n in (5, 7)
    ]
    model = fit(prepared(Tokens()), batches)
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert served.metadata.signature.inputs.inputs[0].shape == (-1, -1)
    assert_close(served.predict(integers(20, 9, 11)), live(model, integers(20, 9, 11)))


def test_several_inputs_are_named_by_their_specs(store):
    mlflow.paddle.autolog()
    specs = [
        paddle.static.InputSpec([None, 4], "float32", "dense"),
        paddle.static.InputSpec([None, None], "int64", "words"),
    ]
    data = Arrays(floats(8, 4), integers(20, 8, 5), integers(3, 8, 1))
    model = fit(prepared(TwoInputs(), inputs=specs), data)
    inputs = {"dense": floats(2, 4), "words": integers(20, 2, 9)}
    assert_close(
        mlflow.pyfunc.load_model(store.model_uri).predict(inputs), live(model, *inputs.values())
    )


@pytest.mark.parametrize("engine", ["auto", "onednn", "inference", "plain"])
def test_eight_threads_on_each_engine(engine):
    network = cnn()
    served = saved(network, floats(2, 1, 8, 8), engine=engine, threads=1, device="cpu")
    batches = [floats(1 + seed % 5, 1, 8, 8, seed=seed) for seed in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(served.predict, batches))
    for result, batch in zip(results, batches, strict=True):
        assert_close(result, live(network, batch))
    assert served._model_impl.engine == ("onednn" if engine == "auto" else engine)


@pytest.mark.parametrize(
    ("make", "shape", "engine"),
    [
        (mlp, (2, 4), "inference"),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), (2, 5, 8), "onednn"),
        (
            lambda: nn.Linear(512, 512),
            (2, 512),
            "inference" if paddle.__version__ < "3" else "onednn",
        ),
    ],
)
def test_the_engine_suits_the_network(make, shape, engine):
    served = saved(network := make(), floats(*shape))
    assert_close(served.predict(floats(*shape)), live(network, floats(*shape)))
    assert served._model_impl.engine == engine


class Convolves(nn.Layer):
    def __init__(self, then):
        super().__init__()
        self.conv, self.then = nn.Conv2D(1, 2, 3), then

    def forward(self, x):
        return self.then(self.conv(x))


class Steps(nn.Layer):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(nn.GRUCell(36, 3))

    def forward(self, x):
        return self.rnn(x.flatten(2))[1]


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (lambda: nn.Upsample(size=[9, 9], mode="bilinear"), "inference"),
        (lambda: nn.Upsample(scale_factor=2), "inference"),
        (lambda: partial(nn.functional.pad, pad=[0, 0, 0, 0, 1, 1, 0, 2]), "inference"),
        (Steps, "onednn"),
        (lambda: partial(paddle.mean, axis=[2, 3]), "onednn"),
    ],
    ids=["bilinear", "nearest", "pad", "loop", "mean"],
)
def test_an_engine_that_would_refuse_is_not_tried_and_none_prints(make, engine, said, capfd):
    network, images = Convolves(make()), floats(2, 1, 8, 8)
    served = saved(network, images)
    assert_close(served.predict(images), live(network, images))
    assert (said, capfd.readouterr().out) == ([], "")
    assert served._model_impl.engine == engine or paddle.__version__ < "3"


@pytest.mark.skipif(paddle.__version__ < "3", reason="the rule is for Paddle 3's graphs")
def test_a_network_that_trains_for_quantisation_loads_quietly(said):
    from paddle.quantization import QAT, QuantConfig, quanters

    quanter, x = quanters.FakeQuanterWithAbsMaxObserver(), floats(4, 4)
    network = QAT(QuantConfig(activation=quanter, weight=quanter)).quantize(mlp())
    network(paddle.to_tensor(x))
    assert_close(saved(network, x).predict(x), live(network, x))
    assert said == []


def with_noise(x):
    return x + paddle.randn(paddle.shape(x))


def test_a_network_that_draws_random_numbers_keeps_its_engine(said):
    served = saved(Convolves(with_noise), floats(2, 1, 8, 8))
    assert served.predict(floats(2, 1, 8, 8)).shape == (2, 2, 6, 6)
    assert (served._model_impl.engine, said) == ("onednn", [])


def test_an_answer_is_the_callers_own_to_change():
    network, x = mlp(), floats(2, 4)
    first = (served := saved(network, x)).predict(x)
    first.columns.name = first.index.name = "changed"
    first.iloc[0, 0], first["more"] = 7, 1
    pd.testing.assert_frame_equal(served.predict(x), pd.DataFrame(live(network, x)), atol=1e-5)


@pytest.mark.parametrize("fault", [lambda outputs: [outputs[0] + 1], lambda outputs: 1 / 0])
def test_an_engine_that_disagrees_or_fails_is_dropped(fault, said):
    network, images = cnn(), floats(2, 1, 8, 8)
    served = saved(network, images)
    engine = served._model_impl.model.network.engine._fast
    run = engine.run
    engine.run = lambda arrays: fault(run(arrays))
    assert_close(served.predict(images), live(network, images))
    assert served._model_impl.engine == "inference"
    assert len(said) == 1 and "onednn" in said[0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"engine": "fast"}, "`engine`"),
        ({"threads": 0}, "`threads`"),
        ({"device": "gpu:99"}, "Paddle sees"),
    ],
)
def test_a_wrong_config_is_named(config, message):
    with pytest.raises(MlflowException, match=message):
        saved(mlp(), floats(2, 4), **config)


def test_a_signature_that_the_user_gave_is_still_enforced():
    saved(mlp(), floats(2, 4)).predict(np.ones((1, 4)))
    signature = mlflow.models.infer_signature(floats(2, 4))
    mlflow.paddle.save_model(mlp(), "strict", signature=signature)
    with pytest.raises(MlflowException, match="Failed to enforce schema"):
        mlflow.pyfunc.load_model("strict").predict(np.ones((1, 4)))


class TakesLengths(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(50, 32), nn.LSTM(32, 32, direction="bidirect")

    def forward(self, text, lengths):
        return self.lstm(self.embedding(text), sequence_length=lengths)[1][0][-1]


def test_checking_other_lengths_keeps_the_lengths_input_inside_them():
    network = TakesLengths()
    example = {"text": integers(50, 4, 40), "lengths": np.int64([40, 33, 21, 38])}
    mlflow.paddle.save_model(network, "model", input_example=example)
    shorter = {"text": integers(50, 2, 9), "lengths": np.int64([9, 4])}
    found = mlflow.pyfunc.load_model("model").predict(shorter)
    assert_close(found, live(network, *shorter.values()))


def test_cutting_a_sample_leaves_no_integer_pointing_outside_it():
    nodes, edges = floats(30, 5), integers(30, 2, 70)
    assert Sample(["nodes", "edges"], [nodes, edges]).with_rows(4).arrays[1].max() == 3
    text, lengths = integers(1000, 2, 40), np.int64([40, 7])
    cut = Sample(["text", "lengths"], [text, lengths], {(0, 1)}).resized(0.5).arrays
    assert (cut[0].tolist(), cut[1].tolist()) == (text[:, :20].tolist(), [19, 7])


ROW = {"age": 1.0, "income": 2.0, "score": 3.0}


@pytest.mark.parametrize("is_loaded_graph", [False, True])
@pytest.mark.parametrize(
    "example",
    [
        ROW,
        [ROW, ROW],
        {name: np.array([value, value]) for name, value in ROW.items()},
        pd.DataFrame([{2020: 1.0, 2021: 2.0, 2022: 3.0}]),
    ],
    ids=["record", "records", "columns", "numbers as names"],
)
def test_named_features_are_matched_by_name(example, is_loaded_graph):
    network = nn.Linear(3, 2)
    expected = live(network, np.float32([[1, 2, 3]]))
    if is_loaded_graph:
        mlflow.paddle.save_model(network, "first", input_example=floats(2, 3))
        network = mlflow.paddle.load_model("first")
    mlflow.paddle.save_model(network, "model", input_example=example)
    served = mlflow.pyfunc.load_model("model")
    row = example.iloc[0].to_dict() if isinstance(example, pd.DataFrame) else ROW
    row = dict(reversed(row.items()))
    for spelling in (row, [row], pd.DataFrame([row]), pd.Series(row)):
        assert_close(served.predict(spelling), expected)
    with pytest.raises(MlflowException, match="Missing columns"):
        served.predict({"x": 1.0, "y": 2.0, "z": 3.0})


class Pair(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, query, scale=None, doc=None):
        return self.linear(query) - 2 * self.linear(doc)


def test_a_signatures_inputs_reach_the_arguments_that_they_name():
    network, inputs = Pair(), {"doc": floats(2, 3), "query": floats(2, 3, seed=1)}
    mlflow.paddle.save_model(network, "model", signature=mlflow.models.infer_signature(inputs))
    expected = network(**{name: paddle.to_tensor(array) for name, array in inputs.items()})
    assert_close(mlflow.pyfunc.load_model("model").predict(inputs), expected.numpy())


class Masked(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 3)

    def forward(self, ids, mask):
        return (self.embedding(ids) * mask.astype("float32").unsqueeze(-1)).sum(axis=1)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_a_mask_is_as_free_in_length_as_its_tokens(dtype):
    network = Masked()
    short, long = (
        {"ids": integers(20, 2, length), "mask": integers(2, 2, length).astype(dtype)}
        for length in (6, 11)
    )
    mlflow.paddle.save_model(network, "model", input_example=short)
    assert_close(mlflow.pyfunc.load_model("model").predict(long), live(network, *long.values()))
