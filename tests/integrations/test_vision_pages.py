"""The page reader and its text detector, against PaddleX and PaddleOCR."""

import base64
import runpy
import shutil
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests
import vision
from guides import GUIDES, blocks, follow
from PIL import Image
from servers import serving_from_requirements
from vision import reference

from mlflow_paddle_autolog.serving import transforms
from mlflow_paddle_autolog.serving.ocr import regions

vision.importable("paddleocr")


@pytest.mark.timeout(600)
def test_from_the_guide_to_paddlexs_lines_over_http_without_paddle(tmp_path, monkeypatch):
    shutil.copytree(vision.checkout("paddleocr"), "PaddleOCR")
    follow(blocks(GUIDES / "pages.md"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/PaddleOCR/mlflow.db")
    page_of = runpy.run_path("examples/pages/write_pages.py")["page_of"]
    texts = ["发票号码", "3071", "金额862元", "9450票"]
    page_of(texts).save("page.png")
    page_of(texts).rotate(6, Image.BICUBIC, fillcolor="white").save("tilted.jpg")
    page_of([]).save("blank.png")
    page_of(texts[:1]).save("scan.tif", save_all=True, append_images=[page_of(texts[1:])])
    paths = ["page.png", "tilted.jpg", "scan.tif", "blank.png", "PaddleOCR/invoice.pdf"]
    # Lines of many widths, which pad each other.
    page_of([(texts[2] * 3)[:n] for n in (9, 4, 16, 7, 12, 18, 5, 14)], (704, 640)).save("long.png")
    paths.append("long.png")

    model = mlflow.artifacts.download_artifacts("models:/reader/1", dst_path="reader")
    with serving_from_requirements(model, tmp_path) as service:
        files = [base64.b64encode(Path(path).read_bytes()).decode() for path in paths]
        found = requests.post(f"{service.uri}/invocations", json={"inputs": files}).json()
        refused = requests.post(f"{service.uri}/invocations", json={"inputs": [files[4][:4000]]})
    assert subprocess.run(["fresh/bin/python", "-c", "import paddle"], stderr=-3).returncode == 1
    assert refused.status_code == 400 and "row 0 is a PDF that is cut off" in refused.text
    assert [each["text"].split() for each in found["predictions"][:4]] == [texts] * 3 + [[]]

    theirs = reference.page_reader("models:/detector/1", "models:/recognizer/1")
    for path, record in zip(paths, found["predictions"], strict=True):
        assert record["lines"] == [
            {
                "page": at,
                "text": text,
                "score": pytest.approx(score, abs=1e-3),
                "polygon": p.tolist(),
            }
            for at, page in enumerate(theirs.predict(path))
            for text, score, p in zip(
                page["rec_texts"], page["rec_scores"], page["rec_polys"], strict=True
            )
        ]


@pytest.mark.parametrize(
    "settings",
    [{}, {"use_dilation": True, "thresh": 0.5}, {"score_mode": "slow"}, {"box_type": "poly"}],
)
def test_regions_are_paddlexs_on_any_map(settings):
    import cv2
    from paddlex.inference.models.text_detection.processors import DBPostProcess

    random, total = np.random.default_rng(0), 0
    for _ in range(40):
        blobs = random.random(random.integers(3, 20, 2), "float32") ** 3
        chances = cv2.resize(blobs, (160, 96), interpolation=cv2.INTER_CUBIC).clip(0, 1)
        size, given = tuple(random.integers(40, 900, 2).tolist()), {"unclip_ratio": 1.7, **settings}
        [polygons], [scores] = DBPostProcess(box_thresh=0.4, **given)(
            [chances[None, None]], [np.array([*size, 1.0, 1.0])]
        )
        expected = [(p.tolist(), pytest.approx(s)) for p, s in zip(polygons, scores, strict=True)]
        assert list(regions.find(chances, size, given, 0.4)) == expected
        total += len(expected)
    assert total > 200


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"limit_side_len": 320},
        {"limit_side_len": 200, "limit_type": "max"},
        {"limit_side_len": 200, "limit_type": "resize_long"},
        {"resize_long": 300},
        {"image_shape": [64, 96]},
        {"image_shape": [64, 96], "keep_ratio": True},
    ],
)
def test_pages_are_resized_as_in_paddleocrs_evaluation(settings):
    from ppocr.data.imaug.operators import DetResizeForTest

    random = np.random.default_rng(0)
    for size in random.integers(100, 500, (25, 2)):
        pixels = random.integers(0, 256, (*size, 3), "uint8")
        found, _ = transforms.apply([{"op": "text_resize", "settings": settings}], pixels, 10**8)
        assert np.array_equal(found, DetResizeForTest(**settings)({"image": pixels})["image"])
