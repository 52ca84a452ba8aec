"""COCO's JSON file of pictures and their objects."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...serving.errors import refuse
from .examples import Data, Example, Wanted
from .folders import Locator


def _by_id(path: Path, content: Any, section: str, key: str) -> dict[Any, Any]:
    found = {}
    for at, entry in enumerate(content.get(section) or ()):
        if not (
            isinstance(entry, dict) and key in entry and isinstance(entry.get("id"), (int, str))
        ):
            raise refuse(f"{path}, {section}[{at}]: it needs an `id` and a `{key}`.")
        if entry["id"] in found:
            raise refuse(f"{path}, {section}[{at}]: the id {entry['id']!r} is there twice.")
        found[entry["id"]] = at, entry
    return found


def _examples(path: Path, images: Any, objects: Any, wanted: Wanted) -> Iterator[Example]:
    locate = Locator(path, wanted)
    # In the order in which pycocotools takes them, which settles a tie of two scores.
    for key in sorted(images, key=lambda key: (isinstance(key, str), key)):
        at, image = images[key]
        label = {"size": [image.get("height"), image.get("width")], "objects": objects.get(key, [])}
        yield Example(str(path), f"images[{at}]", locate(image["file_name"]), label)


def of_coco(path: Path, content: dict[str, Any], wanted: Wanted) -> Data:
    """Each object's `category_id` becomes the position of its class."""
    if not wanted.takes_files:
        raise refuse(f"{path} lists pictures, and the model takes none.")
    images = _by_id(path, content, "images", "file_name")
    categories, objects = _by_id(path, content, "categories", "name"), defaultdict(list)
    for at, entry in enumerate(content.get("annotations") or () if wanted.label_names else ()):
        for key, known in (("image_id", images), ("category_id", categories)):
            given = entry.get(key) if isinstance(entry, dict) else None
            if not (isinstance(given, (int, str)) and given in known):
                raise refuse(f"{path}, annotations[{at}]: its {key}, {given!r}, is not listed.")
        own = {
            key: entry[key] for key in ("bbox", "area", "iscrowd", "segmentation") if key in entry
        }
        objects[entry["image_id"]].append(
            own | {"category_id": categories[entry["category_id"]][0]}
        )
    classes = [category["name"] for _, category in categories.values()]
    read = partial(_examples, path, images, objects, wanted)
    return Data(path.name, read, path, numbers="positions", classes=classes)
