"""Inference exports, with nothing beside them or inside the folder of their training."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import exports
import mlflow
import numpy as np
import paddle
import pytest
from mlflow.exceptions import MlflowException
from PIL import Image

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.serving.graphs import graph_file

pytest.importorskip("cv2")
LINE = exports.page("b文a").crop((60, 63, 170, 95))
RED_AND_BLUE = Image.fromarray(np.uint8([[[250, 0, 0]] * 3 + [[0, 0, 250]] * 5] * 4))
SEGMENTER = {"Deploy": {"transforms": [{"type": "Normalize"}], "output_op": "argmax"}}


class Brightest(exports.WithGain):
    def forward(self, x):
        return (x * self.gain).argmax(axis=1).astype("int32")


def segmenter(folder, settings=SEGMENTER):
    names = "model", "deploy.yaml"
    return exports.write(folder, Brightest(), {"x": [None, 3, None, None]}, settings, names)


def saved(folder, **options):
    shutil.rmtree("model", ignore_errors=True)
    mlflow.paddle.save_model(folder, "model", **options)
    return mlflow.pyfunc.load_model("model")


def test_the_command_registers_an_export_once_wherever_it_is_copied(store, said, capsys):
    flags = ["--registered-model-name", store.experiment]
    assert cli.main(["import", str(exports.recognizer("PP-OCRv5_mobile_rec_infer")), *flags]) == 0
    assert (store.run.info.status, store.run.info.run_name) == (
        "FINISHED",
        "PP-OCRv5_mobile_rec_infer",
    )
    [found] = mlflow.pyfunc.load_model(f"models:/{store.experiment}/1").predict([LINE])
    assert (found["text"], said) == ("b文a", [])

    shutil.copytree("PP-OCRv5_mobile_rec_infer", "unpacked/rec")
    assert cli.main(["import", "unpacked", *flags]) == 0
    assert (len(store.runs()), len(store.versions(store.experiment))) == (1, 1)
    assert cli.main(["import", "unpacked", flags[0], other := f"{store.experiment}-other"]) == 0
    assert f"Registered it as models:/{other}/1" in capsys.readouterr().out
    assert len(store.models()) == 1

    if find_spec("paddle2onnx"):
        assert [cli.main(["import", "unpacked", *flags, "--export-onnx"]) for _ in "ab"] == [0, 0]
        assert len(store.versions(store.experiment)) == 2
        model = mlflow.pyfunc.load_model(f"models:/{store.experiment}/2")
        assert (model._model_impl.engine, model.predict([LINE])[0]["text"]) == ("onnx", "b文a")


def test_a_paddleseg_folder_gets_its_model_once_it_has_an_export(store, said, capsys):
    for name in ("best_model", "iter_50", "iter_100"):
        paddle.save({"gain": np.float32([20])}, f"output/{name}/model.pdparams")
    paddle.save({"mIoU": 0.75, "iter": 50}, "output/best_model/model.pdstates")
    Path("output/train.log").write_text(
        "2026-01-02 10:00:00 [INFO]\t[TRAIN] epoch: 2, iter: 90/100, loss: 0.5, lr: 0.01\n"
        "2026-01-02 10:00:01 [INFO]\t[EVAL] #Images: 4 mIoU: 0.7500 Acc: 0.9000\n"
    )
    command = ["import", "output", "--registered-model-name", store.experiment]
    assert cli.main(command) == 0
    assert (store.values("eval_mIoU"), store.values("best_score")) == ([0.75], [0.75])
    assert (store.models(), len(said)) == ([], 1) and "import the folder again" in said[0]
    before = store.run.info

    segmenter("output/inference_model")
    assert [cli.main([*command, "--experiment", "another"]) for _ in "ab"] == [0, 0]
    assert capsys.readouterr().out.count("Added the folder's export") == 1
    assert (store.run.info.status, store.run.info.end_time) == ("FINISHED", before.end_time)
    [version] = store.versions(store.experiment)
    assert (version.run_id, version.source) == (before.run_id, store.model_uri)
    [found] = mlflow.pyfunc.load_model(store.model_uri).predict([RED_AND_BLUE])
    assert found["mask"] == [[0] * 3 + [2] * 5] * 4
    assert mlflow.paddle.load_weights(Brightest(), store.model_uri).gain.item() == 20

    segmenter("output/inference_model", {"Deploy": {"transforms": []}})  # exported anew
    assert cli.main(command) == 0
    assert (len(store.runs()), len(store.versions(store.experiment))) == (1, 2)


class Unrunnable(exports.WithGain):
    def forward(self, x):
        return (x.reshape([1, 1, 7, 11]) * self.gain).argmax(axis=1).astype("int32")


def test_a_trainings_export_that_cannot_run_is_not_registered(store, said, capsys):
    paddle.save({"gain": np.float32([20])}, "output/best_model/model.pdparams")
    inputs, names = {"x": [None, 3, None, None]}, ("model", "deploy.yaml")
    exports.write("output/inference_model", Unrunnable(), inputs, SEGMENTER, names)
    command = ["import", "output", "--registered-model-name", store.experiment]
    assert cli.main(command) == 0
    assert "No model is logged. Paddle" in said[-1] and "cannot run the export" in said[-1]
    assert cli.main(command) == 1 and "cannot run the export" in capsys.readouterr().err
    assert (len(store.runs()), store.versions(store.experiment)) == (1, [])
    assert store.model.status == "FAILED"


def test_paddleseg_trainings_are_told_apart_and_one_that_stopped_is_marked(store):
    for name, iteration in (("whole", 100), ("stopped", 50)):
        paddle.save({"gain": np.float32([iteration])}, f"{name}/iter_{iteration}/model.pdparams")
        Path(name, "config.yaml").write_text("iters: 100")
        assert cli.main(["import", name]) == 0
    assert [run.info.status for run in store.runs()] == ["FINISHED", "KILLED"]


def test_resizing_has_paddlesegs_defaults_unless_the_export_is_paddlexs():
    steps = {"Deploy": {"transforms": [{"type": "Resize", "target_size": [20, 20]}]}}
    model = saved(segmenter("seg", steps), classes=["red", "green", "blue"])
    assert model.predict([RED_AND_BLUE], {"output": "raw"}).shape == (1, 20, 20)
    assert model.predict([RED_AND_BLUE])[0]["labels"] == ["red", "blue"]
    model = saved(segmenter("x", steps | {"Global": {"model_name": "PP-LiteSeg-T"}}))
    assert model.predict([RED_AND_BLUE], {"output": "raw"}).shape == (1, 32, 32)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_folder_from_a_hubs_cache_that_was_saved_on_windows(encoding):
    text = (exports.recognizer("blobs") / "inference.yml").read_text("utf-8")
    Path("blobs/inference.yml").write_text(text, encoding, newline="\r\n")
    Path("blobs/config.json").write_text(json.dumps({"Global": {}}))
    Path("snapshot").mkdir()
    for file in Path("blobs").iterdir():
        Path("snapshot", file.name).symlink_to(file.absolute())
    assert saved("snapshot").predict([LINE])[0]["text"] == "b文a"


def test_a_link_to_another_file_of_the_machine_is_not_followed(said):
    Path("private.yml").write_text("password: hunter2")
    (settings := exports.recognizer() / "inference.yml").unlink()
    settings.symlink_to(Path("private.yml").absolute())
    model = saved("recognizer")
    assert not Path("model/inference.yml").exists()
    assert model.predict(np.zeros((1, 3, 32, 96), "float32")).shape == (1, 48, 4)
    assert len(said) == 1 and "none of inference.yml, infer_cfg.yml" in said[0]


def test_a_dictionary_of_another_size_would_misread(said):
    model = saved(exports.recognizer(characters="abcdefgh"))
    assert "the network has 4 classes, and its dictionary 8 characters" in said[0]
    with pytest.raises(MlflowException, match="takes tensors only"):
        model.predict([LINE])


def diverge():
    (network := Brightest()).gain.set_value(np.float32([np.nan]))
    exports.write("all/rec", network, {"x": [None, 3, None, None]}, None)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-3])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda: exports.detector("all/det"), r"holds 2 exports \(det/inference.pdiparams, rec/"),
        (lambda: Path("all/rec/inference.yml").write_text("a: [1"), "half written or damaged"),
        (lambda: truncate(Path("all/rec/inference.pdiparams")), "inference.pdiparams is cut off"),
        (lambda: truncate(graph_file(Path("all/rec/inference"))), "is unfit"),
        (lambda: graph_file(Path("all/rec/inference")).unlink(), "has no whole export"),
        (diverge, "the training diverged"),
        (lambda: Path("all/MLmodel").touch(), "is an MLflow model already"),
    ],
)
def test_what_is_no_export_is_refused(store, capsys, spoil, reason):
    exports.recognizer("all/rec")
    spoil()
    with pytest.raises(MlflowException, match=reason):
        mlflow.paddle.save_model("all", "model")
    assert (cli.main(["import", "all"]), store.runs()) == (1, [])
    assert capsys.readouterr().err.startswith("mlflow-paddle: ")


@pytest.mark.parametrize("is_in_settings", [True, False])
def test_a_space_in_a_dictionary_file_is_a_letter(is_in_settings):
    folder = exports.recognizer(characters="\u3000b文" * is_in_settings)
    (folder / "label_dict.txt").write_bytes("\u3000\r\nb\r\n文\r\n".encode("utf-8-sig"))
    assert saved(folder).predict([LINE])[0]["text"] == "b文\u3000"


def test_other_settings_or_a_deleted_model_get_a_new_model(store):
    command = ["import", str(exports.detector()), "--registered-model-name", store.experiment]
    assert cli.main(command) == 0
    command += ["--model-config", '{"limit_side_len": 1600}']
    assert [cli.main(command) for _ in "ab"] == [0, 0]
    assert len(store.versions(store.experiment)) == 2
    model = mlflow.pyfunc.load_model(f"models:/{store.experiment}/2")
    assert model.model_config["limit_side_len"] == 1600
    for each in store.models():
        store.client.delete_logged_model(each.model_id)
    assert (cli.main(command), len(store.versions(store.experiment))) == (0, 3)


def test_a_refusal_names_what_is_missing_or_in_the_way(store, capsys):
    Path(folder := exports.detector(), "train.log").write_text("epoch 1\n")
    assert cli.main(["import", str(folder)]) == 1
    assert "has a train.log but no result" in capsys.readouterr().err
    (folder / "inference.pdiparams").unlink()
    with pytest.raises(MlflowException, match=r"inference\.yml, but no `\.pdiparams`"):
        saved(folder)


def test_a_colour_order_in_lower_case_is_read_as_paddleocr_reads_it():
    settings = exports.recognizer() / "inference.yml"
    settings.write_bytes(settings.read_bytes().replace(b"BGR", b"bgr"))
    assert saved(settings.parent).predict([LINE])[0]["text"] == "b文a"
