"""Draws small pages and single lines in PaddleOCR's format, and a PDF of two pages to read."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT = "wqy-microhei.ttc"  # Debian's fonts-wqy-microhei; any font with Chinese will do
CHARACTERS = "0123456789发票号码金额元"
random = np.random.default_rng(0)


def any_text(most):
    return "".join(random.choice(list(CHARACTERS), random.integers(3, most + 1)))


def write(page, text, place, size):
    """Returns the box around the text."""
    pen, font = ImageDraw.Draw(page), ImageFont.truetype(FONT, size)
    pen.text(place, text, "black", font)
    return pen.textbbox(place, text, font)


def page_of(texts, size=(640, 480)):
    page = Image.new("RGB", size, "white")
    for row, text in enumerate(texts):
        write(page, text, (60, 60 + 64 * row), 28)
    return page


def small_page():
    page, regions = Image.new("RGB", (128, 128), "white"), []
    for top in (4, 64):
        place = random.integers(0, 24), top + random.integers(0, 24)
        left, top, right, bottom = write(page, any_text(5), place, random.integers(20, 34))
        right = min(right, 127)
        regions.append(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))
    degrees = random.uniform(-8, 8)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turned = [((each - 64) @ [[cos, -sin], [sin, cos]] + 64).clip(0, 127) for each in regions]
    label = [{"transcription": "text", "points": each.round().tolist()} for each in turned]
    return page.rotate(degrees, Image.BICUBIC, fillcolor="white"), json.dumps(label)


def line():
    """With as much paper around it as a detector leaves."""
    page, text = Image.new("RGB", (320, 80), "white"), any_text(7)
    box = write(page, text, (20, 20), 28) + random.integers(0, 7, 4) * [-1, -1, 1, 1]
    return page.crop(tuple(box)), text


if __name__ == "__main__":
    for name, draw, count in (("pages", small_page, 200), ("lines", line, 1600)):
        (folder := Path("data", name)).mkdir(parents=True, exist_ok=True)
        entries = []
        for number in range(count + 40):
            picture, label = draw()
            picture.save(folder / f"{number}.png")
            entries.append(f"{number}.png\t{label}\n")
        (folder / "train.txt").write_text("".join(entries[:count]), "utf-8")
        (folder / "val.txt").write_text("".join(entries[count:]), "utf-8")
    Path("data/characters.txt").write_text("\n".join(CHARACTERS), "utf-8")
    first, second = page_of(["发票号码", "20481536"]), page_of(["金额975元"])
    first.save("invoice.pdf", save_all=True, append_images=[second], resolution=144)
