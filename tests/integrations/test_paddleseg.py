import re
import sys
from pathlib import Path

import mlflow
import paddle
import pytest
from pictures import picture
from training import assert_close, floats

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
    assert set(store.run.data.metrics) == by_interval | by_evaluation | {"best_value", "best_step"}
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


def test_the_averaged_model_has_keys_of_its_own(store):
    mlflow.paddle.autolog(log_models=False)
    segmentation.run(segmentation.Segmenter(), use_ema=True)
    assert store.steps("eval_miou") == store.steps("eval_ema_miou") == [3, 6]


def test_a_training_too_short_to_report_has_a_model(store):
    mlflow.paddle.autolog()
    segmentation.run(segmentation.Segmenter(), iters=1, val_dataset=None)
    assert mlflow.pyfunc.load_model(store.model_uri).predict(floats(1, 3, 8, 8)).shape == (
        1,
        2,
        8,
        8,
    )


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
    before = module.train.__code__, module.evaluate, module.calculate_eta
    mlflow.paddle.autolog(log_models=False)
    segmentation.run(segmentation.Segmenter(), iters=2)
    mlflow.paddle.autolog(disable=True)
    assert (module.train.__code__, module.evaluate, module.calculate_eta) == before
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
