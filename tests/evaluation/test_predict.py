"""`mlflow-paddle predict`."""

import csv
import json
import os
import pty
import sys
import threading
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import scored
import texts
from mlflow.exceptions import MlflowException
from pictures import encoded, picture
from training import floats

from mlflow_paddle_autolog import cli
from mlflow_paddle_autolog.evaluation.served import ServedModel


def predicted(capsys, *arguments, status=0):
    capsys.readouterr()
    assert cli.main(["predict", *map(str, arguments)]) == status
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def test_one_bad_file_costs_one_row(colours, capsys):
    scored.colour_folders()
    Path("data/green/1 b.png").write_bytes(Path("data/green/0 a.png").read_bytes()[:50])
    paths = sorted(Path("data").rglob("*.*"))
    records = predicted(capsys, colours, "data", "absent.jpg", paths[0])
    assert [each["file"] for each in records] == [*map(str, paths), "absent.jpg", str(paths[0])]
    bad = [each for each in records if "error" in each]
    assert [list(each) for each in bad] == [["file", "error"]] * 2
    assert bad[0]["error"].startswith("The picture cannot be read")
    good = [Path(each.pop("file")) for each in records if "error" not in each]
    expected = mlflow.pyfunc.load_model(colours).predict(good, {"output": "results"})
    assert [each for each in records if "error" not in each] == [
        each | {key: pytest.approx(each[key]) for key in ("score", "scores")} for each in expected
    ]
    assert len(predicted(capsys, colours, "absent.jpg", status=1)) == 1


def test_text_in_a_csv_stays_text(colours, capsys):
    scored.colour_folders(count=1)
    os.rename("data", "-data"), Path("-data/0.png").write_text("x")
    predicted(capsys, colours, "--to", "out/A.CSV", "--", "-data")
    with open("out/A.CSV", encoding="utf-8-sig", newline="") as file:
        bad, blue, *_ = rows = list(csv.DictReader(file))
    assert (len(rows), bad["file"], bad["label"], blue["error"]) == (4, "'-data/0.png", "", "")
    assert (blue["label"], json.loads(blue["labels"])[0]) == ("'=蓝", "=蓝")


def test_what_is_done_is_in_the_file_when_it_is_interrupted(colours, monkeypatch):
    scored.colour_folders()
    answers, seen = ServedModel.answers, []

    def interrupted(model, *given):
        if Path("out.jsonl").exists():
            seen.extend(Path("out.jsonl").read_bytes().splitlines())
            raise KeyboardInterrupt
        return answers(model, *given)

    monkeypatch.setattr(ServedModel, "rows_at_once", 5)
    monkeypatch.setattr(ServedModel, "answers", interrupted)
    assert (cli.main(["predict", colours, "data", "--to", "out.jsonl"]), len(seen)) == (130, 5)


def test_a_table(capsys):
    table, weights = pd.DataFrame(floats(40, 2), columns=["a", "b"]), np.float32([[1], [2]])
    model = scored.saved(scored.linear(weights), "model", input_example=table, task="regression")
    table.astype(object).where(table.index.to_series() != 3, "n/a", axis=0).to_csv(
        "a.csv", index=False
    )
    records = predicted(capsys, model, "a.csv")
    expected = {
        "file": "a.csv",
        "line": 2,
        "prediction": pytest.approx(table.a[0] + 2 * table.b[0]),
    }
    assert records[0] == expected and [x["line"] for x in records if "error" in x] == [5]

    before = Path("a.csv").read_bytes()
    table.rename(columns={"b": "c"}).to_csv("b.csv", index=False)
    for source, reason in (
        ("a.csv", "is an input and would be lost"),
        ("b.csv", "Missing columns ['b']"),
    ):
        assert cli.main(["predict", model, source, "--to", "a.csv"]) == 1
        assert reason in capsys.readouterr().err and Path("a.csv").read_bytes() == before


@pytest.mark.parametrize("task", ["embedding", "llm/v1/embeddings"])
def test_texts_by_line_by_file_and_by_row(capsys, task):
    pytest.importorskip("tokenizers")
    model = scored.saved(texts.Encoder(), "model", tokenizer=texts.word_pieces(), task=task)
    Path("docs").mkdir(), Path("docs/a.txt").write_text("a b\nc")
    Path("lines.txt").write_text("d\n\na b c\n")
    Path("rows.csv").write_text("id,text\n1,a b c\n")
    whole, first, *others = predicted(capsys, model, "docs", "lines.txt", "rows.csv")
    assert (first["line"], others[0]["line"], list(whole)) == (1, 3, ["file", "embedding"])
    assert [each["embedding"] for each in others] == [
        pytest.approx(whole["embedding"], abs=1e-6)
    ] * 2
    Path("docs/0.txt").symlink_to("nowhere")
    assert ["error" in each for each in predicted(capsys, model, "docs")] == [True, False]
    for name, text in (("labelled.txt", "a b\tno\n"), ("headless.csv", "a b\nc\n")):
        Path(name).write_text(text)
        assert predicted(capsys, model, name, status=1) == []


def test_a_terminal_gets_a_progress_bar(colours, monkeypatch):
    scored.colour_folders()
    screen, terminal = pty.openpty()
    with open(terminal, "w") as file, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", file)
        assert cli.main(["predict", colours, "data", "--to", "out.jsonl"]) == 0
        print("\0", file=file)  # a terminal hands text on in pieces, so its end is marked
    with open(screen, "rb") as shown:
        assert b"12/12" in b"".join(iter(lambda: shown.read(1), b"\0"))


def test_threads_decode_the_same_pixels_and_name_the_first_bad_row(colours):
    files = [encoded(picture(seed), "JPEG") for seed in range(40)]
    one, three = (
        mlflow.paddle._load_pyfunc(colours, {"threads": n, "batch_size": 7}) for n in (1, 3)
    )
    assert three.predict(files).equals(one.predict(files))
    with pytest.raises(MlflowException, match="row 9 "):
        three.predict([*files[:9], b"\0", b"\0", *files])
    assert not [each for each in threading.enumerate() if "decode" in each.name]
