import gc
import json
import re
import sys
import weakref
from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pytest
import yaml
from pictures import picture
from training import Arrays, assert_close, floats

pytest.importorskip("paddleseg")
from front_ends import segmentation


@pytest.mark.parametrize("use_vdl", [False, True])
def test_metrics_params_and_the_best_model(store, capsys, use_vdl):
    mlflow.paddle.autolog(log_visualdl=True)
    paddle.seed(0)
    # Learns until the first evaluation and then unlearns, so that the best model is not the last.
    rate = paddle.optimizer.lr.PiecewiseDecay([3], [0.5, -2.0])
    segmentation.run(segmentation.Segmenter(), rate=rate, use_vdl=use_vdl)
    printed = capsys.readouterr().out

    expected = {"iters": "6", "batch_size": "2", "optimizer_name": "SGD", "loss_name": "PixelLoss"}
    assert store.run.data.params.items() >= expected.items()
    by_interval = {
        "loss",
        "lr",
        "batch_cost",
        "reader_cost",
        "eta_seconds",
        "samples_per_sec",
        "epoch",
    }
    by_evaluation = {f"eval_{n}" for n in ("miou", "acc", "kappa", "iou_class_0", "iou_class_1")}
    best = {f"best/{key}" for key in [*by_evaluation, "step"]} | {"best_value", "best_step"}
    found = store.run.data.metrics
    assert set(found) == by_interval | by_evaluation | best | {"evaluation/miou"}
    assert found["evaluation/miou"] == pytest.approx(found["best_value"])
    assert store.artifacts("evaluation") == ["evaluation/iou.png", "evaluation/per_class.csv"]
    assert all(store.steps(key) == [2, 4, 6] for key in by_interval)
    assert all(store.steps(key) == [3, 6] for key in by_evaluation)
    for key, label in (("loss", "loss"), ("eval_miou", "mIoU"), ("eval_kappa", "Kappa")):
        assert [f"{value:.4f}" for value in store.values(key)] == re.findall(
            rf" {label}: ([-\d.]+)", printed
        )

    assert store.run.data.metrics["best_step"] == 3
    assert [point.step for point in store.model.metrics if point.key == "eval_miou"] == [3]
    best = segmentation.Segmenter()
    best.set_state_dict(paddle.load("output/iter_3/model.pdparams"))
    best.eval()
    images = floats(1, 3, 12, 20)
    found = mlflow.pyfunc.load_model(store.model_uri).predict(images)
    assert_close(found, best(paddle.to_tensor(images))[0].numpy())


def test_use_multilabel_gives_a_mask_for_each_class(store):
    """The flag of `tools/train.py` reaches the loop in `test_config`."""
    mlflow.paddle.autolog()
    network, images = segmentation.Segmenter(), floats(2, 3, 8, 8)
    segmentation.run(network, val_dataset=None, test_config={"use_multilabel": True})
    network.eval()
    found = mlflow.pyfunc.load_model(store.model_uri).predict(images, {"output": "labels"})
    assert np.array_equal(found, network(paddle.to_tensor(images))[0].numpy() > 0)


def test_the_averaged_model_has_keys_of_its_own(store):
    mlflow.paddle.autolog(log_models=False)
    segmentation.run(segmentation.Segmenter(), use_ema=True)
    assert store.steps("eval_miou") == store.steps("eval_ema_miou") == [3, 6]


@pytest.mark.parametrize("kind", [segmentation.Segmenter, segmentation.SegmenterWithLoss])
def test_a_training_too_short_to_report_has_a_model(store, kind):
    mlflow.paddle.autolog()
    segmentation.run(kind(), iters=1, val_dataset=None)
    assert [each.dataset.name for each in store.run.inputs.dataset_inputs] == ["Pictures (train)"]
    assert mlflow.pyfunc.load_model(store.model_uri).predict(floats(1, 3, 8, 8)).shape == (
        1,
        2,
        8,
        8,
    )


def test_a_network_with_its_own_loss_is_followed_past_the_last_report(store, said):
    mlflow.paddle.autolog()
    segmentation.run(network := segmentation.SegmenterWithLoss(), iters=5, val_dataset=None)
    assert (store.steps("loss"), store.steps("loss_1"), said) == ([2, 4], [2, 4], [])
    assert [model.step for model in store.run.outputs.model_outputs] == [5]
    network.eval()
    images = floats(1, 3, 12, 20)
    found = mlflow.pyfunc.load_model(store.model_uri).predict(images)
    assert_close(found, network(paddle.to_tensor(images))[0].numpy())


def test_a_checkouts_version_is_no_cause_for_a_warning(store, said, monkeypatch):
    monkeypatch.setattr("paddleseg.__version__", "0.0.0.dev0")
    mlflow.paddle.autolog(log_models=False, disable_for_unsupported_versions=True)
    segmentation.run(segmentation.Segmenter())
    assert (store.steps("loss"), said) == ([2, 4, 6], [])


@pytest.mark.parametrize(
    ("renamed", "losses", "evaluations", "models"),
    [
        (["add_profiler_step"], [2, 4, 6], [3, 6], ["READY"]),
        (["calculate_eta"], [], [3, 6], ["READY"]),
        (["evaluate"], [2, 4, 6], [], ["READY"]),
        (["add_profiler_step", "calculate_eta", "evaluate"], [], [], []),
    ],
)
def test_a_loop_that_calls_other_functions_is_one_warning_and_trains_on(
    store, said, monkeypatch, renamed, losses, evaluations, models
):
    mlflow.paddle.autolog(disable=True)
    expected = segmentation.train()
    module = sys.modules["paddleseg.core.train"]
    for name in renamed:
        owner = module if hasattr(module, name) else module.train_profiler
        monkeypatch.setattr(owner, f"new_{name}", getattr(owner, name), raising=False)
    code = module.train.__code__
    names = tuple(f"new_{name}" if name in renamed else name for name in code.co_names)
    monkeypatch.setattr(module.train, "__code__", code.replace(co_names=names))
    monkeypatch.setattr("paddleseg.__version__", "0.0.0.dev0")
    mlflow.paddle.autolog()
    found = segmentation.train()
    mlflow.paddle.autolog(disable=True)

    np.testing.assert_equal(found, expected)
    assert len(said) == 1 and re.findall(r"`(\w+)`", said[0]) == renamed
    assert (store.run.info.status, store.run.data.params["iters"]) == ("FINISHED", "6")
    assert (store.steps("loss"), store.steps("eval_miou")) == (losses, evaluations)
    logged = store.client.search_logged_models([store.run.info.experiment_id])
    assert [model.status for model in logged] == models


def test_a_loop_with_other_variables_is_one_warning_that_names_one(
    store, said, swallowed, monkeypatch
):
    mlflow.paddle.autolog(disable=True)
    code = segmentation.paddleseg_train.__code__
    names = tuple(name.replace("avg_train_reader_cost", "reading") for name in code.co_varnames)
    monkeypatch.setattr(segmentation.paddleseg_train, "__code__", code.replace(co_varnames=names))
    mlflow.paddle.autolog()
    segmentation.run(segmentation.Segmenter())
    mlflow.paddle.autolog(disable=True)
    assert (
        len(said) == 1 and "`avg_train_reader_cost` of paddleseg.core.train is missing" in said[0]
    )
    assert (store.steps("eval_miou"), store.model.status) == ([3, 6], "READY")
    swallowed.clear()


def test_switching_off_leaves_paddleseg_as_it_was(store):
    module = sys.modules["paddleseg.core.train"]

    def patched():
        profiler_step = module.train_profiler.add_profiler_step
        build = segmentation.SegBuilder.model.func
        return module.train.__code__, module.evaluate, module.calculate_eta, profiler_step, build

    before = patched()
    mlflow.paddle.autolog(log_models=False)
    segmentation.run(segmentation.Segmenter(), iters=2)
    mlflow.paddle.autolog(disable=True)
    assert patched() == before
    assert store.steps("loss") == [2]


def test_the_model_takes_pictures_and_gives_paddlesegs_own_masks(store):
    from paddleseg import transforms as T
    from paddleseg.core import infer
    from paddleseg.datasets import Dataset

    for number in range(4):
        picture(number, (18 + number, 26)).save(f"{number}.jpg")
        picture(number, (18 + number, 26)).convert("1").convert("L").point(bool).save(
            f"{number}.png"
        )
    Path("list.txt").write_text("".join(f"{number}.jpg {number}.png\n" for number in range(4)))

    def data(mode, *steps):
        paths = {f"{mode}_path": "list.txt"}
        return Dataset(mode=mode, dataset_root=".", transforms=list(steps), num_classes=2, **paths)

    train = data("train", T.RandomPaddingCrop((8, 8)), T.Normalize())
    steps = T.ResizeByLong(20), T.Resize((16, 12), keep_ratio=True), T.Padding((16, 16))
    test = data("val", *steps, T.Normalize())
    mlflow.paddle.autolog()
    segmentation.run(segmentation.Segmenter(), train_dataset=train, val_dataset=test, iters=3)

    network = mlflow.paddle.load_weights(segmentation.Segmenter(), store.model_uri)
    network.eval()
    files = [Path(f"{number}.jpg") for number in range(4)]
    results = mlflow.pyfunc.load_model(store.model_uri).predict(files, {"output": "results"})
    for number, result in enumerate(results):
        sample = test[number]
        mask, _ = infer.inference(
            network, paddle.to_tensor(sample["img"][None]), sample["trans_info"]
        )
        assert result["mask"] == mask.numpy()[0, 0].tolist() and len(result["mask"]) == 18 + number


def config_params(run):
    return {key: value for key, value in run.data.params.items() if key.startswith("config.")}


def test_the_resolved_config_is_logged_beside_the_other_params(store, said):
    mlflow.paddle.autolog(log_models=False)
    builder = segmentation.builder(learning_rate=0.05, opts=["optimizer.weight_decay=0.001"])
    segmentation.run(**segmentation.parts(builder), iters=2)

    settings = dict(builder.config.dic)
    assert settings.pop("api_key") == "hunter2"
    assert yaml.safe_load(store.file("config.yaml").read_text()) == settings
    expected = {
        "iters": "2",
        "learning_rate": "0.05",
        "config.iters": "100",
        "config.model.type": "ConfiguredSegmenter",
        "config.lr_scheduler.learning_rate": "0.05",
        "config.optimizer.weight_decay": "0.001",
    }
    assert store.run.data.params.items() >= expected.items()
    assert "hunter2" not in str(store.run.data.params) and said == []


@pytest.mark.parametrize("is_subclass", [False, True])
def test_a_config_that_was_built_before_autolog_is_found(store, is_subclass):
    class Own(segmentation.SegBuilder):
        pass

    mlflow.paddle.autolog(disable=True)
    builder = segmentation.builder(Own if is_subclass else segmentation.SegBuilder)
    parts = segmentation.parts(builder)
    mlflow.paddle.autolog(log_models=False)
    assert "val_dataset" not in vars(builder)
    segmentation.run(**parts, iters=2)
    assert store.run.data.params["config.iters"] == "100"


def test_the_config_under_the_run_command_which_autologs_before_the_import(store):
    script = jobs.script("""
        import sys
        assert "paddleseg" not in sys.modules
        from front_ends import segmentation
        segmentation.run(**segmentation.parts(segmentation.builder(iters=7)), iters=2)
    """)
    jobs.command("run", script)
    assert yaml.safe_load(store.file("config.yaml").read_text())["iters"] == 7
    assert store.run.data.params["config.iters"] == "7"


def test_a_training_gets_only_the_config_that_built_it(store):
    mlflow.paddle.autolog(log_models=False)
    first, second = (segmentation.parts(segmentation.builder(iters=n)) for n in (7, 8))
    mlflow.paddle.autolog(log_models=False)
    own_optimizer = paddle.optimizer.Adam(parameters=first["network"].parameters())
    for parts in (
        first,
        second,
        {"network": segmentation.Segmenter()},
        first | {"optimizer": own_optimizer},
        first | {"train_dataset": second["train_dataset"]},
    ):
        segmentation.run(**parts, iters=1, val_dataset=None)
    runs = store.runs()
    assert [config_params(run).get("config.iters") for run in runs[:2]] == ["7", "8"]
    assert len(runs) == 5
    for run in runs[2:]:
        files = [file.path for file in store.client.list_artifacts(run.info.run_id)]
        assert not config_params(run) and "config.yaml" not in files


def test_remembering_a_config_keeps_nothing_alive():
    mlflow.paddle.autolog()
    builder = segmentation.builder()
    watched = list(map(weakref.ref, [builder.config, *segmentation.parts(builder).values()]))
    del builder
    gc.collect(), gc.collect()  # the config is let go when its parts are collected
    assert [each() for each in watched] == [None] * 4


def test_a_network_or_its_backbone_starts_from_a_models_uri(store):
    from paddleseg.utils import load_entire_model, utils

    mlflow.paddle.autolog()
    segmentation.run(segmentation.Segmenter())
    best = paddle.load("output/best_model/model.pdparams", return_numpy=True)
    uri, model, whole, other = (
        store.model_uri,
        store.model,
        *(segmentation.Segmenter() for _ in "ab"),
    )
    load_entire_model(whole, uri)
    utils.load_pretrained_model(other.body, uri)
    for network in (whole, other):
        assert all(np.array_equal(v, best[k]) for k, v in network.state_dict().items())
    mlflow.paddle.autolog(log_models=False)
    segmentation.run(other)
    assert [each.model_id for each in store.runs()[1].inputs.model_inputs] == [model.model_id]


def test_an_exports_steps_give_what_paddlesegs_own_do():
    from paddleseg import transforms as T

    from mlflow_paddle_autolog.model.exports.picture_steps import images_of
    from mlflow_paddle_autolog.serving import pictures, transforms

    picture(size=(53, 37)).save("sent.png")
    for step in (
        {"type": "Resize", "target_size": [24, 16]},
        {"type": "Resize", "target_size": [24, 40], "keep_ratio": True, "size_divisor": 8},
        {"type": "ResizeByShort", "short_size": 20},
        {"type": "ResizeByLong", "long_size": 20},
        {"type": "LimitLong", "max_long": 30},
        {"type": "Padding", "target_size": [70, 60]},
    ):
        images = images_of({"Deploy": {"transforms": [step, {"type": "Normalize"}]}})
        pixels = pictures.decode(Path("sent.png"), images["reading"], 10**6)
        own = getattr(T, step.pop("type"))(**step)
        expected = T.Compose([own, T.Normalize()])({"img": "sent.png"})["img"]
        assert_close(transforms.apply(images["steps"], pixels, 10**6)[0], expected)


def test_the_worst_masks_val_py_and_evaluate(store, said):
    mlflow.paddle.autolog(log_samples=2)
    segmentation.run(segmentation.Segmenter())
    table = json.loads(store.file("evaluation/samples/worst.json").read_bytes())
    assert (len(table["data"]), table["columns"][1:4]) == (2, ["input", "label", "prediction"])
    code = """
        import argparse, sys
        from front_ends import segmentation
        from paddleseg.core import evaluate
        from paddleseg.utils import load_entire_model

        def main(args):
            load_entire_model(network := segmentation.Segmenter(), args.model_path)
            evaluate(network, segmentation.Pictures("val"))

        main(argparse.Namespace(model_path=sys.argv[1]))
    """
    jobs.command("run", jobs.script(code), store.model_uri, MLFLOW_TRACKING_URI=store.uri)
    trained, run = store.runs()
    assert run.data.params["model_path"] == store.model_uri
    theirs = run.data.metrics
    assert (
        theirs["eval_miou"] == theirs["evaluation/miou"] == trained.data.metrics["best/eval_miou"]
    )
    dataset = segmentation.Pictures("val")
    ours = mlflow.paddle.evaluate(
        store.model_uri, Arrays(dataset.images, dataset.images[:, 0] > 0)
    ).metrics
    for key in ("miou", "acc", "kappa"):
        assert ours[key] == pytest.approx(theirs[f"eval_{key}"])
    assert said == []
