"""Requests to a model that forecasts. PaddleTS makes such models, and none is needed here."""

import json
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.model.facts import Description, facts_of
from mlflow_paddle_autolog.serving.tasks.forecast import Forecast

FORECAST = {
    "time": "when",
    "step": {"offset": "Hour", "n": 1},
    "history": 3,
    "skip": 0,
    "horizon": 2,
    "columns": {"past_target": ["y"], "known_cov_numeric": ["price"]},
    "quantiles": [],
    "scaling": {},
}
HOURS = pd.date_range("2024-03-31", periods=6, freq=pd.offsets.Hour())


class OldestPlusPrice(paddle.nn.Layer):
    def forward(self, past_target, known_cov_numeric):
        return past_target[:, :2] + known_cov_numeric[:, 3:]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    sizes = {"past_target": 3, "known_cov_numeric": 5}
    specs = [paddle.static.InputSpec([-1, n, 1], "float32", name) for name, n in sizes.items()]
    example = {spec.name: np.ones((2, *spec.shape[1:]), "float32") for spec in specs}

    def loaded(**changes):
        network, loaded.folder = OldestPlusPrice(), str(tmp_path_factory.mktemp("forecaster"))
        facts_of(network).known = Description("regression", Forecast(**FORECAST | changes))
        mlflow.paddle.save_model(network, loaded.folder, input_spec=specs, input_example=example)
        return mlflow.pyfunc.load_model(loaded.folder)

    return loaded


def rows(when=HOURS):
    y, price = [1, 2, 3, 4, None, None], [10, 20, 30, 40, 50, 60]
    return pd.DataFrame({"when": when, "y": y, "price": price})


def test_a_table_in_each_of_its_spellings(load):
    model, texts = load(), rows(HOURS.astype(str))
    for table in (
        rows(),
        rows()[::-1].assign(note="unused"),
        rows().set_index("when"),
        texts.to_dict("records"),
        texts.to_dict("list"),
    ):
        assert model.predict(table).to_dict("list") == {"when": list(HOURS[4:]), "y": [52, 63]}
    records = json.loads(texts.to_json(orient="records"))
    for body, kind in (
        (json.dumps({"dataframe_records": records}), "application/json"),
        (json.dumps({"inputs": records}), "application/json"),
        (texts.to_csv(index=False), "text/csv"),
    ):
        answer = scoring_server.invocations(body, kind, model, model.metadata.get_input_schema())
        first, _ = json.loads(answer.response)["predictions"]
        assert first == {"when": "2024-03-31T04:00:00", "y": 52}


def test_the_command_gives_a_record_for_each_step(load, capsys):
    load()
    rows().to_csv("a.csv", index=False)
    table = rows().assign(price=lambda x: x.price + 0.5)
    table.to_csv("b.CSV", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    rows().to_parquet("c.parquet")
    assert cli.main(["predict", load.folder, "a.csv", "b.CSV", "c.parquet", "--to", "out.csv"]) == 0
    found = pd.read_csv("out.csv", parse_dates=["when"])
    assert (list(found.when), list(found.y)) == ([*HOURS[4:]] * 3, [52, 63, 52.5, 63.5, 52, 63])

    rows()[:5].to_csv("short.csv", index=False)
    assert cli.main(["predict", load.folder, "short.csv", "a.csv", "--to", "out.jsonl"]) == 0
    bad, *good = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (bad["file"], "No row is at" in bad["error"], len(good)) == ("short.csv", True, 2)
    assert cli.main(["predict", load.folder, "short.csv"]) == 1


def test_no_other_output_is_pretended(load):
    with pytest.raises(MlflowException, match="task is forecast, which gives no labels"):
        load().predict(rows(), {"output": "labels"})


@pytest.mark.parametrize("has_example", [False, True])
def test_it_still_forecasts_when_it_is_saved_again(load, has_example):
    model = load(scaling={"y": [{"times": 0.5, "plus": 1, "clip": None}]})
    example = rows() if has_example else None
    mlflow.paddle.save_model(mlflow.paddle.load_model(load.folder), "again", input_example=example)
    again = mlflow.pyfunc.load_model("again")
    assert again.predict(rows())["y"].tolist() == [102, 123]
    for side in ("inputs", "outputs"):
        assert getattr(again.metadata.signature, side) == getattr(model.metadata.signature, side)


def test_other_times(load):
    months = pd.date_range("2024-01-31", periods=6, freq=pd.offsets.MonthEnd())
    weeks = pd.date_range("2024-01-03", periods=6, freq=pd.offsets.Week(2, weekday=2))
    shifts = pd.date_range("2024-01-05 16:00", periods=6, freq=pd.offsets.BusinessHour())
    eastern = pd.DatetimeIndex(HOURS.astype(str) + "+08:00")
    for changes, given, times in (
        ({"step": 5}, range(0, 30, 5), range(0, 30, 5)),
        ({"step": {"offset": "MonthEnd", "n": 1}}, months, months),
        ({"step": {"offset": "Week", "n": 2, "weekday": 2}}, weeks, weeks),
        ({"step": {"offset": "BusinessHour", "n": 1, "start": ["09:00"]}}, shifts, shifts),
        ({}, eastern.astype(str), eastern),
    ):
        found = load(**changes).predict(rows(given))
        assert found.to_dict("list") == {"when": list(times[4:]), "y": [52, 63]}


def test_quantiles_are_named_and_unscaled(load):
    scaling = {"y": [{"times": 0.5, "plus": 1, "clip": None}]}
    found = load(quantiles=["50.0"], scaling=scaling).predict(rows())
    assert found["y@quantile50.0"].tolist() == [102, 123]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            rows()[2:],
            r"Too little history: the model needs 3 rows with values of \['y'\], and got 2",
        ),
        (rows().drop(columns="price"), r"Missing columns \['price'\]"),
        (rows().drop(columns="when"), r"Missing columns \['when'\]"),
        (rows().drop(index=2), "No row is at 2024-03-31 02:00:00.*each of the 3 steps"),
        (rows()[:5], r"No row is at 2024-03-31 05:00:00.*\['price'\].*rows with empty targets"),
        (rows().replace({"y": {3: np.inf}}), "Column 'y' has no finite value at 2024-03-31 02:00"),
        (pd.concat([rows(), rows()]), "has several rows. A request holds one series"),
        (rows("soon"), "Expected dates in column 'when'"),
        (rows(range(6)), "Expected dates in column 'when'"),
        (rows().assign(price="high"), "Expected numbers in column 'price'"),
        (rows()[:0], "Expected a table of recent history"),
        (np.ones((1, 3, 1)), r"Expected a table.*\['when', 'y', 'price'\]"),
    ],
)
def test_a_bad_request_is_told_what_it_lacks(load, table, message):
    with pytest.raises(MlflowException, match=message) as refusal:
        load().predict(table)
    assert refusal.value.error_code == "INVALID_PARAMETER_VALUE"
