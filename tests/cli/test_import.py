import json
import pickle
import shutil
from datetime import datetime
from pathlib import Path

import mlflow
import numpy as np
import pytest
from paddlex_folders import EXPECTED, SCALED, SERIES, finished_folder
from training import assert_close

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.integrations.paddlex.train_log import TrainLog


@pytest.fixture
def folder(store):
    return finished_folder("output")


def edit_result(folder, **changes):
    path = folder / "train_results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_finished_folder_becomes_one_run(folder, store, capsys):
    (folder / "labels.txt").write_text("0 walk\n")
    (folder / "best_accuracy.pdparams.tar").write_bytes(b"never opened")
    edit_result(folder, label_dict="labels.txt")
    assert cli.main(["import", "output", "--run-name", "old"]) == 0
    assert cli.main(["import", str(shutil.copytree(folder, "moved"))]) == 0
    assert "Already imported" in capsys.readouterr().out

    run = store.run
    assert (run.info.status, run.info.run_name, run.data.params["seq_len"]) == (
        "FINISHED",
        "old",
        "16",
    )
    assert run.info.start_time == datetime(2026, 12, 25, 2, 51, 35).timestamp() * 1000 + 647
    assert run.info.end_time - run.info.start_time == 1691
    assert store.steps("loss_step") == [0, 1, 2, 3]
    assert (store.values("loss"), store.values("eval_acc")) == ([0.910793, 0.763048], [0.25, 0.25])
    assert run.data.metrics["best_score"] == 0.25
    assert mlflow.paddle.history(run.info.run_id).epoch["step"].tolist() == [1, 3]
    assert store.artifacts() == [
        "best_accuracy.pdparams.tar",
        "labels.txt",
        "score.json",
        "train.log",
        "train_results.json",
    ]
    served = mlflow.pyfunc.load_model(store.model_uri)
    assert_close(
        served.predict(SERIES.sort_values("time", ascending=False, kind="stable")), EXPECTED
    )
    dated = SERIES.assign(time=[f"2024/1/{time + 1}" for time in SERIES["time"]])
    assert_close(served.predict(dated.to_dict("records")), EXPECTED)
    assert_close(served.predict({"features": SCALED, "pad_mask": np.ones((2, 16))}), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "gb18030"])
def test_files_saved_on_windows(folder, store, encoding):
    for path in [*folder.glob("*.*"), folder / "inference/inference.yml"]:
        text = path.read_text().replace("TSCLSDataset", "数据")
        path.write_text(text, encoding=encoding, newline="\r\n")
    assert cli.main(["import", "output"]) == 0
    assert (store.run.data.params["dataset.name"], store.values("loss")) == (
        "数据",
        [0.910793, 0.763048],
    )
    assert_close(mlflow.pyfunc.load_model(store.model_uri).predict(SERIES), EXPECTED)
    assert mlflow.models.get_model_info(store.model_uri).signature.outputs


def test_a_log_that_ends_with_its_last_lines_again(folder, store):
    log = (folder / "train.log").read_text()
    (folder / "train.log").write_text(log + log[log.index("0.952858") :])
    assert cli.main(["import", "output"]) == 0
    assert (store.steps("loss_step"), store.steps("loss")) == ([0, 1, 2, 3], [0, 1])


def test_weights_and_labels_that_the_result_file_keeps_apart(folder, store):
    (folder / "best.pdparams").write_bytes(b"never opened")
    (folder / "label_dict.txt").write_text("0 walk\n")
    edit_result(folder, label_dict="", models={"best": {"pdparams": "best.pdparams"}})
    assert cli.main(["import", "output"]) == 0
    assert store.file("best.pdparams").read_bytes() == b"never opened"
    model = Path(mlflow.artifacts.download_artifacts(store.model_uri))
    assert (model / "label_dict.txt").read_text() == "0 walk\n"


def test_a_score_written_as_text(folder, store):
    edit_result(folder, models={"best": {"score": "0.75"}})
    assert cli.main(["import", "output"]) == 0
    assert store.run.data.metrics["best_score"] == 0.75


def test_a_failed_training_beside_an_older_success(folder, store):
    failure = {"done_flag": False, "err_type": "ValueError", "err_msg": "no such column"}
    (folder / "train_result.json").write_text(json.dumps(failure))
    assert cli.main(["import", "output"]) == 0
    assert (store.run.info.status, store.model.status) == ("FAILED", "FAILED")
    assert store.run.data.tags["paddle.error"] == "ValueError: no such column"
    assert "best_score" not in store.run.data.metrics


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("was_unpickled").resolve(),)


def test_nothing_is_unpickled_and_no_path_leads_outside(folder, store):
    Path("private.txt").write_text("private")
    for name in ("inference/scaler.pkl", "inference/inference.pdiparams.info"):
        (folder / name).write_bytes(pickle.dumps(Touches()))
    (folder / "label_dict.txt").symlink_to(Path("private.txt").resolve())
    edit_result(folder, label_dict="../private.txt")
    with open(folder / "config.yaml", "a") as config:
        config.write("hook: !!python/object/apply:os.mkdir [was_unpickled]\n")
    assert cli.main(["import", "output"]) == 0
    assert (Path("was_unpickled").exists(), store.model.status) == (False, "READY")
    assert not [
        p for p in Path("artifacts").rglob("*") if p.is_file() and p.read_bytes() == b"private"
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "train_results.json").unlink(), "train.log but no result"),
        (lambda folder: (folder / "train_results.json").write_text('{"done_f'), "half written"),
        (lambda folder: edit_result(folder, done_flag=False), "has not ended"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_what_is_not_finished_is_refused(folder, store, capsys, spoil, message):
    spoil(folder)
    assert cli.main(["import", "output"]) == 1
    assert message in capsys.readouterr().err and store.runs() == []


@pytest.mark.parametrize(
    ("line", "position", "metrics"),
    [
        ("[Train][Epoch 2/9][Iter: 3/10]lr(Cosine): 0.01, batch_cost: 0.2s, eta: 0:01:02", 13,
         {"lr_step": 0.01, "batch_cost_step": 0.2}),
        ("[Eval][Epoch 2][Avg]loss: 1.5, top1: 0.25", 1, {"eval_loss": 1.5, "eval_top1": 0.25}),
        ("INFO: Epoch: [3] [ 40/100] learning_rate: 1e-04 loss: 12.5 eta: 14 days, 5:53:09", 340,
         {"lr_step": 0.0001, "loss_step": 12.5}),
        ("[TRAIN] epoch: 1, iter: 20/500, loss: 2.5, ips: 3.5 samples/sec | ETA 00:04:16", 20,
         {"loss_step": 2.5, "samples_per_sec_step": 3.5}),
        ("epoch: [1/100], global_step: 10, acc: 0.5, avg_batch_cost: 0.8 s, eta: 10:11:12", 10,
         {"acc_step": 0.5, "batch_cost_step": 0.8}),
        ("INFO: cur metric, hmean: 0.25, fps: 34.5", 0, {"eval_hmean": 0.25, "eval_fps": 34.5}),
        ("INFO: mAP(0.50, 11point) = 80.00%", 0, {"eval_map": 0.8}),
    ],
)  # fmt: skip
def test_the_other_suites_lines(tmp_path, line, position, metrics):
    (log := tmp_path / "train.log").write_text(line + "\n")
    assert [(r.position, r.metrics) for r in TrainLog().read(log)] == [(position, metrics)]


def aliases(levels, first="1"):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels + 1)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.yaml", aliases(7), "more than 200,000 values"),
        ("config.yaml", aliases(3, "x" * 10_000), "larger than 4 MB"),
        ("config.yaml", "a: " + "[" * 2000 + "]" * 2000, "more than 100 levels"),
        ("config.yaml", "".join(f"{' ' * n}a:\n" for n in range(2000)), "more than 100 levels"),
        (
            "config.yaml",
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
            "more than 100 levels",
        ),
        ("config.yaml", "#" * 5 * 2**20, "larger than 4 MB"),
        ("train_results.json", "[" * 200_000, "more than 100 levels"),
    ],
    ids=["aliases", "long aliases", "flow", "block", "chained aliases", "size", "json"],
)
def test_a_file_past_the_limits_is_refused(folder, store, capsys, name, text, message):
    (folder / name).write_text(text)
    assert cli.main(["import", "output"]) == 1
    printed = capsys.readouterr().err
    assert message in printed and name in printed and store.runs() == []


def test_a_config_with_aliases_a_cycle_and_secrets(folder, store, said):
    with open(folder / "config.yaml", "a") as config:
        config.write("base: &base {size: 3, sk: hunter2}\nbig: {<<: *base}\nloop: &loop [*loop]\n")
    assert cli.main(["import", "output"]) == 0
    params = store.run.data.params
    assert (params["big.size"], params["seq_len"], "hunter2" in str(params)) == ("3", "16", False)
    assert len(said) == 1 and "'loop' refers to itself" in said[0]


def test_a_log_whose_clock_was_set_back(folder, store):
    first, *rest = (folder / "train.log").read_text().splitlines(keepends=True)
    (folder / "train.log").write_text(first + "".join(rest).replace(" 02:51:", " 01:51:"))
    assert cli.main(["import", "output"]) == 0
    assert store.run.info.end_time >= store.run.info.start_time
    assert (mlflow.paddle.history().epoch[["elapsed", "epoch_time"]] >= 0).all(axis=None)


def test_a_config_from_a_western_windows(folder, store):
    with open(folder / "config.yaml", "a", encoding="cp1252") as config:
        config.write("owner: José Müller\n")
    assert cli.main(["import", "output"]) == 0
    assert store.run.data.params["owner"] == "José Müller"


@pytest.mark.parametrize("encodings", [["utf-8", "gb18030", "utf-8"], ["utf-16-be"] * 3])
def test_a_log_that_is_followed_in_pieces(tmp_path, encodings, capfd):
    lines = [f"[Train] [Epoch {n}], 损失: {n}.5\n".encode(e) for n, e in enumerate(encodings)]
    path, log, found = tmp_path / "train.log", TrainLog(), []
    for end in range(4, len(data := b"".join(lines)) + 1):
        path.write_bytes(data[:end])
        found += [reading.metrics for _ in range(2) for reading in log.read(path)]
    assert (found, capfd.readouterr().err) == ([{"损失": n + 0.5} for n in range(3)], "")
