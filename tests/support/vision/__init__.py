"""Checkouts of PaddleOCR, PaddleDetection and PaddleClas, put together from what PyPI has.

The folders beside this file hold each one's config, and what its wheel lacks.
"""

import atexit
import functools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

UNPACKED = Path(sys.prefix, "unpacked")
HERE = Path(__file__).parent
COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "=蓝": (20, 20, 230)}
# The "characters" of a line are blocks of these colours.
LETTERS = dict(zip("ab文", COLOURS.values(), strict=True))
# Mask R-CNN was written when a single number had an axis.
_WITH_AN_AXIS = [
    ("proposal_generator/rpn_head.py", "shape(topk_rois)[0])", "shape(topk_rois)[:1])"),
    ("post_process.py", "bbox_num_i = bbox_num[i]", "bbox_num_i = bbox_num[i : i + 1]"),
    ("post_process.py", "[i][0], scale_factor[i][1]", "[i, :1], scale_factor[i, 1:]"),
]

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def skip_if_absent():
    if not UNPACKED.is_dir():
        pytest.skip("needs the environment `vision`", allow_module_level=True)


@functools.cache
def checkout(suite):
    root = Path(tempfile.mkdtemp(prefix=suite))
    atexit.register(shutil.rmtree, root)
    if suite == "paddleocr":
        shutil.copytree(UNPACKED / "paddleocr/tools", root / "tools")
        shutil.copytree(UNPACKED / "paddleocr/ppocr", root / "ppocr")
        shutil.copytree(HERE / suite, root / "ppocr", dirs_exist_ok=True)
    else:
        package = UNPACKED / {"paddledet": "ppdet", "paddleclas": "PaddleClas/ppcls"}[suite]
        shutil.copytree(package, root / package.name)
        for name, line, mended in _WITH_AN_AXIS if suite == "paddledet" else ():
            source = (file := root / "ppdet/modeling" / name).read_text()
            file.write_text(source.replace(line, mended))
        shutil.copytree(HERE / suite, root / "tools")
    return root


def importable(suite):
    skip_if_absent()
    sys.path.append(str(checkout(suite)))


def line(text, gap=8):
    pixels = np.full((32, gap + len(text) * (16 + gap), 3), 255, "uint8")
    for index, letter in enumerate(text):
        pixels[:, gap + index * (16 + gap) :][:, :16] = LETTERS[letter]
    return Image.fromarray(pixels)


def with_box(box, colour, size=(96, 80), ground=255):
    picture = Image.new("RGB", size, (ground,) * 3)
    picture.paste(colour, box)
    return picture


def _write_lists(folder, entries):
    """Eight pictures to train on and four to evaluate."""
    Path(folder, "train.txt").write_text("\n".join(entries[:8]) + "\n", encoding="utf-8")
    Path(folder, "val.txt").write_text("\n".join(entries[8:]) + "\n", encoding="utf-8")


def make_data():
    """Fill `data` in the working directory."""
    random, names = np.random.default_rng(0), list(COLOURS)
    lines, pages, classes, images, objects = [], [], [], [], []
    for folder in ("lines", "pages", "objects"):
        Path("data", folder).mkdir(parents=True, exist_ok=True)
    for n in range(12):
        text = "".join(random.choice(list(LETTERS), 3))
        line(text).save(f"data/lines/{n}.png")
        lines.append(f"{n}.png\t{text}")
        x, y = map(int, random.integers(4, 24, 2))
        with_box((x, y, x + 60, y + 20), (0, 0, 0)).save(f"data/pages/{n}.png")
        corners = [[x, y], [x + 60, y], [x + 60, y + 20], [x, y + 20]]
        pages.append(f"{n}.png\t" + json.dumps([{"transcription": "a", "points": corners}]))
        picture = with_box((x, y, x + 50, y + 50), COLOURS[names[n % 3]], ground=0)
        picture.save(f"data/objects/{n}.png")
        classes.append(f"{n}.png {n % 3}")
        images.append({"id": n + 1, "file_name": f"{n}.png", "width": 96, "height": 80})
        box = {"bbox": [x, y, 50, 50], "area": 2500, "iscrowd": 0}
        objects.append({"id": n + 1, "image_id": n + 1, "category_id": n % 3 + 1, **box})
    for folder, entries in (("lines", lines), ("pages", pages), ("objects", classes)):
        _write_lists(Path("data", folder), entries)
    categories = [{"id": n + 1, "name": name} for n, name in enumerate(names)]
    for name, part in (("train", slice(8)), ("val", slice(8, None))):
        coco = {"images": images[part], "annotations": objects[part], "categories": categories}
        Path(f"data/objects/{name}.json").write_text(json.dumps(coco))
    Path("data/lines/dict.txt").write_text("\n".join(LETTERS), encoding="utf-8")
    labels = "\n".join(f"{n} {name}" for n, name in enumerate(names))
    Path("data/objects/labels.txt").write_text(labels, encoding="utf-8")
