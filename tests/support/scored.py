"""Models whose weights are set by hand, and labelled data for them."""

import json
from pathlib import Path

import exports
import mlflow
import numpy as np
import paddle
from paddle import nn
from paddle.vision import transforms as T
from PIL import Image

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "=蓝": (30, 30, 220)}


def linear(weights):
    layer = nn.Linear(*np.shape(weights))
    layer.weight.set_value(np.float32(weights))
    return layer


def saved(network, path, **options):
    mlflow.paddle.save_model(network, path, **options)
    return str(path)


def colour_network(weights=None):
    weights = 8 * np.eye(3) if weights is None else weights
    return nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), linear(weights))


FOR_COLOURS = {
    "transform": T.Compose([T.Resize((8, 8)), T.ToTensor()]),
    "input_example": np.zeros((2, 3, 8, 8), "float32"),
    "classes": list(COLOURS),
}


def colour_folders(root="data", count=4):
    """The first of the red ones is green."""
    rows = []
    for name, colour in COLOURS.items():
        Path(root, name).mkdir(parents=True)
        for at in range(count):
            shown = COLOURS["green"] if (name, at) == ("red", 0) else colour
            path = f"{name}/{at} a.{'JPG' if at % 2 else 'png'}"
            Image.new("RGB", (20 + at, 16), shown).save(Path(root, path))
            rows.append((path, name))
    return rows


class Brightest(exports.WithGain):
    def forward(self, x):
        return (x * self.gain).argmax(axis=1).astype("int32")


def segmenter(folder="segmenter"):
    settings, names = {"Deploy": {"transforms": [{"type": "Normalize"}]}}, ("model", "deploy.yaml")
    return exports.write(folder, Brightest(), {"x": [None, 3, None, None]}, settings, names)


class BoxFinder(exports.WithGain):
    """For each colour, the box around where it is bright. Its score is how bright."""

    def forward(self, image, scale_factor):
        inside = (image[0] > 0.5).astype("float32")
        sides = [inside.max(axis=axis) for axis in (1, 2)]
        first = [side.argmax(axis=1).astype("float32") for side in sides]
        last = [first[at] + sides[at].sum(axis=1) for at in (0, 1)]
        score = image[0].max(axis=[1, 2]) * self.gain / 20 * scale_factor[0, 0]
        rows = paddle.stack([paddle.arange(3, dtype="float32"), score, *first, *last], axis=1)
        return rows, paddle.full([1], 3, "int32")


def box_finder(folder="finder"):
    steps = [{"type": "NormalizeImage", "norm_type": "none"}, {"type": "Permute"}]
    settings = {"arch": "YOLO", "Preprocess": steps, "label_list": list(COLOURS)}
    inputs = {"image": [None, 3, None, None], "scale_factor": [None, 2]}
    return exports.write(folder, BoxFinder(), inputs, settings, ("model", "infer_cfg.yml"))


def coco_file(count=30, root="coco"):
    """Laid out as COCO's own, with ids in another order than the classes, and sloppy boxes."""
    random, ids = np.random.default_rng(0), dict(zip(COLOURS, (90, 7, 31), strict=True))
    images, objects = [], []
    for folder in ("val2017", "annotations"):
        Path(root, folder).mkdir(parents=True)
    for at in range(count):
        pixels = np.zeros((150, 200, 3), "uint8")
        for channel in random.permutation(3)[: at % 4]:
            box = [*random.integers(0, 40, 2).tolist(), *random.integers(10, 110, 2).tolist()]
            pixels[box[1] :, box[0] :, channel][: box[3], : box[2]] = random.integers(140, 256)
            box = np.add(box, random.integers(0, 6, 4)).tolist()
            entry = {"bbox": box, "area": box[2] * box[3], "iscrowd": int(random.random() < 0.1)}
            category = ids[list(COLOURS)[channel if random.random() < 0.85 else 0]]
            objects.append(
                {"id": len(objects) + 1, "image_id": 500 - at, "category_id": category, **entry}
            )
        Image.fromarray(pixels).save(Path(root, "val2017", f"{at}.png"))
        images.append({"id": 500 - at, "file_name": f"{at}.png", "height": 150, "width": 200})
    categories = [{"id": 0, "name": "things"}, *({"id": ids[k], "name": k} for k in sorted(ids))]
    content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (path := Path(root, "annotations/instances_val2017.json")).write_text(json.dumps(content))
    return path
