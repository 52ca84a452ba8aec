"""The page reader, of networks whose weights are set by hand."""

import base64
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import exports
import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from exports import file_of, page
from mlflow.exceptions import MlflowException
from PIL import Image

from mlflow_paddle_autolog.serving import tasks
from mlflow_paddle_autolog.serving.networks import Network
from mlflow_paddle_autolog.serving.ocr import documents
from mlflow_paddle_autolog.serving.pictures import BadPicture

pytest.importorskip("pypdfium2")
TABLE = "ab文 ba", "文文 abab", "bbb 文a"
CELLS = " ".join(TABLE).split()


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    root, found = tmp_path_factory.mktemp("parts"), {}
    for write in (exports.detector, exports.recognizer, exports.orientation):
        name = write.__name__
        found[name] = str(root / f"{name}-model")
        mlflow.paddle.save_model(write(root / name), found[name])
    return found


@pytest.fixture(scope="module")
def folder(parts, database, tmp_path_factory):
    root = tmp_path_factory.mktemp("reader")
    mlflow.set_tracking_uri(database)
    with mlflow.start_run(experiment_id=mlflow.create_experiment(root.name, root.as_uri())):
        info = mlflow.paddle.log_ocr_pipeline(**parts)
    return mlflow.artifacts.download_artifacts(info.model_uri)


@pytest.fixture(scope="module")
def reader(folder):
    return mlflow.pyfunc.load_model(folder)


def texts(record):
    return [line["text"] for line in record["lines"]]


def test_a_record_for_each_picture_or_document(reader):
    pages = [page("ab", "文"), page(), page("ba文")]
    Path("scan.TIF").write_bytes(file_of(pages, "TIFF", compression="tiff_lzw"))
    pdf = base64.b64encode(file_of(pages, "PDF")).decode()
    table, blank, *documents = reader.predict([page(*TABLE), page(), Path("scan.TIF"), pdf])
    assert (table["text"], blank) == ("\n".join(CELLS), {"text": "", "lines": []})
    assert list(first := table["lines"][0]) == ["page", "text", "score", "polygon"]
    assert np.mean(first["polygon"], axis=0) == pytest.approx([110.5, 79], abs=1.5)
    assert first["score"] > 0.9
    for record in [*documents, *reader.predict(Image.open("scan.TIF"))]:
        found = [(line["page"], line["text"]) for line in record["lines"]]
        assert found == [(0, "ab"), (0, "文"), (2, "ba文")]
    table = pd.DataFrame({"id": [7], "content": [file_of(pages, "PDF")]})
    assert reader.predict(table, {"output": "labels"}) == ["ab\n文\nba文"]
    assert reader.predict(np.asarray(pages[0]), {"output": "labels"}) == ["ab\n文"]
    assert reader.predict(np.stack(pages), {"output": "labels"}) == ["ab\n文", "", "ba文"]
    [larger] = reader.predict(pdf, {"pdf_scale": 2.5})
    assert np.mean(larger["lines"][0]["polygon"]) == pytest.approx(1.25 * 89, abs=2)


@pytest.mark.parametrize("degrees", [-12, -5, 7, 20, 90, 180, 270, 187])
def test_a_page_is_read_row_by_row_however_it_lies(reader, degrees):
    turned = page(*TABLE).rotate(degrees, Image.BICUBIC, expand=True, fillcolor="white")
    assert texts(*reader.predict([turned])) == CELLS


def test_without_a_classifier_vertical_lines_are_read_downwards_from_the_right(store, parts):
    info = mlflow.paddle.log_ocr_pipeline(parts["detector"], parts["recognizer"])
    reader = mlflow.pyfunc.load_model(info.model_uri)
    assert texts(*reader.predict([page(*TABLE).rotate(-90, expand=True)])) == CELLS


def test_arabic_rows_are_read_from_the_right(store, parts):
    mlflow.paddle.save_model(exports.recognizer("a", "ابت", "arabic_PP-OCRv5_mobile_rec"), "arabic")
    info = mlflow.paddle.log_ocr_pipeline(parts["detector"], "arabic")
    [record] = mlflow.pyfunc.load_model(info.model_uri).predict([page("ab 文文b")])
    assert texts(record) == ["بتت", "با"]


def test_lines_run_six_at_a_time_by_their_widths(folder, monkeypatch):
    shapes, run, texts_ = [], Network.run, ["a" * count for count in (9, 1, 12, 2, 7, 3, 11)]
    monkeypatch.setattr(
        Network, "run", lambda *given: shapes.append(given[1][0].shape) or run(*given)
    )
    for settings, sizes in (({}, [6, 1]), ({"batch_size": 1}, [1] * 7)):
        shapes.clear()
        model = mlflow.paddle._load_pyfunc(folder, settings)
        assert texts(*model.predict(page(*texts_, size=(512, 512)))) == texts_
        batches, widths = zip(*(shape[::3] for shape in shapes[2::2]), strict=True)
        assert (list(batches), list(widths)) == (sizes, sorted(widths))


def test_a_transparent_page_is_read_on_white_and_a_speck_is_no_line(reader):
    pixels = np.array(page("ab", "文").convert("RGBA"))
    pixels[(pixels == 255).all(axis=2)] = 0
    pixels[300:312, 300:330] = 0, 0, 0, 255
    assert texts(*reader.predict([file_of([Image.fromarray(pixels)], "PNG")])) == ["ab", "文"]


def test_threads_share_it_and_a_pickle_of_it_reads(reader):
    files = [file_of([page(text), page("文")], "PDF") for text in ("a", "b", "ab", "ba")]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda file: reader.predict([file])[0]["text"], files))
    assert found == ["a\n文", "b\n文", "ab\n文", "ba\n文"]
    assert pickle.loads(pickle.dumps(reader)).predict(files[:1])[0]["text"] == "a\n文"


def encrypted():
    lock = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O (%s) /U (%s) >>" % (
        b"x" * 32,
        b"y" * 32,
    )
    return file_of([page("a")], "PDF").replace(b"/Root", lock + b" /Root")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (encrypted, "is an encrypted PDF"),
        (lambda: file_of([page("a")] * 2, "PDF")[:-700], "is a PDF that is cut off"),
        (lambda: b"%PDF-1.4\nnothing\n%%EOF", "is a damaged PDF"),
        (lambda: file_of([page()] * 4, "PDF"), r"has more than 3 pages \(`max_pages`"),
        (lambda: file_of([page()] * 4, "TIFF"), r"has more than 3 pages \(`max_pages`"),
        (lambda: file_of([page(), page(size=(800, 600))], "PDF"), "has, on page 1, 800 x 600"),
        (lambda: file_of([page(), page(size=(800, 600))], "TIFF"), "has, on page 1, 800 x 600"),
        (lambda: file_of([page()] * 2, "TIFF")[:-999], "cannot be read"),
        (lambda: file_of([page("a")], "PNG")[:-99], "cannot be read"),
        (lambda: file_of([page("a"), page("b")], "GIF"), "has several pages or frames"),
        (lambda: b"PK\x03\x04 a Word file", "is none of PDF, JPEG, PNG"),
        (lambda: None, "is missing"),
    ],
)
def test_a_bad_document_is_refused_by_its_row_before_any_is_read(folder, monkeypatch, make, reason):
    model = mlflow.paddle._load_pyfunc(folder, {"max_pages": 3, "max_pixels": 400_000})
    monkeypatch.setattr(Network, "run", lambda *_: pytest.fail("a network ran"))
    with pytest.raises(MlflowException, match=f"The document in row 1 {reason}") as caught:
        model.predict([page("a"), make()])
    assert caught.value.get_http_status_code() == 400


@pytest.mark.parametrize("request_", [[], np.zeros((1, 3, 32, 32), "float32"), {"a": 1, "b": 2}])
def test_what_is_no_page_is_refused(reader, request_):
    with pytest.raises(MlflowException, match="takes one or more pictures, PDFs or TIFFs"):
        reader.predict(request_)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("PDF", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_adobe_deflate"})],
)
def test_a_file_that_is_cut_off_or_altered_anywhere_is_whole_or_refused(kind, options):
    random, config = np.random.default_rng(0), tasks.checked_config({"max_pixels": 10**6})
    pictures = [Image.fromarray(random.integers(0, 256, (6, 8, 3), "uint8")) for _ in range(3)]
    whole = file_of(pictures, kind, **options)

    def read(data):
        try:
            (document := documents.document(data, config)).check()
            return [pixels.tolist() for pixels in document.pages()]
        except BadPicture:
            return None

    assert len(expected := read(whole)) == 3
    for length in range(0, len(whole), 1 + len(whole) // 400):
        assert read(whole[:length]) in (None, expected), length
    for _ in range(100):  # nothing else is raised
        altered = bytearray(whole)
        altered[random.integers(len(whole))] = random.integers(256)
        read(bytes(altered))


def test_a_scanners_thumbnail_is_no_page_and_a_fax_is_read(reader):
    small, last = page("bb").resize((64, 48)), page("文")
    small.encoderinfo = {"tiffinfo": {254: 1}}
    scan = file_of([page("a"), small, last], "TIFF")
    assert [(line["page"], line["text"]) for line in reader.predict(scan)[0]["lines"]] == [
        (0, "a"),
        (1, "文"),
    ]
    fax = file_of([page("a").convert("1"), page().convert("1")], "TIFF", compression="group4")
    first, second = documents.document(fax, tasks.checked_config({})).pages()
    assert (first[75, 75].tolist(), first[0, 0].tolist(), second.min()) == ([0] * 3, [255] * 3, 255)


def test_it_records_the_versions_and_needs_none_of_them(store, said):
    names = {role: f"{store.experiment}-{role}" for role in ("detector", "recognizer")}
    made = [
        mlflow.paddle.log_model(getattr(exports, role)(), name=role, registered_model_name=name)
        for role, name in names.items()
    ]
    store.client.set_registered_model_alias(names["detector"], "champion", "1")
    with mlflow.start_run():
        info = mlflow.paddle.log_ocr_pipeline(
            f"models:/{names['detector']}@champion",
            f"models:/{names['recognizer']}/latest",
            name="reader",
            registered_model_name=store.experiment,
            model_config={"output": "labels"},
            export_onnx=(has_onnx := bool(find_spec("paddle2onnx"))),
        )
    uris = {role: f"models:/{name}/1" for role, name in names.items()}
    assert {role: each["uri"] for role, each in info.metadata["made_from"].items()} == uris
    tags = mlflow.get_logged_model(info.model_id).tags
    assert tags.items() >= {f"paddle.{role}": uri for role, uri in uris.items()}.items()
    used = {each.model_id for each in mlflow.get_run(info.run_id).inputs.model_inputs}
    assert used == {each.model_id for each in made}
    for each in made:
        shutil.rmtree(mlflow.get_logged_model(each.model_id).artifact_location[7:])
    reader = mlflow.pyfunc.load_model(f"models:/{store.experiment}/1")
    assert (reader.predict([page("ab")]), said) == (["ab"], [])
    needs = Path(mlflow.pyfunc.get_model_dependencies(info.model_uri)).read_text()
    needs = set(re.findall(r"(?m)^[\w-]+", needs))
    assert {"opencv-python-headless", "pyclipper", "pypdfium2"} <= needs
    assert any("paddle" in name for name in needs) != has_onnx


def test_a_reader_that_is_loaded_and_saved_again_has_all_its_networks(folder):
    has_onnx = bool(find_spec("paddle2onnx"))
    mlflow.paddle.save_model(mlflow.paddle.load_model(folder), "once", export_onnx=has_onnx)
    mlflow.paddle.save_model(mlflow.paddle.load_model("once"), "again")
    again = mlflow.pyfunc.load_model("again")
    assert texts(*again.predict([page(*TABLE).rotate(180)])) == CELLS
    assert again.metadata.metadata == mlflow.models.Model.load(folder).metadata
    assert ("paddle" in Path("again/requirements.txt").read_text()) != has_onnx


def test_a_part_in_the_wrong_place_is_refused_and_nothing_is_logged(store, parts):
    detector, recognizer, _ = parts.values()
    with pytest.raises(MlflowException, match=r"`detector` takes a text detector.* is text-lines"):
        mlflow.paddle.log_ocr_pipeline(recognizer, detector)
    with pytest.raises(MlflowException, match=r"`orientation` takes a classifier with two classes"):
        mlflow.paddle.log_ocr_pipeline(detector, recognizer, orientation=detector)
    with pytest.raises(MlflowException, match="The nearest is 'max_pages'"):
        mlflow.paddle.log_ocr_pipeline(detector, recognizer, model_config={"max_page": 3})
    with pytest.raises(MlflowException, match="`max_side_limit` in model_config"):
        mlflow.paddle.log_ocr_pipeline(detector, recognizer, model_config={"limit_side_len": 5000})
    assert mlflow.search_logged_models(output_format="list") == []


@pytest.mark.parametrize(
    ("resizing", "params", "size"),
    [
        ({}, {}, (992, 2016)),  # the suite's evaluation only enlarges
        ({}, {"limit_side_len": 1500}, (1504, 3008)),
        ({}, {"limit_side_len": 3000}, (1984, 4000)),
        ({}, {"limit_side_len": 640, "limit_type": "max"}, (320, 640)),
        ({"resize_long": 960}, {}, (512, 1024)),
        ({"resize_long": 960}, {"limit_side_len": 1600}, (800, 1600)),
        ({"image_shape": [96, 128]}, {"limit_type": "min"}, (992, 2016)),
    ],
)
def test_a_detector_resizes_as_in_evaluation_unless_it_is_told(resizing, params, size):
    mlflow.paddle.save_model(exports.detector(resizing=resizing), "model")
    model, large = mlflow.pyfunc.load_model("model"), page(size=(2001, 1000))
    assert model.predict([large], params | {"output": "raw"}).shape[2:] == size
    with pytest.raises(MlflowException, match="`max_side_limit` in model_config"):
        model.predict([large], {"limit_side_len": 4001})


def test_a_detector_of_a_fixed_size_takes_any_page():
    mlflow.paddle.save_model(exports.detector(size=(320, 448)), "model")
    assert len(mlflow.pyfunc.load_model("model").predict([page("ab", "a")])[0]["polygons"]) == 2


def test_a_dense_page_loses_no_region(parts):
    pixels = np.full((1280, 1280, 3), 255, "uint8")
    pixels[15::32, 15::32] = 0
    [found] = mlflow.pyfunc.load_model(parts["detector"]).predict([pixels], {"threshold": 0.0})
    assert len(found["polygons"]) == 1600


def test_a_released_detector_is_read_without_paddlex(parts):
    """Formats 2 to 6 name PaddleX in the step, and have the size that they resized to."""
    shutil.copytree(parts["detector"], "old")
    described = yaml.safe_load(Path("old/MLmodel").read_bytes())
    section, config = (
        described["flavors"]["paddle"],
        described["flavors"]["python_function"]["config"],
    )
    limits = {"limit_side_len": 960, "limit_type": "max"}
    section["images"]["steps"][1] = {"op": "text_resize", "library": "paddlex", "settings": limits}
    section |= {
        "format_version": 2,
        "decoder": {"kind": "polygons", "settings": {"max_candidates": 9}},
    }
    del section["task"], config["limit_side_len"], config["limit_type"], config["max_side_limit"]
    Path("old/MLmodel").write_text(yaml.safe_dump(described))
    mlflow.paddle.save_model(mlflow.paddle.load_model("old"), "again")
    assert "paddlex" not in Path("again/requirements.txt").read_text()
    for model in (mlflow.paddle._load_pyfunc("old"), mlflow.pyfunc.load_model("again")):
        large = page("ab").resize((1920, 1440))
        assert model.predict([large], {"output": "raw"}).shape[2:] == (704, 960)
        assert len(model.predict([page("ab", "a")])[0]["polygons"]) == 2


def test_a_pdf_that_has_lost_objects_in_its_middle_is_refused(reader):
    whole = file_of([page("ab"), page("ba"), page("a")], "PDF")
    at = [found.start() for found in re.finditer(b"\xff\xd8\xff", whole)][1] - 200
    with pytest.raises(MlflowException, match="row 0 is a damaged PDF"):
        reader.predict(whole[:at] + bytes(2000) + whole[at + 2000 :])
    # All its offsets are wrong, as after an editor has added a line.
    moved = whole.replace(b"\n", b"\n% a comment\n", 1)
    assert reader.predict(moved, {"output": "labels"}) == ["ab\nba\na"]
