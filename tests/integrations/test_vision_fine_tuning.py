"""A model's URI in place of a suite's file of pretrained weights."""

from pathlib import Path

import jobs
import mlflow
import numpy as np
import paddle
import pytest
import vision
from front_ends import classification, detection, ocr
from mlflow.exceptions import MlflowException
from training import weights


def inputs_of(run):
    return [each.model_id for each in run.inputs.model_inputs], run.data.tags["paddle.source_model"]


def test_paddleocr_under_the_command(store):
    mlflow.paddle.autolog(registered_model_name=store.experiment, checkpoint=True)
    ocr.run("Optimizer.lr=0.1")
    trained, first, model = ocr.saved("best_accuracy"), store.run.info.run_id, store.model.model_id
    store.client.set_registered_model_alias(store.experiment, "champion", "1")
    tool, uri = (
        vision.checkout("paddleocr") / "tools/train.py",
        f"models:/{store.experiment}@champion",
    )
    changes = f"Global.pretrained_model={uri}", "Optimizer.lr=0.0", "Global.epoch_num=1"
    jobs.command("run", "--no-log-models", tool, "-c", vision.HERE / "lines.yml", "-o", *changes)
    assert (ocr.saved("latest"), inputs_of(store.runs()[1])) == (trained, ([model], uri))

    mlflow.paddle.autolog(log_models=False)
    for path, used in (("model", [model]), ("checkpoints/best", [])):
        Path("output/latest.pdparams").unlink()
        ocr.run(f"Global.pretrained_model={(uri := f'runs:/{first}/{path}')}", *changes[1:])
        assert (ocr.saved("latest"), inputs_of(store.runs()[-1])) == (trained, (used, uri))


def test_paddledetection(store):
    mlflow.paddle.autolog()
    detection.build(epoch=1).train(validate=True)
    uri, model, trainer = store.model_uri, store.model.model_id, detection.build(epoch=1)
    trainer.load_weights(uri)
    saved = paddle.load("output/objects/best_model.pdparams", return_numpy=True)
    assert all(np.array_equal(v, saved[k]) for k, v in trainer.model.state_dict().items())
    mlflow.paddle.autolog(log_models=False)
    trainer.train()
    assert inputs_of(store.runs()[1]) == ([model], uri)

    # As a classifier's weights do, these fill the backbone.
    mlflow.paddle.save_model(backbone := trainer.model.backbone, "backbone", training=True)
    with mlflow.start_run():
        mlflow.log_artifacts("backbone", "backbone")
    (other := detection.build()).load_weights(f"runs:/{store.runs()[2].info.run_id}/backbone")
    assert weights(other.model.backbone) == weights(backbone)


def test_paddleclas_and_what_does_not_fit(store):
    mlflow.paddle.autolog()
    classification.run()
    uri, model = store.model_uri, store.model.model_id
    best = paddle.load("output/PPLCNet_x0_25/best_model.pdparams", return_numpy=True)
    mlflow.paddle.autolog(log_models=False)
    for change in (f"Global.pretrained_model={uri}", f"Arch.pretrained={uri}"):
        engine = classification.build(change)
        assert all(np.array_equal(v, best[k]) for k, v in engine.model.state_dict().items())
    classification.run(change, "Global.epochs=1")
    assert inputs_of(store.runs()[1]) == ([model], uri)

    with pytest.raises(
        MlflowException, match=rf"Cannot start from {uri}. None of its weights fits"
    ):
        ocr.run(f"Global.pretrained_model={uri}")
    with pytest.raises(MlflowException, match=r"Cannot start from models:/nobody/1\..* not found"):
        ocr.run("Global.pretrained_model=models:/nobody/1")
    assert len(store.runs()) == 2


def test_a_single_layer_of_another_network_does_not_pass_for_a_backbone(store):
    from ppdet.modeling.backbones import ResNet
    from ppdet.utils import checkpoint

    mlflow.paddle.autolog()
    other = paddle.nn.Sequential(paddle.nn.Conv2D(3, 64, 7), paddle.nn.BatchNorm2D(64))
    info = mlflow.paddle.log_model(
        other, name="other", input_example=np.zeros((1, 3, 8, 8), "float32")
    )
    with pytest.raises(MlflowException, match="None of its weights fits"):
        checkpoint.load_pretrain_weight(paddle.nn.Sequential(ResNet(18)), info.model_uri)
