"""Writes pictures of three digits, and the lists by which PaddleClas finds them."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["zero", "one", "two"]
folder = Path(__file__).parent
(folder / "pictures").mkdir(exist_ok=True)

digits, lines = load_digits(n_class=len(NAMES)), []
for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
    Image.fromarray(np.uint8(pixels * 15)).resize((32, 32)).save(folder / f"pictures/{number}.jpg")
    lines.append(f"{number}.jpg {digit}\n")

(folder / "val.txt").write_text("".join(lines[:57]))
(folder / "train.txt").write_text("".join(lines[57:]))
(folder / "labels.txt").write_text("".join(f"{n} {name}\n" for n, name in enumerate(NAMES)))
