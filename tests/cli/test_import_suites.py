"""Folders as later versions of the suites leave them than those that PyPI has."""

import json
import pickle
from pathlib import Path

import numpy as np
import paddle
import pytest

from mlflow_paddle_autolog import cli

OCR_LOG = """\
[2026/01/02 10:00:00] ppocr INFO: epoch: [{epoch}/3], global_step: 9, lr: 0.001, loss: 2.5
[2026/01/02 10:00:01] ppocr INFO: cur metric, precision: 0.9, recall: 0.3, hmean: 0.45, fps: 2.0
[2026/01/02 10:00:02] ppocr INFO: best metric, hmean: 0.45, is_float16: False, precision: 0.9
"""


def text_detector(epoch):
    (folder := Path("output")).mkdir()
    (folder / "train.log").write_text(OCR_LOG.format(epoch=epoch) + str(folder.absolute()))
    (folder / "config.yml").write_text("Metric: {main_indicator: hmean}\n")
    return folder


def object_detector(name, scores):
    for epoch, score in scores.items():
        paddle.save({"metric": np.float64(score), "epoch": epoch}, f"{name}/{epoch - 1}.pdstates")
    if scores:
        best = max(scores, key=scores.get)
        paddle.save({"metric": scores[best], "epoch": best}, f"{name}/best_model.pdstates")
    paddle.save({"weight": np.random.rand(4)}, f"{name}/model_final.pdparams")


def test_paddleocrs_best_score_is_its_main_indicator_and_its_flag_may_stay_unset(store):
    result = {"done_flag": False, "models": {"best": {"score": 0.9}}}
    (text_detector(epoch=3) / "train_result.json").write_text(json.dumps(result))
    assert cli.main(["import", "output"]) == 0
    run = store.run
    assert (run.info.status, run.data.metrics["best_score"]) == ("FINISHED", 0.45)
    assert run.data.params["Metric.main_indicator"] == "hmean"


def test_a_training_that_stopped_before_its_last_epoch(store):
    (text_detector(epoch=2) / "latest.pdparams").write_bytes(b"never opened")
    assert cli.main(["import", "output"]) == 0
    assert (store.run.info.status, store.values("eval_hmean")) == ("KILLED", [0.45])


@pytest.mark.parametrize(("epoch", "status"), [(3, "FINISHED"), (2, "KILLED")])
def test_without_a_log_paddleocrs_checkpoint_says_how_far_it_came(store, said, epoch, status):
    paddle.save({"weight": np.ones(epoch)}, "output/latest.pdparams")
    Path("output/latest.states").write_bytes(pickle.dumps({"epoch": epoch}, protocol=2))
    Path("output/config.yml").write_text("Global: {epoch_num: 3}\n")
    assert cli.main(["import", "output"]) == 0
    assert store.run.info.status == status and "has no train.log" in said[0]


@pytest.mark.parametrize("counted", [(2, 3), (5, 6)])
def test_paddleocrs_steps_go_on_after_a_resume(store, counted):
    lines = []
    for epoch, steps in ((1, (2, 3)), (2, counted)):
        lines.append("ppocr INFO: train dataloader has 3 iters")
        lines += [f"ppocr INFO: epoch: [{epoch}/2], global_step: {n}, loss: 1.5" for n in steps]
    (text_detector(epoch=1) / "train.log").write_text("\n".join(lines))
    Path("output/latest.pdparams").write_bytes(b"never opened")
    assert cli.main(["import", "output"]) == 0
    assert store.steps("loss_step") == [2, 3, 5, 6]


def test_paddledetection_has_scores_but_no_log(store, said):
    object_detector("output", {2: 0.25, 10: 0.5, 12: 0.375})
    assert cli.main(["import", "output"]) == 0
    assert (store.steps("eval_map"), store.values("eval_map")) == ([1, 9, 11], [0.25, 0.5, 0.375])
    assert (store.run.info.status, store.values("best_score")) == ("FINISHED", [0.5])
    assert "has no train.log, so the run has no losses" in said[0]


def test_folders_with_nothing_but_weights_are_told_apart(store, said, capsys):
    object_detector("one", {}), object_detector("other", {})
    assert [cli.main(["import", name]) for name in ("one", "other", "one")] == [0, 0, 0]
    assert len(store.runs()) == 2 and "Already imported" in capsys.readouterr().out
    assert "so the run has no metrics" in said[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_paddleclas_prints_its_settings(store, encoding):
    lines = ["Global : ", "    output_dir : 输出", "Arch : ", "    name : ResNet18"]
    text = "".join(f"[2026/01/02 10:00:00] ppcls INFO: {line}\n" for line in lines)
    (folder := Path("output")).mkdir()
    (folder / "train.log").write_text(text + str(folder.absolute()), encoding, newline="\r\n")
    (folder / "latest.pdparams").write_bytes(b"never opened")
    assert cli.main(["import", "output"]) == 0
    assert store.run.data.params == {"Global.output_dir": "输出", "Arch.name": "ResNet18"}
