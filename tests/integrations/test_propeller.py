import mlflow
import pytest
from training import assert_close, floats

pytest.importorskip("propeller")
from front_ends.ernie_propeller import Regression, data, learnt, propeller, settings


@pytest.mark.parametrize("exporter", ["BestInferenceModelExporter", "BestExporter"])
def test_train_and_eval(store, exporter):
    mlflow.paddle.autolog()
    seen = []

    def only_the_second_is_better(old, new):
        seen.append((learnt(), float(new["dev"]["loss"])))
        return len(seen) == 1

    hooks = []
    propeller.train.train_and_eval(
        model_class_or_model_fn=Regression,
        train_dataset=data(batches=9),
        eval_dataset={"dev": data(1), "test": data(2)},
        exporters=[getattr(propeller.train.exporter, exporter)("best", only_the_second_is_better)],
        train_hooks=hooks,
        **settings(),
    )
    assert len(hooks) == 1  # propeller's own
    params = store.run.data.params
    assert (params["learning_rate"], params["run_config.max_steps"]) == ("0.1", "6")
    assert store.steps("mean_prediction") == [0, 2, 4, 6]
    assert store.steps("eval_dev_loss") == store.steps("eval_test_loss") == [2, 4, 6]
    assert store.values("eval_dev_loss")[1:] == [loss for _, loss in seen]
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert_close(served.predict(floats(5, 3)), floats(5, 3) @ seen[0][0])
    assert served.metadata.signature.outputs
    [exported] = mlflow.artifacts.list_artifacts(f"{store.model.artifact_location}/exports")
    assert exported.path.endswith(exporter)


def test_warm_start_settings(store):
    propeller.train.Learner(Regression, **settings("first")).train(data(batches=200))
    mlflow.paddle.autolog()
    start = propeller.WarmStartSetting(predicate_fn=lambda variable: False, from_dir="first")
    propeller.train.Learner(Regression, warm_start_setting=start, **settings()).train(data())
    assert store.run.data.params["warm_start.from_dir"] == "first"
    assert store.run.data.params["warm_start.predicate_fn"].endswith("<lambda>")
