import sys

import mlflow
import numpy as np
import pytest
from pictures import CLASSES, classifier, encoded, expected, picture, text, usual
from training import Arrays, TwoInputs, assert_close, fit, floats, integers, live, prepared

sql = pytest.importorskip("pyspark.sql")


@pytest.fixture
def spark(monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    session = builder.getOrCreate()
    yield session
    session.stop()


def test_batch_scoring_matches_the_network(store, spark):
    mlflow.paddle.autolog()
    numbers, ids = floats(8, 4), integers(20, 8, 5)
    tabular = fit()
    two_inputs = fit(prepared(TwoInputs()), Arrays(numbers, ids, integers(3, 8, 1)))
    first, second = (
        mlflow.pyfunc.spark_udf(spark, f"models:/{m.model_id}") for m in store.models()
    )

    def scored(frame, column):
        return [row[0] for row in frame.select(column).collect()]

    rows = [(0.5, 7, 0.25, 3), (1.5, 9, 2.0, 4), (0.0, 1, 1.0, 2)]
    frame = spark.createDataFrame(rows, list("abcd"))
    for column in (first(*"abcd"), first(sql.functions.struct(*"abcd"))):
        assert_close(scored(frame, column), live(tabular, np.float32(rows)))
    frame = spark.createDataFrame(
        zip(numbers.tolist(), ids.tolist(), strict=True), ["numbers", "ids"]
    )
    assert_close(scored(frame, second("numbers", "ids")), live(two_inputs, numbers, ids))


def test_pictures_to_labels(spark):
    network, images = classifier(), [picture(seed, (20 + seed, 30)) for seed in range(5)]
    mlflow.paddle.save_model(
        network, "model", input_example=floats(2, 3, 12, 12), transform=usual(), classes=CLASSES
    )
    label = mlflow.pyfunc.spark_udf(spark, "model", "string", params={"output": "labels"})
    raw = mlflow.pyfunc.spark_udf(spark, "model", "array<float>")
    rows = [(encoded(i), text(encoded(i)), np.asarray(i).tolist()) for i in images]
    frame = spark.createDataFrame(rows, ["content", "text", "pixels"])
    found = frame.select(label("content"), raw("text"), raw("pixels")).collect()
    wanted = expected(network, usual(), images)
    assert [row[0] for row in found] == [CLASSES[index] for index in wanted.argmax(1)]
    assert_close([row[1:] for row in found], np.stack([wanted, wanted], axis=1))
