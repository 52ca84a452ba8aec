"""A model knows what it does, says so, and still does it after it is loaded and saved again."""

import json
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
from jobs import FIXTURES
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.pyfunc import scoring_server
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import transforms as T
from pictures import CLASSES, classifier, encoded, expected, picture, text, usual
from training import Arrays, Tokens, assert_close, fit, floats, integers, live, mlp, prepared

from mlflow_paddle_autolog.faults import Reporter
from mlflow_paddle_autolog.model.facts import Description, NetworkFacts, facts_of
from mlflow_paddle_autolog.model.network_writer import Source
from mlflow_paddle_autolog.model.save_options import SaveOptions
from mlflow_paddle_autolog.model.writer import write_model
from mlflow_paddle_autolog.serving import tasks
from mlflow_paddle_autolog.serving.spec import read_spec
from mlflow_paddle_autolog.serving.tasks.base import Task
from mlflow_paddle_autolog.serving.tasks.text_lines import TextLines
from mlflow_paddle_autolog.serving.tasks.tokenized_text import TokenizedText

X, PICTURES, LABELS = floats(12, 4), floats(4, 3, 8, 8), {"output": "labels"}


def saved(network, example, path="model", **options):
    mlflow.paddle.save_model(network, path, input_example=example, **options)
    return mlflow.pyfunc.load_model(path)


def saved_again(path="model", **options):
    mlflow.paddle.save_model(mlflow.paddle.load_model(str(path)), "again", **options)
    return mlflow.pyfunc.load_model("again")


def columns(schema):
    return [(column.get("name"), column["type"]) for column in schema.to_dict()]


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


ONE_HOT = np.eye(3, dtype="float32")[integers(3, 12)]
BCE = partial(F.binary_cross_entropy_with_logits, reduction="sum")


@pytest.mark.parametrize(
    ("loss", "last", "told", "task"),
    [
        (BCE, nn.Identity, None, "multilabel"),
        (partial(F.mse_loss, reduction="sum"), nn.Sigmoid, None, "regression"),
        (nn.BCELoss(), nn.Softmax, None, "multiclass"),
        (nn.MSELoss(), nn.Identity, "multiclass", "multiclass"),
        (lambda y, t: (y - t).abs().mean(), nn.Identity, "regression", "regression"),
        (BCE, nn.Identity, "segmentation", "multilabel"),
    ],
)
def test_the_report_and_the_model_have_one_task(store, loss, last, told, task):
    mlflow.paddle.autolog(model_config={"task": told} if told else None)
    network, data = nn.Sequential(nn.Linear(4, 3), last()), Arrays(X, ONE_HOT)
    fit(prepared(network, loss=loss, metrics=None), data, data, epochs=1)
    own_keys = {"multilabel": "f1_micro", "multiclass": "f1_weighted", "regression": "rmse"}
    reported = [
        name for name, key in own_keys.items() if f"evaluation/{key}" in store.run.data.metrics
    ]
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert reported == [served.model_config["task"]] == [task]
    if task == "multilabel":
        assert_close(served.predict(X, {"output": "probabilities"}), sigmoid(live(network, X)))


def focal_loss(scores, labels):
    return F.sigmoid_focal_loss(scores, labels)


@pytest.mark.parametrize(
    ("make", "x", "task"),
    [(mlp, X, "multilabel"), (lambda: nn.Conv2D(3, 3, 1), PICTURES, "multilabel-segmentation")],
)
def test_several_labels_outrank_a_loose_name_of_the_loss(store, make, x, task):
    mlflow.paddle.autolog()
    fit(prepared(make(), loss=focal_loss, metrics=None), Arrays(x, np.ones_like(x[:, :3])))
    assert mlflow.pyfunc.load_model(store.model_uri).model_config["task"] == task


def test_an_earlier_trainings_loss_does_not_decide(store, said):
    mlflow.paddle.autolog(log_models=False)
    fit(prepared(network := nn.Linear(4, 3), loss=BCE, metrics=None), Arrays(X, ONE_HOT))
    assert (saved(network, X).model_config["task"], said) == ("multilabel", [])
    network.bias.set_value(network.bias + 1)  # by a training that nothing records
    saved(network, X, "changed")
    assert len(said) == 1 and "has the `task` of the training that autologging saw last" in said[0]
    with mlflow.paddle.Tracker(network) as tracker:
        tracker.log({"loss": 1})
    assert saved(network, X, "later").model_config["task"] == "auto"


def test_the_report_on_a_loaded_network_applies_no_second_sigmoid(store):
    mlflow.paddle.autolog(log_models=False)
    network, data = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), Arrays(X, ONE_HOT)
    facts_of(network).known = Description("multilabel")
    fit(prepared(network, loss=nn.BCELoss(), metrics=None), data, data, epochs=1)
    chosen = live(network, X) > 0.5
    f1 = 2 * (chosen * ONE_HOT).sum() / (chosen.sum() + ONE_HOT.sum())
    assert store.run.data.metrics["evaluation/f1_micro"] == pytest.approx(f1)


def test_a_network_that_never_ran_at_saving_gives_masks_too():
    network = nn.Sequential(nn.Conv2D(3, 3, 1), nn.Sigmoid())
    for path, timeout in (("unseen", 0), ("seen", 60)):
        found = saved(network, PICTURES, path, export_timeout=timeout).predict(PICTURES, LABELS)
        assert np.array_equal(found, live(network, PICTURES).argmax(1))


def test_a_default_output_that_the_task_lacks_is_not_kept(said):
    served = saved(network := mlp(), X, task="regression", model_config=LABELS)
    assert_close(served.predict(X), live(network, X))
    assert len(said) == 1 and "'labels' of model_config is ignored" in said[0]


class Sequence(nn.Conv2D):
    def forward(self, x):
        return super().forward(x).mean(axis=2).transpose([0, 2, 1])


@pytest.mark.parametrize("make", [lambda: Sequence(3, 5, 1), lambda: nn.Conv2D(3, 5, (8, 1))])
def test_a_sequence_is_no_mask(make):
    served = saved(network := make(), PICTURES)
    with pytest.raises(MlflowException, match=r"one score for each row and class.*tensors"):
        served.predict(PICTURES, LABELS)
    assert_close(served.predict(PICTURES), live(network, PICTURES))


def test_a_loss_for_each_pixel_and_class_gives_a_mask_for_each_class(store):
    mlflow.paddle.autolog()
    network, masks = nn.Conv2D(3, 3, 1), integers(2, 4, 3, 8, 8).astype("float32")
    fit(prepared(network, loss=nn.BCEWithLogitsLoss(), metrics=None), Arrays(PICTURES, masks))
    served, wanted = mlflow.pyfunc.load_model(store.model_uri), live(network, PICTURES) > 0
    assert np.array_equal(served.predict(PICTURES, LABELS), wanted)
    [record] = json.loads(
        json.dumps(served.predict(PICTURES[:1], {"output": "results", "threshold": 1}))
    )
    assert (np.shape(record["mask"]), np.sum(record["mask"]), record["class_ids"]) == (
        (3, 8, 8),
        0,
        [],
    )


def test_such_masks_have_the_pictures_size_and_their_classes():
    network = nn.Conv2D(3, 3, 1)
    network.weight.set_value(np.eye(3, dtype="float32").reshape(3, 3, 1, 1))
    network.bias.set_value(np.full(3, -0.5, "float32"))
    transform = T.Compose([T.Resize((8, 8)), T.ToTensor()])
    served = saved(
        network, PICTURES, transform=transform, classes=list("rgb"), task="multilabel-segmentation"
    )
    [record] = served.predict([np.full((20, 30, 3), (255, 0, 255), "uint8")], {"output": "results"})
    assert np.array_equal(record["mask"], np.ones((20, 30), int) * [[[1]], [[0]], [[1]]])
    assert record["labels"] == ["r", "b"]


def test_such_a_loss_with_one_class_for_each_pixel_gives_one_mask(store):
    def bce_of_indexes(scores, labels):
        return BCE(scores, F.one_hot(labels, 3).transpose([0, 3, 1, 2]))

    mlflow.paddle.autolog()
    network, data = nn.Conv2D(3, 3, 1), Arrays(PICTURES, integers(3, 4, 8, 8))
    fit(prepared(network, loss=bce_of_indexes, metrics=None), data, data)
    found = mlflow.pyfunc.load_model(store.model_uri).predict(PICTURES, LABELS)
    assert np.array_equal(found, live(network, PICTURES).argmax(1))
    assert "evaluation/miou" in store.run.data.metrics


class WithHead(nn.Linear):
    def forward(self, x):
        return {"logits": x[:, :2], "neck": super().forward(x)[..., None, None]}


def test_an_embedding_is_a_vector_and_no_class():
    network = WithHead(4, 6)
    for served in (saved(network, X, task="embedding"), saved_again()):
        assert_close(served.predict(X), X @ network.weight.numpy())
        with pytest.raises(MlflowException, match="task is embedding, which gives no results"):
            served.predict(X, {"output": "results"})


def test_the_users_task_outranks_the_others_or_is_refused(said):
    model = prepared(nn.Linear(4, 3), loss=nn.MSELoss(), metrics=None)
    served = saved(model, X, task="multilabel", model_config={"task": "embedding"})
    assert served.predict(X, LABELS) == [np.flatnonzero(row > 0).tolist() for row in live(model, X)]
    assert (
        saved_again(task="multiclass").predict(X, LABELS).tolist()
        == live(model, X).argmax(1).tolist()
    )
    for task, message in (
        ("segmentation", "no map of a picture"),
        ("ranking", "takes auto, .*'ranking'"),
    ):
        with pytest.raises(MlflowException, match=message):
            saved(model, X, "refused", task=task)
        with pytest.raises(MlflowException, match=message):
            mlflow.pyfunc.load_model("model", model_config={"task": task})
    # Meant for each of a script's networks, it must not cost one of them its model.
    assert (
        saved(model, X, "kept", model_config={"task": "segmentation"}).model_config["task"]
        == "regression"
    )
    assert len(said) == 1 and "'segmentation' of model_config is ignored" in said[0]


class Policy(nn.Linear):
    def __init__(self, act):
        super().__init__(4, 2)
        self.act = act

    def forward(self, x):
        return self.act(super().forward(x))


def test_a_distribution_is_answered_by_its_parameters():
    network = Policy(paddle.distribution.Categorical)
    assert_close(saved(network, X).predict(X), X @ network.weight.numpy())
    network = Policy(lambda mean: (paddle.distribution.Normal(mean, mean.exp()), mean.sum(1)))
    found, mean = saved(network, X, "normal").predict(X), X @ network.weight.numpy()
    assert list(found) == ["output_0_distribution.loc", "output_0_distribution.scale", "output_1"]
    assert_close(found["output_0_distribution.scale"], np.exp(mean))


def test_the_parameters_of_a_wrapped_distribution_are_no_scores():
    kinds = paddle.distribution
    network = Policy(lambda mean: kinds.Independent(kinds.Normal(mean, mean.exp()), 1))
    served = saved(network, X)
    assert_close(served.predict(X)["distribution.loc"], X @ network.weight.numpy())
    with pytest.raises(MlflowException, match="gives other tensors"):
        served.predict(X, {"output": "probabilities"})


class Opaque:
    def __init__(self, scores):
        self.scores = scores


def test_a_model_that_can_give_no_numbers_is_not_ready(store, said, swallowed):
    mlflow.paddle.autolog(log_loops=True, registered_model_name=store.experiment)
    network = Policy(Opaque)
    optimizer = paddle.optimizer.SGD(0.1, parameters=network.parameters())
    with mlflow.start_run():
        network(paddle.to_tensor(X)).scores.mean().backward(), optimizer.step()
    swallowed.clear()
    assert len(said) == 1 and "returns no tensor" in said[0]
    assert "READY" not in [model.status for model in store.models()]
    assert (store.artifacts("weights"), store.versions(store.experiment)) == (
        ["weights/model.pdparams"],
        [],
    )
    with pytest.raises(MlflowException, match="returns no tensor"):
        saved(network, X)


class Letters:
    """A suite's tokenizer, as far as a model uses one."""

    @classmethod
    def from_pretrained(cls, folder):
        (tokenizer := cls()).letters = Path(folder, "letters").read_text()
        return tokenizer

    def tokenize(self, text):
        return [x for x in text if x in self.letters]

    def convert_tokens_to_ids(self, tokens):
        return [self.letters.index(x) for x in tokens]

    def __call__(self, text, **_):
        return {"input_ids": self.convert_tokens_to_ids(self.tokenize(text))}


@pytest.fixture
def text_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "letters", module := ModuleType("letters"))
    module.Letters, network = Letters, Tokens()

    def write_files(folder):
        (folder / "tokenizer").mkdir()
        (folder / "tokenizer/letters").write_text("abc012")

    task = TokenizedText("letters", "Letters", None)
    facts_of(network).known = Description("multilabel", task, write_files=write_files)
    return saved(network, integers(20, 2, 3)), live(network, np.int64([[3, 4, 5], [3, 3, 4]]))


def over_http(served, body, kind="application/json"):
    body = body if isinstance(body, str) else json.dumps(body)
    answer = scoring_server.invocations(body, kind, served, served.metadata.get_input_schema())
    return pd.DataFrame(json.loads(answer.response)["predictions"])


def test_a_text_model_says_that_it_takes_text_and_keeps_its_tokenizer(text_model):
    (served, wanted), texts = text_model, ["012", "001"]
    for model in (served, saved_again()):
        assert columns(model.metadata.signature.inputs) == [("text", "string")]
        for data in (
            texts,
            {"text": texts},
            pd.DataFrame({"id": [7, 8], "text": texts}),
            [{"text": x} for x in texts],
            np.int64([[3, 4, 5], [3, 3, 4]]),
        ):
            assert_close(model.predict(data), wanted)
        assert_close(over_http(model, "text\n012\n001\n", "text/csv"), wanted)
        assert_close(model.predict(texts, {"output": "probabilities"}), sigmoid(wanted))


def test_a_text_model_takes_its_own_signature_and_text_as_its_example(store, text_model):
    mlflow.paddle.autolog(log_loops=True, log_models=False)
    network, known = Tokens(), facts_of(mlflow.paddle.load_model("model")).known
    optimizer = paddle.optimizer.SGD(0.1, parameters=network.parameters())
    with mlflow.start_run():
        network(paddle.to_tensor(integers(20, 2, 3))).mean().backward(), optimizer.step()
    facts_of(network).known = Description("multilabel", known.task, write_files=known.write_files)
    for path, example, signature in (
        ("table", pd.DataFrame({"text": ["012"]}), None),
        ("list", ["012"], None),
        ("signature", None, text_model[0].metadata.signature),
    ):
        found = saved(network, example, path, signature=signature).predict({"text": ["012"]})
        assert_close(found, live(network, np.int64([[3, 4, 5]])))


def without_patches(path):
    """As under an MLflow that has renamed the two private functions which the loader wraps."""
    model = Model.load(path)
    model.flavors["python_function"]["loader_module"] = model.flavors["python_function"][
        "loader_module"
    ].removesuffix(".self_checked")
    model.save(f"{path}/MLmodel")
    return mlflow.pyfunc.load_model(path)


def test_what_a_signature_says_passes_mlflows_own_enforcement(text_model):
    assert_close(over_http(without_patches("model"), {"inputs": ["012", "001"]}), text_model[1])
    network, images = classifier(), [picture(1), picture(2)]
    served = saved(network, floats(2, 3, 12, 12), "pictures", transform=usual(), classes=CLASSES)
    assert columns(served.metadata.signature.inputs) == [("image", "binary")]
    tensors = floats(2, 3, 12, 12)
    assert_close(over_http(served, {"inputs": tensors.tolist()}), live(network, tensors))
    records = [{"image": text(encoded(image))} for image in images]
    found = over_http(without_patches("pictures"), {"dataframe_records": records})
    assert_close(found, expected(network, usual(), images))


def test_named_columns_stay_named_and_take_fractions():
    network, table = mlp(), pd.DataFrame(integers(9, 3, 4), columns=list("abcd"))
    for served in (saved(network, table), saved_again()):
        assert columns(served.metadata.signature.inputs) == [(name, "double") for name in "abcd"]
        found = over_http(served, "d,c,b,a\n4,3,2,1.5\n", "text/csv")
        assert_close(found, live(network, np.float32([[1.5, 2, 3, 4]])))


def test_params_beside_the_example_are_the_defaults():
    served = saved(network := mlp(), (X, LABELS))
    assert served.predict(X).tolist() == live(network, X).argmax(1).tolist()


def test_a_decoder_survives_saving_again():
    network = nn.Sequential(Sequence(3, 3, 1), nn.Softmax())
    facts_of(network).known = Description(task=TextLines("ab"), defaults={"output": "results"})
    first, again = saved(network, PICTURES), saved_again()
    assert set(first.predict(PICTURES)[0]) == {"text", "score"}
    assert again.predict(PICTURES, LABELS) == first.predict(PICTURES, LABELS)
    assert again.metadata.signature.outputs == first.metadata.signature.outputs


FORECAST = {
    "time": "t",
    "step": 1,
    "history": 3,
    "skip": 0,
    "horizon": 2,
    "columns": {"past_target": ["y"]},
    "quantiles": [],
    "scaling": {},
}
TOKENIZER = {"path": "tokenizer", "module": "m", "max_length": 9}
WINDOWS = {"columns": ["a"], "group_column": None, "time_column": "t", "length": 4, "scaler": None}


@pytest.mark.parametrize(
    ("keys", "task"),
    [
        ({}, {"name": "multiclass"}),
        ({"activation": "sigmoid"}, {"name": "multilabel"}),
        ({"forecast": FORECAST}, {"name": "forecast", **FORECAST}),
        ({"decoder": {"kind": "boxes"}}, {"name": "boxes"}),
        (
            {"decoder": {"kind": "text", "characters": "ab", "right_to_left": True}},
            {"name": "text-lines", "characters": "ab", "right_to_left": True},
        ),
        (
            {"decoder": {"kind": "polygons", "settings": {"thresh": 0.3}}},
            {"name": "text-regions", "decoding": {"thresh": 0.3}},
        ),
        (
            {"preprocessor": {"kind": "tokenizer", "class": "C", **TOKENIZER}},
            {
                "name": "tokenized-text",
                "class_name": "C",
                "inner": {"name": "multiclass"},
                **TOKENIZER,
            },
        ),
        (
            {"preprocessor": {"kind": "time_series", **WINDOWS}},
            {"name": "series-windows", "inner": {"name": "multiclass"}, **WINDOWS},
        ),
    ],
)
def test_the_keys_of_older_formats_become_a_task(tmp_path, keys, task):
    model = Model.load(FIXTURES / "model_v2_paddle2")
    model.flavors["paddle"] |= {**keys, "files": {}}
    model.save(tmp_path / "MLmodel")
    found = read_spec(tmp_path).task
    assert found.as_data().items() >= task.items() and tasks.from_data(task) == found


def test_a_task_may_run_two_networks(tmp_path, monkeypatch):
    class Chain(Task):
        def predict(self, request, model, config):
            return model.networks["second"].run(model.network.run([request]))[0]

    Chain.name = "chain"
    monkeypatch.setitem(tasks.BY_NAME, "chain", Chain)
    first, second = (
        mlp(),
        paddle.Model(nn.Linear(3, 2), paddle.static.InputSpec([None, 3], name="x")),
    )
    source, others = (
        Source(first, NetworkFacts(Description(task=Chain()))),
        {"second": Source(second, NetworkFacts())},
    )
    write_model(tmp_path / "model", source, SaveOptions(input_example=X), Reporter(), others)
    mlflow.paddle.save_model(mlflow.paddle.load_model("model"), "again")
    for path in ("model", "again"):
        assert_close(mlflow.paddle._load_pyfunc(path).predict(X), live(second, live(first, X)))
    (tmp_path / "again/networks/second/model.pdiparams").write_bytes(b"cut")
    with pytest.raises(MlflowException, match=r"networks/second/model\.pdiparams is truncated"):
        mlflow.paddle._load_pyfunc("again")
