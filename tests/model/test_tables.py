"""A table is read by its names, and a value that is missing or unknown gets no answer."""

import io
import json
import random

import mlflow
import numpy as np
import paddle
import pandas as pd
import pyarrow as pa
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.pyfunc import scoring_server
from paddle import nn
from training import Arrays, TwoInputs, assert_close, fit, floats, integers, live, mlp, prepared

from mlflow_paddle_autolog.model import column_names
from mlflow_paddle_autolog.model.training_data import TrainingData

NAMES = ["weight", "net income", "height", "age"]
TABLE = pd.DataFrame(floats(6, 4), columns=NAMES)
SORTED = TABLE[sorted(NAMES)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("tables") / "model", mlp()
    mlflow.paddle.save_model(network, path, input_example=TABLE, classes=list("abc"))
    return mlflow.pyfunc.load_model(str(path)), live(network, TABLE.to_numpy()), str(path)


def posted(served, body, kind="application/json"):
    body = body if isinstance(body, bytes) else body.encode()
    reply = scoring_server.invocations(body, kind, served, served.metadata.get_input_schema())
    return pd.DataFrame(json.loads(reply.response)["predictions"])


def test_every_spelling_of_a_table_goes_by_its_names(saved):
    served, expected, _ = saved
    arrow = pa.Table.from_pandas(SORTED)
    for data in (
        *(arrow, arrow.to_batches()[0], SORTED.to_records(index=False)),
        [row for _, row in SORTED.iterrows()],
        list(SORTED.rename(columns={"net income": "net_income"}).itertuples(index=False)),
        *(tuple(SORTED.to_dict("records")), [SORTED[:1], SORTED[1:]], {"input": SORTED}),
        *({"input": TABLE.to_numpy()}, TABLE.set_axis(list("0123"), axis=1)),
        SORTED.rename(columns=lambda name: f" {name.title()}"),
        pd.read_csv(io.StringIO(SORTED.to_csv(index=False, sep=";"))),
    ):
        assert_close(served.predict(data), expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_csv_as_people_save_it(saved, seed):
    choose = random.Random(seed)
    separator, decimal = choose.choice([",.", ";.", ";,", "\t."])
    case = choose.choice([str, str.upper, lambda name: name.replace(" ", "_") + " "])
    table = TABLE[choose.sample(NAMES, 4)].rename(columns=case)
    text = table.to_csv(
        index=choose.random() < 0.3,
        sep=separator,
        decimal=decimal,
        lineterminator=choose.choice(["\n", "\r\n"]),
        quoting=choose.choice([0, 1]),
    )
    body = text.encode(choose.choice(["utf-8", "utf-8-sig"]))
    assert_close(posted(saved[0], body, "text/csv"), saved[1])


def test_what_is_ambiguous_is_refused_with_what_was_found(saved):
    decimal_commas = pd.read_csv(io.StringIO("weight;net income;height;age\n7,5;2;3;4"))
    for data, message in (
        (TABLE.rename(columns={"age": "years"}), r"\['age'\].*found \['weight'.*'years'\]"),
        (TABLE.rename(columns={"age": "Age"}).assign(AGE=1), r"Missing columns \['age'\]"),
        (pd.concat([TABLE, TABLE["age"] + 1], axis=1), "column 'age' twice"),
        (decimal_commas, "sep=';'"),
        (dict(TABLE.items()) | {"age": TABLE["age"][::-1]}, "different orders"),
    ):
        with pytest.raises(MlflowException, match=message):
            saved[0].predict(data)


def test_a_missing_value_is_refused_by_row_and_column(saved):
    served, _, path = saved
    holed = TABLE.copy()
    holed.loc[4, "height"] = np.nan
    records = TABLE.to_dict("records")
    records[4]["hieght"] = records[4].pop("height")
    blank = holed.astype(object).fillna(" ")
    masked = np.ma.masked_array(TABLE.to_numpy(), holed.isna().to_numpy())
    in_pairs = mlflow.pyfunc.load_model(path, model_config={"batch_size": 2})
    for data in (holed, holed.to_numpy(), holed.convert_dtypes(), records, blank, masked):
        for model in (served, in_pairs):
            with pytest.raises(MlflowException, match="Row 4 has no value in column 'height'"):
                model.predict(data)
    for body, kind in (
        (holed.to_csv(index=False), "text/csv"),
        (f'{{"inputs": {holed.to_json(orient="values")}}}', "application/json"),
        (f'{{"dataframe_records": {holed.to_json(orient="records")}}}', "application/json"),
    ):
        with pytest.raises(MlflowException) as raised:
            posted(served, body, kind)
        assert "Row 4 has no value in column 'height'" in raised.value.message
    with pytest.raises(MlflowException, match="Row 0 has no value in column 'weight'"):
        served.predict({"age": 1})
    allowing = mlflow.pyfunc.load_model(path, model_config={"allow_missing": True})
    assert (len(allowing.predict(holed)), len(allowing.predict([{"age": 1}]))) == (6, 1)


def test_an_empty_line_is_the_empty_cell_of_a_single_column():
    mlflow.paddle.save_model(nn.Linear(1, 2), "model", input_example=TABLE[["age"]])
    with pytest.raises(MlflowException) as raised:
        posted(mlflow.pyfunc.load_model("model"), "age\r\n1\r\n\r\n2\r\n\r\n", "text/csv")
    assert "Row 1 has no value in column 'age'" in raised.value.message


class Imputing(nn.Linear):
    def forward(self, x):
        return nn.Linear.forward(self, paddle.where(paddle.isnan(x), paddle.zeros_like(x), x))


def test_a_network_that_has_met_missing_values_takes_them(store):
    x = floats(22, 4)
    x[-1, 2] = np.nan
    mlflow.paddle.save_model(network := Imputing(4, 3), "model", input_example=x)
    assert_close(mlflow.pyfunc.load_model("model").predict(x), live(network, x))
    mlflow.paddle.autolog()
    model = fit(prepared(Imputing(4, 3)), Arrays(x, integers(3, 22, 1)), shuffle=False)
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(x), live(model, x))


class Rows(paddle.io.Dataset):
    def __init__(self, table, pick):
        self.table, self.x = table, table[pick].to_numpy("float32")

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], np.int64([index % 3])


def test_the_columns_of_a_data_sets_table_are_found(store):
    mlflow.paddle.autolog()
    whole = SORTED.astype(float).assign(label=range(6), name="text")
    model = fit(data=paddle.io.Subset(Rows(whole, NAMES), [5, 1, 2, 4]))
    mlflow.paddle.save_model(model, "later")
    for uri in (store.model_uri, "later"):
        assert Model.load(uri).signature.inputs.input_names() == NAMES
        assert_close(mlflow.pyfunc.load_model(uri).predict(whole), live(model, TABLE.to_numpy()))


def test_columns_that_the_data_set_has_scaled_are_refused(store):
    mlflow.paddle.autolog()
    data = Rows(TABLE, NAMES)
    data.x = (data.x - 3) / 2
    model = fit(data=data)
    mlflow.paddle.save_model(mlflow.paddle.load_model(store.model_uri), "again")
    for served in map(mlflow.pyfunc.load_model, (store.model_uri, "again")):
        for table in (SORTED, TABLE.to_dict("records")):
            with pytest.raises(MlflowException, match="cannot tell where columns"):
                served.predict(table)
        for unnamed in (data.x, pd.DataFrame(data.x)):
            assert_close(served.predict(unnamed), live(model, data.x))


@pytest.mark.parametrize("seed", range(40))
def test_found_columns_are_the_real_ones(seed):
    generator = np.random.default_rng(seed)
    kinds = [
        lambda: generator.normal(size=300),
        lambda: generator.integers(0, 2, 300),
        lambda: generator.integers(0, 5, 300),
        lambda: np.where(generator.random(300) < 0.2, np.nan, generator.random(300)),
    ]
    table = pd.DataFrame({f"c{n}": generator.choice(kinds)() for n in range(12)})
    picked = generator.permutation(table.columns)[: generator.integers(1, 12)].tolist()
    rows = table[picked].sample(64, random_state=seed).to_numpy("float32")
    found = column_names.of_features(table, rows, [])
    has_measurement = any(table[name].nunique() > 5 for name in picked)
    assert found == picked or (found is None and not has_measurement)
    assert column_names.of_features(table, rows, [picked]) == picked
    assert column_names.of_features(table, rows * 1.5 + 7, []) is None


def test_a_column_that_another_could_be_gives_no_names():
    table = pd.DataFrame({"b": floats(50), "raw": np.arange(50.0)})
    table["clipped"] = table["raw"].clip(upper=40)
    rows = table[["b", "clipped"]].to_numpy("float32")
    assert column_names.of_features(table, rows[:30], []) is None
    assert column_names.of_features(table, rows, []) == ["b", "clipped"]


class Pets(paddle.io.Dataset):
    classes = ("dog", "cat")

    def __init__(self, mapping):
        self.class_to_idx = mapping

    def __getitem__(self, index):
        return np.eye(len(self.classes))[index]


class ByList(Pets):
    def __getitem__(self, index):
        return self.classes.index("dog")


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (Pets({"cat": 0, "dog": 1}), ["cat", "dog"]),
        (ByList({"cat": 0, "dog": 1}), ["dog", "cat"]),
        (Pets({"cat": 1, "dog": 2}), None),
        (Pets({"cat": 1, "dog": 0, "puppy": 0}), ["dog", "cat"]),
    ],
)
def test_the_names_of_classes_are_those_that_make_the_targets(data, names):
    (seen := TrainingData()).see(data, "train", ())
    assert seen.classes == names


class Codes(nn.Layer):
    """Its ids are among the numbers of a table."""

    def __init__(self, padding):
        super().__init__()
        self.embedding = nn.Embedding(10, 3, padding_idx=padding)

    def forward(self, x):
        return self.embedding(x[:, 0].astype("int64")) * x[:, 1:]


class OneHot(nn.Layer):
    def forward(self, x):
        return nn.functional.one_hot(x[:, 0].astype("int64"), 10) * x[:, 1:]


@pytest.mark.parametrize("make", [lambda: Codes(None), lambda: Codes(0), OneHot])
def test_no_engine_answers_for_an_id_that_the_network_lacks(make):
    network, x = make(), np.float32([[0, 0.5], [9, 1.5]])
    has_onnx = not paddle.__version__.startswith("2.")
    mlflow.paddle.save_model(network, "graph", input_example=x, export_onnx=has_onnx)
    mlflow.paddle.save_model(network, "pickle", input_example=x, export_timeout=0)
    engines = ["plain", "inference", *["onnx"] * has_onnx]
    for path, engine in [("pickle", "plain"), *(("graph", name) for name in engines)]:
        served = mlflow.pyfunc.load_model(path, model_config={"engine": engine})
        assert_close(served.predict(x), live(network, x))
        for unknown in (-1, -3, 10, 10**6):
            with pytest.raises(MlflowException, match="The network refused the input"):
                served.predict(np.float32([[unknown, 1]]))


def test_an_unknown_setting_names_the_nearest(said):
    with pytest.raises(
        MlflowException, match=r"no setting 'Threshold'. The nearest is 'threshold'"
    ):
        mlflow.paddle.save_model(mlp(), "model", input_example=TABLE, model_config={"Threshold": 1})
    mlflow.paddle.save_model(mlp(), "model", input_example=TABLE, model_config={"batch": 1})
    assert len(said) == 1 and "'batch_size'" in said[0]


VALUES = ["null", "1", '"a"', "9" * 400, "1e999", '"\\ud800"', "[]", "{}", "[1, 2, 3, 4]"]
KEYS = ["age", "ids", "numbers", "image", "data", "columns", "output", "threshold"]


def any_json(choose, depth=3):
    parts = [any_json(choose, depth - 1) for _ in range(choose.randint(1, 3) * bool(depth))]
    entries = (f'"{choose.choice(KEYS)}": {part}' for part in parts)
    nested = [f"[{', '.join(parts)}]", f"{{{', '.join(entries)}}}"]
    return choose.choice([choose.choice(VALUES), *nested])


def test_a_bad_request_is_a_400_that_names_its_cause(saved):
    mlflow.paddle.save_model(TwoInputs(), "two", input_example=(floats(2, 4), integers(20, 2, 5)))
    choose, deep = random.Random(0), "[" * 100_000 + "]" * 100_000
    forms = ["inputs", "instances", "dataframe_split", "dataframe_records"]
    bodies = [f'{{"{choose.choice(forms)}": {any_json(choose)}}}' for _ in range(300)]
    bodies += [f'{{"inputs": [[1, 2, 3, 4]], "params": {any_json(choose, 1)}}}' for _ in range(50)]
    requests = [(body, "application/json") for body in bodies]
    requests += [(body, "text/csv") for body in (b"", b"\xff\xfe", b'a,b\n"1', b"a;b\n1;2;3")]
    for served in (saved[0], mlflow.pyfunc.load_model("two")):
        for body, kind in requests:
            try:
                posted(served, body, kind)
            except MlflowException as error:
                assert error.get_http_status_code() == 400, body
                assert "unexpected error" not in error.message, body
    for body, kind, cause in (
        (f'{{"inputs": {deep}}}', "application/json", "nested too deeply"),
        (f'{{"inputs": {deep[99_900:-99_900]}}}', "application/json", "nested too deeply"),
        (f"{','.join(NAMES)}\n1,2,3,4,5", "text/csv", "Expected 4 fields in line 2, saw 5"),
        (f"{';'.join(NAMES)}\n1.200;2,5;3;4", "text/csv", "a number of thousands"),
        (f"{','.join(NAMES)},age\n1,2,3,4,5", "text/csv", "'age' twice"),
    ):
        with pytest.raises(MlflowException) as raised:
            posted(saved[0], body, kind)
        assert cause in raised.value.message and raised.value.get_http_status_code() == 400
