"""The `Tracker`'s calls that log files. They check their arguments on every rank."""

import io
import numbers
import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from ..options import OptionError
from ..runs.files import writer_of
from ..split_tensors import REASON, holds_split
from . import media
from .core import Training

_KINDS_OF_IMAGE = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_KINDS_OF_FIGURE = (*_KINDS_OF_IMAGE, ".svg", ".pdf")


def checked_step(step: Any) -> int | None:
    if step is None or type(step) is int:
        return step
    if not isinstance(step, numbers.Integral):
        raise TypeError(f"`step` takes an integer, not {step!r}.")
    return int(step)


def _checked_path(name: Any) -> str:
    if not isinstance(name, str) or "\\" in name or {"", ".", ".."} & set(name.split("/")):
        raise OptionError(f"A name is a plain relative path, as 'samples/dev' is, not {name!r}.")
    return name


def _suffix(name: str) -> str:
    """`lr0.1` has none."""
    suffix = posixpath.splitext(_checked_path(name))[1].lower()
    return suffix if suffix[1:2].isalpha() else ""


def _at_step(name: str, step: int | None, suffix: str) -> str:
    """`notes` is `notes.txt`, and at step 5 `notes/00000005.txt`."""
    stem = name[: -len(suffix)] if _suffix(name) == suffix else name
    return stem + suffix if step is None else f"{stem}/{step:08d}{suffix}"


def _log_file(training: Training, path: str, content: bytes) -> None:
    training.context.recording.log_given_files("", writer_of({path: content}))


class ArtifactCalls(ABC):
    @abstractmethod
    def _training(self) -> Training | None: ...

    def _skips(self, value: Any, what: str) -> bool:
        if (is_split := holds_split(value)) and (training := self._training()):
            training.warn(f"The {what} is not logged: a tensor in it is {REASON}.")
        return is_split

    def log_image(self, image: Any, name: str, step: int | None = None) -> None:
        """Log a picture, or a batch as a grid, which MLflow's UI shows by step.

        Args:
            image: A tensor, an array or a PIL image. Channels may come first or last.
            name: Of the series. Without `step`, one such as `a.png` is the file's path instead.
            step: By default, the run's latest.
        """
        step, kind = checked_step(step), _KINDS_OF_IMAGE.get(_suffix(name))
        if self._skips(image, f"image {name!r}"):
            return
        image = media.as_image(image)
        if training := self._training():
            with training.guard(f"the image {name!r}"):
                if kind and step is None:
                    _log_file(training, name, media.encoded(image, kind))
                else:
                    at = training.context.counter.latest_run_step if step is None else step
                    media.log_image(training.context.recording, image, name, at)

    def log_figure(self, figure: Any, name: str, step: int | None = None) -> None:
        """Log a matplotlib figure, as `log_image` does. A path may also end in `.svg` or `.pdf`."""
        from PIL import Image

        if not hasattr(figure, "savefig"):
            raise TypeError(f"Expected a matplotlib figure, not {type(figure).__name__}.")
        is_path = _suffix(name) in _KINDS_OF_FIGURE and checked_step(step) is None
        figure.savefig(file := io.BytesIO(), format=_suffix(name)[1:] if is_path else "png")
        if not is_path:
            self.log_image(Image.open(file), name, step)
        elif training := self._training():
            with training.guard(f"the figure {name!r}"):
                _log_file(training, name, file.getvalue())

    def log_table(self, data: Any, name: str, step: int | None = None) -> None:
        """Log a `DataFrame`, a dictionary of columns or a list of rows. Cells may be PIL images.

        With `step` it is a file of its own. Without, the rows follow those logged under that name.
        """
        path = _at_step(name, checked_step(step), ".json")
        if self._skips(data, f"table {name!r}"):
            return
        table = media.as_table(data)
        if training := self._training():
            if step is None and media.holds_other_file(training.context.recording, path):
                raise OptionError(
                    f"The run has a file {path} that is no table. Choose another name."
                )
            with training.guard(f"the table {name!r}"):
                media.log_table(
                    training.context.recording, path, table, "rows" if step is None else "given"
                )

    def log_text(self, text: str, name: str, step: int | None = None) -> None:
        """Log a text as the file `name`, which gets `.txt` if it has no suffix."""
        if not isinstance(text, str):
            raise TypeError(f"`text` takes a string, not {type(text).__name__}.")
        path = _at_step(name, checked_step(step), _suffix(name) or ".txt")
        if training := self._training():
            with training.guard(f"the text {name!r}"):
                _log_file(training, path, text.encode(errors="replace"))

    def log_artifact(
        self, local_path: str | os.PathLike[str], artifact_path: str | None = None
    ) -> None:
        """Log a file or a folder as it is now, into the run's folder `artifact_path`."""
        source = Path(os.path.abspath(local_path))
        folder = _checked_path(artifact_path.removesuffix("/")) if artifact_path else ""
        if training := self._training():
            if not source.exists():  # it may be that only the rank which logs has written it
                raise FileNotFoundError(f"There is no file or folder {str(local_path)!r}.")
            copy = shutil.copytree if source.is_dir() else shutil.copyfile
            with training.guard(f"the artifact {source.name!r}"):
                training.context.recording.log_given_files(
                    folder, lambda to: copy(source, to / source.name)
                )
