"""Each task's scores, against a library's or against a count by hand."""

import json
from pathlib import Path

import exports
import mlflow
import numpy as np
import paddle
import pandas as pd
import pytest
import scored
import texts
from mlflow.exceptions import MlflowException
from PIL import Image
from sklearn import metrics
from training import Arrays, floats, integers, live

from mlflow_paddle_autolog.reports import coco
from mlflow_paddle_autolog.reports.samples import WorstRows
from mlflow_paddle_autolog.reports.text_regions import Region, RegionScores

pytest.importorskip("pycocotools")
X = floats(300, 4)


def samples(store):
    table = json.loads(store.file("evaluation/samples/worst.json").read_bytes())
    return pd.DataFrame(table["data"], columns=table["columns"])


def test_a_classifier_has_scikit_learns_scores_under_the_keys_of_its_training(store):
    mlflow.paddle.autolog()
    model = paddle.Model(scored.linear(floats(4, 3)))
    model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.CrossEntropyLoss())
    labels = (X[:, :3] + floats(300, 3, seed=1)).argmax(axis=1)
    model.fit(data := Arrays(X, labels[:, None]), data, batch_size=100, verbose=0)
    trained = store.run.data.metrics.items()
    found = mlflow.paddle.evaluate(store.model_uri, data).metrics
    assert found == pytest.approx({k[11:]: v for k, v in trained if k.startswith("evaluation/")})
    chances = paddle.nn.functional.softmax(paddle.to_tensor(live(model.network, X))).numpy()
    assert found["accuracy"] == metrics.accuracy_score(labels, chosen := chances.argmax(axis=1))
    assert found["f1_macro"] == pytest.approx(metrics.f1_score(labels, chosen, average="macro"))
    area = metrics.roc_auc_score(labels, chances, multi_class="ovr")
    assert found["roc_auc_macro"] == pytest.approx(area, abs=1e-3)


def test_a_threshold_applies_as_it_is_served(store):
    model = scored.saved(scored.linear(np.eye(4)[:, :1]), "one", input_example=X, task="multiclass")
    labels = X[:, 0] + X[:, 1] > 0
    table = pd.DataFrame(X).assign(label=labels)
    found = mlflow.paddle.evaluate(model, table, model_config={"threshold": 0.8}).metrics
    assert found["recall"] == pytest.approx(metrics.recall_score(labels, X[:, 0] > np.log(4)))


def test_several_labels_in_each_of_their_forms(store):
    options = {"input_example": X, "task": "multilabel", "classes": list("abc")}
    model = scored.saved(scored.linear(np.eye(4)[:, :3]), "several", **options)
    has, table = X[:, :3] + X[:, 3:] > 0, pd.DataFrame(X)
    names = [[name for name, is_in in zip("abc", row, strict=True) if is_in] for row in has]
    table.assign(labels=list(map(",".join, names))).to_csv("names.csv")
    for data, targets in (
        (Arrays(X, has.astype("float32")), None),
        (table.assign(labels=names), None),
        ("names.csv", None),
        (pd.read_csv("names.csv", index_col=0), None),
        (table.assign(labels=list(map(str, names))), None),
        ({"x": X, "labels": has}, None),
        (table.assign(c=has[:, 2], a=has[:, 0] * 1, b=has[:, 1]), list("cab")),
    ):
        result = mlflow.paddle.evaluate(model, data, targets=targets)
        expected = metrics.f1_score(has, X[:, :3] > 0, average="micro")
        assert result.metrics[result.main_score] == pytest.approx(expected)
    for targets in (["a"], ["a", "b", "cc"]):
        with pytest.raises(MlflowException, match="not a column for each class"):
            mlflow.paddle.evaluate(
                model, table.assign(**dict.fromkeys(targets, 1)), targets=targets
            )
    two = scored.saved(scored.linear(np.eye(4)[:, :2]), "two", **options | {"classes": None})
    with pytest.raises(MlflowException, match="row 1: some rows list classes"):
        mlflow.paddle.evaluate(two, table[:2].assign(labels=[[0, 1], [1]]))


def test_a_regressor_finds_its_columns(store):
    table, weights = pd.DataFrame(X, columns=list("abcd")), floats(4, 1)
    model = scored.saved(scored.linear(weights), "model", input_example=table, task="regression")
    price = (X @ weights).ravel() + floats(300, seed=2)
    table.assign(price=price).iloc[:, ::-1].to_csv("a.csv", sep=";", decimal=",", index=False)
    found = mlflow.paddle.evaluate(model, "a.csv", targets="price", log_samples=2).metrics
    assert found["r2"] == pytest.approx(metrics.r2_score(price, X @ weights), rel=1e-5)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(price, X @ weights), rel=1e-5)
    worst = np.abs(price - (X @ weights).ravel()).argmax()
    assert samples(store)["place"][0] == f"line {worst + 2}"
    with pytest.raises(MlflowException, match=r"row 1: a label takes numbers, not nan"):
        mlflow.paddle.evaluate(model, table[:2].assign(target=[1, np.nan]))


def test_masks(store):
    model, lines = scored.saved(scored.segmenter(), "model"), []
    found, true = integers(2, 4, 12, 16), integers(2, 4, 12, 16, seed=1)
    true[:, :6], true[:, 11] = found[:, :6], 255
    for at in range(4):
        Image.fromarray(np.uint8(np.eye(3)[found[at]] * 200)).save(f"a {at}.png")
        (mask := Image.fromarray(np.uint8(true[at]))).putpalette([9, 200, 0, 0, 0, 90] * 128)
        mask.save(f"b {at}.PNG")
        lines.append(f"a {at}.png b {at}.PNG\r\n")
    Path("val.txt").write_text("".join(lines))
    scores = mlflow.paddle.evaluate(model, "val.txt", log_samples=2).metrics
    pixels = true[true != 255], found[true != 255]
    assert scores["miou"] == pytest.approx(iou := metrics.jaccard_score(*pixels, average="macro"))
    assert scores["kappa"] == pytest.approx(metrics.cohen_kappa_score(*pixels))
    assert scores["acc"] == scores["accuracy"] == metrics.accuracy_score(*pixels)
    assert {"input", "label", "prediction"} < set(samples(store))

    named = scored.saved("segmenter", "named", classes=list("abc"))
    scores = mlflow.paddle.evaluate(named, "val.txt").metrics
    assert (scores["miou"], scores["miou_all_classes"]) == pytest.approx((iou, iou * 2 / 3))
    Path("labels.txt").write_text("__ignore__\nb\na\n")
    swapped = mlflow.paddle.evaluate(named, "val.txt").metrics["acc"]
    assert swapped == pytest.approx(1 - scores["acc"])
    Path("labels.txt").unlink()
    Path("one.txt").write_text(lines[0])
    for pixels, reason in (
        (found[0] * 255, "hold only 0 and 255"),
        (found[0] * 7, "line 1: its mask has the class 7"),
        (found[0].T, r"line 1: its mask has the shape \(16, 12\)"),
        (np.eye(3)[found[0]], "line 1: its mask has colours"),
    ):
        Image.fromarray(np.uint8(pixels)).save("b 0.PNG")
        with pytest.raises(MlflowException, match=reason):
            mlflow.paddle.evaluate(named, "one.txt")


def test_a_mask_for_each_class(store):
    x, network = floats(3, 3, 8, 8), paddle.nn.Conv2D(3, 2, 1)
    model = scored.saved(network, "model", input_example=x, task="multilabel-segmentation")
    has, gets = integers(2, 3, 2, 8, 8), live(network, x) > 0
    rows = (np.moveaxis(each, 1, 3).reshape(-1, 2) for each in (has, gets))
    expected = metrics.jaccard_score(*rows, average="macro")
    assert mlflow.paddle.evaluate(model, Arrays(x, has)).metrics["miou"] == pytest.approx(expected)


def cocos_own(truth, detections, kind="bbox"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    (known := COCO()).dataset = json.loads(json.dumps(truth))
    known.createIndex()
    evaluation = COCOeval(known, known.loadRes(json.loads(json.dumps(detections))), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {k: v for k, v in zip(coco.FIGURES, evaluation.stats, strict=True) if v != -1}


def test_a_detector_on_a_coco_file_with_ids_of_its_own(store, capsys):
    model, path = scored.saved(scored.box_finder(), "model"), scored.coco_file()
    capsys.readouterr()
    result = mlflow.paddle.evaluate(model, path, log_samples=3)
    assert capsys.readouterr().out == ""
    truth, served = json.loads(path.read_bytes()), mlflow.pyfunc.load_model(model)
    ids, detections = {each["name"]: each["id"] for each in truth["categories"]}, []
    for image in truth["images"]:
        [found] = served.predict([Path("coco/val2017", image["file_name"])], {"threshold": 0.0})
        for box, name, score in zip(found["boxes"], found["labels"], found["scores"], strict=True):
            entry = {"bbox": [*box[:2], box[2] - box[0], box[3] - box[1]], "score": score}
            detections.append({"image_id": image["id"], "category_id": ids[name], **entry})
    assert result.metrics == pytest.approx(cocos_own(truth, detections))
    assert 0.2 < result.metrics["map"] < 0.8
    assert result.artifacts["per_class"].content["class"].tolist() == list(scored.COLOURS)
    worst = samples(store).iloc[0]
    drawn = np.asarray(Image.open(store.file(worst["label"]["filepath"])))
    assert worst["missed"] > 0 and (drawn == (224, 52, 0)).all(axis=2).any()

    Image.new("RGB", (30, 20), "red").save("red.png")
    table = pd.DataFrame([{"image": "red.png", "boxes": [[0, 0, 30, 20]], "labels": ["red"]}])
    assert mlflow.paddle.evaluate(model, table).metrics["map"] == pytest.approx(1)
    assert store.runs()[0].data.params["data_dir"] == "coco/val2017"
    truth["images"][0]["width"] = 400
    path.write_text(json.dumps(truth))
    with pytest.raises(MlflowException, match="200 x 150 pixels, and is listed with 400 x 150"):
        mlflow.paddle.evaluate(model, path)
    truth["annotations"][0]["category_id"] = 0
    path.write_text(json.dumps(truth))
    with pytest.raises(MlflowException, match=r"images\[1\]: the model has no class 'things'"):
        mlflow.paddle.evaluate(model, path)


@pytest.mark.parametrize("seed", range(6))
def test_cocos_figures_picture_by_picture_are_those_of_the_whole(seed):
    random, tally, true, found = np.random.default_rng(seed), coco.CocoScores("bbox"), [], []

    def entry(picture, box):
        category = int(random.integers(3 + seed % 2))
        return {"image_id": picture, "category_id": category, "bbox": box, "area": box[2] * box[3]}

    for picture in range(12):
        boxes = random.integers(5, 140, (random.integers(6), 4))
        own = [entry(picture, box) | {"iscrowd": int(box[0] < 20)} for box in boxes.tolist()]
        moved = np.repeat(boxes, random.choice([0, 2, 90]), axis=0)
        moved = (moved + random.integers(0, 9, moved.shape)).tolist()
        guesses = [entry(picture, box) | {"score": int(random.integers(8)) / 8} for box in moved]
        tally.add(own, guesses)
        true, found = true + own, found + guesses
    truth = {"info": {}, "images": [{"id": n} for n in range(12)]}
    truth["categories"] = [{"id": n} for n in range(5)]
    truth["annotations"] = [each | {"id": at} for at, each in enumerate(true, 1)]
    assert tally.figures()[0] == pytest.approx(cocos_own(truth, found))


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def test_regions_are_matched_once_and_illegible_ones_do_not_count():
    true = [
        Region(box(0, 0, 10, 10)),
        Region(box(20, 0, 30, 10)),
        Region(box(0, 20, 40, 30), "", True),
    ]
    true.append(Region([[50, 0], [60, 10], [60, 0], [50, 10]]))  # it crosses itself
    twice, half, in_illegible = [box(0, 0, 10, 9)] * 2, box(20, 0, 25, 10), box(5, 18, 10, 28)
    tally = RegionScores(WorstRows(0))
    assert tally.add(true, list(map(Region, [*twice, half, in_illegible])), None) == [1, 3, 2]
    assert tally.add([], [Region(half)], None) == [0, 1, 0]
    assert tally.add(true[:1], [], None) == [0, 0, 1]
    assert tally.findings().metrics == {"hmean": 2 / 7, "precision": 1 / 4, "recall": 1 / 3}


def test_lines_regions_and_pages(store):
    parts = [
        scored.saved(write(), f"{write.__name__}-model")
        for write in (exports.detector, exports.recognizer)
    ]
    exports.page("ab文a").crop((60, 63, 190, 95)).save("line.png")
    Path("lines.txt").write_text("line.png\ta b文a\nline.png\tab文x\n", "utf-8")
    scores = mlflow.paddle.evaluate(parts[1], "lines.txt", log_samples=1).metrics
    assert scores == {"acc": 0.5, "norm_edit_dis": 0.875}
    assert samples(store)[["label", "prediction"]].to_numpy().tolist() == [["ab文x", "ab文a"]]

    (page := exports.page("ab ba", "文")).save("page.png")
    regions = [
        ("ab", box(62, 62, 137, 96)),
        ("bb", box(262, 62, 337, 96)),
        ("a", box(9, 300, 99, 330)),
    ]
    label = json.dumps([{"transcription": text, "points": points} for text, points in regions])
    Path("pages.txt").write_text(f"page.png\t{label}\n")
    thirds = dict.fromkeys(["hmean", "precision", "recall"], 1 / 3)
    assert mlflow.paddle.evaluate(parts[0], "pages.txt").metrics == dict.fromkeys(thirds, 2 / 3)
    reader = mlflow.paddle.log_ocr_pipeline(*parts).model_uri
    scores = mlflow.paddle.evaluate(reader, "pages.txt", log_samples=1).metrics
    assert scores == thirds | {"detection_hmean": 2 / 3, "norm_edit_dis": 1.5 / 4}
    Path("two.pdf").write_bytes(exports.file_of([page, exports.page("a")], "PDF"))
    table = pd.DataFrame({"file": ["two.pdf", "page.png"], "text": ["ab ba\n文\na", "ab ba a"]})
    assert mlflow.paddle.evaluate(reader, table).metrics == {"acc": 0.5, "norm_edit_dis": 0.9}


def test_entities_as_spans_or_as_tags(store):
    tagger = texts.Tagger({"ann": "B-PER", "lee": "I-PER", "rome": "B-LOC"})
    options = {
        "classes": texts.TAGS,
        "task": "token-classification",
        "model_config": {"max_length": 12},
        "input_example": ["a"],
    }
    model = scored.saved(tagger, "model", tokenizer=texts.word_pieces(), **options)
    words, tags = ["ann lee a rome", "b lee", "c"], ["B-PER I-PER O B-LOC", "B-PER I-PER", "O"]
    spans = [[[0, 8, "PER"], {"start": 10, "end": 14, "label": "LOC"}], [[0, 5, "PER"]], []]
    rows = [json.dumps({"text": a, "entities": b}) for a, b in zip(words, spans, strict=True)]
    Path("spans.jsonl").write_text("\n".join(rows))
    lines = (f"{a}\t{b}".replace(" ", "\2") for a, b in zip(words, tags, strict=True))
    Path("msra.txt").write_text("\n".join(lines))
    numbered = [[texts.TAGS.index(tag) for tag in row.split()] for row in tags]
    table = pd.DataFrame({"tokens": list(map(str.split, words)), "ner_tags": numbered})
    assert mlflow.paddle.evaluate(model, "spans.jsonl", log_samples=1).metrics["f1"] == 2 / 3
    assert samples(store)[["label", "prediction"]].to_numpy().tolist() == [
        ["b lee (PER)", "lee (PER)"]
    ]
    assert [mlflow.paddle.evaluate(model, x).metrics["f1"] for x in ("msra.txt", table)] == [
        2 / 3
    ] * 2
    Path("spans.jsonl").write_text("\n" + rows[0].replace("LOC", "ORG"))
    with pytest.raises(MlflowException, match="line 2: the model has no entity 'ORG'"):
        mlflow.paddle.evaluate(model, "spans.jsonl")


def test_a_text_classifier_on_a_list_and_on_a_table(store):
    network, tokenizer, names = texts.Classifier(), texts.word_pieces(), ["no", "NA", "yes"]
    model = scored.saved(network, "model", tokenizer=tokenizer, classes=names, task="multiclass")
    rows = ['"a" b, c', "007", *texts.sentences(8)]
    labels = [names[texts.alone(network, tokenizer, each).argmax()] for each in rows]
    labels[-1] = names[names.index(labels[-1]) - 1]
    lines = [f"{text}\t{label}\n" for text, label in zip(rows, labels, strict=True)]
    Path("dev.txt").write_text("".join(lines))
    Path("dev.tsv").write_text("".join(["sentence\tlabel\n", *lines]))
    pd.DataFrame({"id": range(10), "Text": rows, "Label": labels}).to_csv("dev.csv")
    for name in ("dev.txt", "dev.tsv", "dev.csv"):
        assert mlflow.paddle.evaluate(model, name).metrics["accuracy"] == 0.9


def test_a_task_without_a_right_answer_is_refused(store):
    model = scored.saved(paddle.nn.Linear(4, 3), "model", input_example=floats(2, 5, 4))
    with pytest.raises(MlflowException, match=r"is tensors, which cannot be scored.*set `task`"):
        mlflow.paddle.evaluate(model, Arrays(X, X))
    assert store.runs() == []
