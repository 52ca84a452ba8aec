"""Finds the files in a folder, and those that a list names."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...parsing import decode
from ...serving.errors import refuse
from .examples import Data, Example, Wanted

PICTURE = r"\.(?:jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pgb]m)"
_SUFFIXES = {"pictures": PICTURE, "documents": rf"{PICTURE}|\.pdf", "text": r"\.txt"}
# Pictures too, so that they are refused by name and not overlooked.
_UNREADABLE = r"\.(?:hei[cf]|avif|jp2|jxl)"


def is_input(path: Path, wanted: Wanted) -> bool:
    others = f"|{_UNREADABLE}" * wanted.takes_files
    return bool(re.fullmatch(_SUFFIXES.get(wanted.kind, "(?!)") + others, path.suffix, re.I))


def files_in(folder: Path, wanted: Wanted, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, in the order of their names, and without hidden ones."""
    if (real := folder.resolve()) not in above:  # or a link has led in a circle
        for name in sorted(os.listdir(folder)):
            if name.startswith(".") or name in ("__MACOSX", "@eaDir"):
                continue
            if (path := folder / name).is_dir():
                yield from files_in(path, wanted, (*above, real))
            elif is_input(path, wanted):
                yield path


def content_of(path: Path, wanted: Wanted) -> Path | str:
    """A text that cannot be read stays a path, which costs only its own row."""
    try:
        return path if wanted.takes_files else decode(path.read_bytes())
    except OSError:
        return path


def _examples(folder: Path, wanted: Wanted) -> Iterator[Example]:
    for path in files_in(folder, wanted):
        name, *below = path.relative_to(folder).parts
        if wanted.label_names and not below:
            raise refuse(
                f"{path} lies in no folder of a class. Give a folder that has one folder for each "
                "class, or else a file of labels."
            )
        yield Example(str(path), None, content_of(path, wanted), name)


def of_folder(folder: Path, wanted: Wanted) -> Data:
    if wanted.kind == "tensors":
        raise refuse(f"{folder} is a folder, and the model takes no files. Give it a table.")
    return Data(folder.resolve().name, partial(_examples, folder, wanted), folder, numbers="names")


class Locator:
    """Resolves the paths of one list. All lead from the folder in which the first one is found."""

    def __init__(self, listing: Path | None, wanted: Wanted) -> None:
        self._roots, self._found = [wanted.folder or Path()], wanted.found
        if listing and not wanted.folder:
            # COCO's own instances_val2017.json lies beside val2017.
            here, part = listing.parent, listing.stem.rpartition("_")[2]
            near = here, here / os.pardir if here.name in ("", os.pardir) else here.parent
            below = ("", part, f"images/{part}", "images")
            self._roots = [folder / name for folder in near for name in below] + self._roots

    def __call__(self, written: Any) -> Path:
        name = str(written).strip().replace("\\", "/")
        found = (root for root in self._roots if os.path.isfile(root / name))
        if self._roots[1:] and (root := next(found, None)):
            self._roots, self._found["data_dir"] = [root], str(root)
        return self._roots[0] / name
