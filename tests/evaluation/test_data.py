"""Data as people have it."""

import csv
import json
import random
import shutil
from pathlib import Path

import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
import scored
from mlflow.exceptions import MlflowException
from paddle.vision.datasets import DatasetFolder

from mlflow_paddle_autolog.evaluation import scoring
from mlflow_paddle_autolog.evaluation.data import reading
from mlflow_paddle_autolog.evaluation.data.examples import Data, Wanted
from mlflow_paddle_autolog.evaluation.scorers.class_names import ClassNames
from mlflow_paddle_autolog.evaluation.served import served

NAMES = list(scored.COLOURS)
TEXT = Wanted("text", label_names=[["label"]])


@pytest.fixture(scope="module")
def model(colours):
    with served(colours, None) as opened:
        yield opened


def score(model, data, targets=None, folder=None):
    data = scoring.read_for(model, data, targets, folder)
    return scoring.score([model], data, 0, scoring.count_checked([model], data))[0]


def written(name, lines, ending="\n", encoding="utf-8"):
    (path := Path("data", name)).write_bytes(ending.join([*lines, ""]).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_every_form_gives_the_same_score(model, ending, encoding):
    rows = scored.colour_folders()
    rows = [(path.replace("/", "\\") if "\r" in ending else path, name) for path, name in rows]
    records = [{"file": path, "label": name} for path, name in rows]
    forms = {
        "val.txt": [f"{path} {NAMES.index(name)}" for path, name in rows],
        "tabs.TXT": [f"{path}\t{name}" for path, name in rows],
        "plain.CSV": ["Image,Label", *(f'"{path}", {name.upper()}' for path, name in rows)],
        "excel.csv": ["sep=;", "class;path;", *(f"{name};{path};" for path, name in rows), ";;"],
        "bare.csv": [f'"{path}","{name}"' for path, name in rows],
        "rows.jsonl": list(map(json.dumps, records)),
        "lines.json": list(map(json.dumps, records)),
        "list.json": json.dumps(records, indent=1).splitlines(),
    }
    for name, lines in forms.items():
        assert score(model, written(name, lines, ending, encoding)).score == 11 / 12, name


def test_folders_tables_and_data_sets(model):
    rows = scored.colour_folders()
    for litter in ("red/.DS_Store", "red/._0 a.png", "red/Thumbs.db", "notes.txt"):
        Path("data", litter).write_text("x")
    Path("data/red/again").symlink_to("..")
    table = pd.DataFrame(rows, columns=["photo", "kind"])
    as_bytes = pd.DataFrame(
        {"image": [Path("data", p).read_bytes() for p, _ in rows], "label": table.kind}
    )
    as_bytes.to_parquet("a.parquet")
    assert score(model, table, "kind", "data").score == 11 / 12
    assert [score(model, each).score for each in ("data", as_bytes, "a.parquet")] == [11 / 12] * 3
    Path("data/red/again").unlink(), Path("data/red/._0 a.png").unlink()
    # Its classes are sorted by name, and so are in another order than the model's.
    for transform in (None, scored.FOR_COLOURS["transform"]):
        dataset = DatasetFolder("data", transform=transform)
        assert score(model, dataset).score == 11 / 12
        assert score(model, paddle.io.Subset(dataset, [0, 4, 8, 9])).score == 3 / 4


def test_the_names_beside_a_list_say_what_its_numbers_mean(model):
    rows, theirs = scored.colour_folders(), NAMES[::-1]
    written("label.txt", [f"{at} {name}" for at, name in enumerate(theirs)])
    path = written("val.txt", [f"{path} {theirs.index(name)}" for path, name in rows])
    assert score(model, path).score == 11 / 12


def test_the_digest_follows_the_content_and_not_the_place(model):
    scored.colour_folders()
    shutil.copytree("data", "copy")
    assert score(model, "data").digest == score(model, "copy").digest
    shutil.copyfile("copy/red/2 a.png", "copy/red/0 a.png")
    assert score(model, "data").digest != score(model, "copy").digest


@pytest.mark.parametrize(
    ("name", "lines", "reason"),
    [
        (
            "a.txt",
            ["red/0 a.png 0", "", "red/9.png 0"],
            r"a.txt, line 3: there is no file data/red/9.png",
        ),
        ("a.txt", ["red/0 a.png 3"], r"line 1: there is no class 3; the model has 3"),
        ("a.txt", ["red/0 a.png -1"], r"line 1: there is no class -1"),
        ("a.csv", ["1,2", "3,4"], r"line 1: it has only numbers"),
        ("a.txt", ["red/0 a.png"], r"line 1: 'red/0 a.png' has no label"),
        (
            "a.csv",
            ["file,label", "red/0 a.png,gren"],
            r"line 2: .* no class 'gren'. The nearest is 'green'",
        ),
        ("a.csv", ["file,label", "red/0 a.png,"], r"line 2: the model has no class ''"),
        ("a.csv", ["file,kind", "red/0 a.png,red"], r"no column 'label' among \['file', 'kind'\]"),
        ("a.csv", ["file,label", "red/0 a.png,red,0"], r"line 2: it has 3 cells, and the header 2"),
        ("a.csv", ["file,label", '"red/0 a.png,red'], r"line 2: its quotation marks are wrong"),
        ("a.csv", ["file,label"], r"a.csv has no examples"),
        ("a.jsonl", ['{"file": "red/0 a.png", "label": 0}', '{"file'], r"line 2: it is not JSON"),
        ("a.json", ["[" * 100_000], r"it is not JSON"),
        ("a.json", ['{"images": [{"id": 1}]}'], r"images\[0\]: it needs an `id` and a `file_name`"),
        ("a.xlsx", [], r"is neither a folder nor one of"),
        ("red/bad.png", ["x"], r"data/red/bad.png: The picture is none of JPEG"),
        ("loose.png", ["x"], r"loose.png lies in no folder of a class"),
    ],
)
def test_a_fault_is_named_with_its_line(model, name, lines, reason):
    scored.colour_folders()
    path = written(name, lines)
    with pytest.raises(MlflowException, match=reason):
        score(model, "data" if name.endswith("png") else path)


def test_a_fault_in_a_list_leaves_no_run_and_a_later_one_a_failed_run(store, colours):
    scored.colour_folders()
    with pytest.raises(MlflowException, match="no file"):
        mlflow.paddle.evaluate(colours, written("a.txt", ["b.png 0"]))
    assert store.runs() == []
    written("red/bad.png", ["x"])
    with pytest.raises(MlflowException, match=r"bad\.png"):
        mlflow.paddle.evaluate(colours, "data")
    assert (store.run.info.status, store.run.data.metrics) == ("FAILED", {})


def test_a_number_is_a_name_where_the_classes_are_numbers():
    def index(names, label, numbers):
        return ClassNames(names, names, Data("", list, numbers=numbers)).index(label)

    digits = ["1", "10", "2"]
    assert [index(digits, x, "either") for x in (2, "2", 2.0, "10")] == [2, 2, 2, 1]
    assert (index(digits, 1, "positions"), index(["a", "b"], "1", "either")) == (1, 1)
    assert index(["café"], "cafe\u0301", "names") == 0
    with pytest.raises(ValueError, match="one class's name, and another's position"):
        ClassNames(digits, digits, Data("", list, Path("val.txt"), numbers="positions")).index("1")
    for given in ((digits, 0, "either"), (["a", "b"], "1", "names"), (["a", "a"], "a", "either")):
        with pytest.raises(ValueError, match="the model has"):
            index(*given)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_comes_back_from_a_table_as_it_was_written(seed):
    draw, letters = random.Random(seed), ' ,;"\n\u2028\x85a文7=\\'
    rows = [
        ["x" + "".join(draw.choices(letters, k=draw.randrange(9))) for _ in "ab"] for _ in range(9)
    ]
    with open("a.csv", "w", encoding=draw.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        csv.writer(file, delimiter=draw.choice(",;")).writerows([["text", "label"], *rows])
    lines = (json.dumps({"text": a, "label": b}, ensure_ascii=False) for a, b in rows)
    Path("a.jsonl").write_text("\n".join(lines), "utf-8")
    for name in ("a.csv", "a.jsonl"):
        assert [[x.input["text"], x.label] for x in reading.read(name, TEXT).read()] == rows


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.json"])
def test_an_altered_file_is_read_or_refused(model, name):
    scored.colour_folders(count=1)
    row = {"file": "red/0 a.png", "label": "red"}
    coco = {"images": [{"id": 1, "file_name": row["file"]}], "categories": [{"id": 1, "name": "a"}]}
    whole = {
        "a.txt": "red/0 a.png 0\ngreen/0 a.png\tgreen\n",
        "a.csv": 'file,label\n"red/0 a.png",red\n',
        "a.jsonl": f"{json.dumps(row)}\n" * 2,
        "a.json": json.dumps(coco | {"annotations": [{"image_id": 1, "category_id": 1}]}),
    }[name].encode()
    generator, refusals = np.random.default_rng(0), 0
    for _ in range(150):
        altered, at = bytearray(whole), generator.integers(len(whole))
        altered[at : at + generator.integers(4)] = bytes(
            [generator.choice(list(b'\0\xff\n\t",[{7 '))]
        )
        Path("data", name).write_bytes(altered)
        try:
            assert scoring.count_checked(
                [model], scoring.read_for(model, f"data/{name}", None, None)
            )
        except MlflowException:
            refusals += 1
    assert refusals > 20


def test_data_that_can_be_read_only_once_is_refused(model):
    class Once(paddle.io.IterableDataset):
        rows = iter([(np.zeros((8, 8, 3), "uint8"), 0)])

        def __iter__(self):
            return self.rows

    with pytest.raises(MlflowException, match="had 1 examples, and when it was read again 0"):
        score(model, Once())
