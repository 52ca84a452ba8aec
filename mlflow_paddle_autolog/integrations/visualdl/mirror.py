"""Turns a writer's records into a run's."""

import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...training import Keys, Training


def _as_picture(array: np.ndarray, layout: str) -> Any:
    from PIL import Image

    layout = layout.upper()
    for axis in "NC":
        if axis not in layout:
            array, layout = array[np.newaxis], axis + layout
    side_by_side = np.concatenate(array.transpose([layout.index(axis) for axis in "NHWC"]), axis=1)
    scale = 255 if 0 <= side_by_side.min() <= side_by_side.max() <= 1 else 1
    pixels = (side_by_side * scale).astype("uint8")
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@dataclass
class Written:
    """What has been written to a run, which outlasts its writers."""

    logdirs: dict[str, str] = field(default_factory=dict)  # by tag: who wrote it first
    steps: dict[tuple[str, str], int] = field(default_factory=dict)  # by logdir and tag: the last
    folders: Keys = field(default_factory=Keys)
    has_params: bool = False

    def goes_on(self, logdir: str, tag: str, step: int | None, *, after_brief: bool) -> bool:
        """Writers that are opened for each epoch or curve go on; a new training starts again.

        `after_brief` says that the last writers wrote at one step alone.
        """
        if step is None or not self.steps:
            return False
        if (logdir, tag) in self.steps:
            return step > self.steps[logdir, tag]
        if self.has_params and all(logdir != each for each, _ in self.steps):
            return False  # a sweep's trial has ended
        if tag in self.logdirs:
            return step >= self.steps[self.logdirs[tag], tag]
        return after_brief or step >= max(self.steps.values())

    def name_for(self, logdir: str, tag: str, step: int) -> str:
        """VisualDL keeps apart what two writers call by one tag, such as train's and dev's loss."""
        self.steps[logdir, tag] = step
        is_first = self.logdirs.setdefault(tag, logdir) == logdir
        return tag if is_first else f"{os.path.basename(logdir)}/{tag}"


class Mirror:
    """Has a method for each of the writer's that is mirrored, with the same arguments."""

    def __init__(self, training: Training, written: Written) -> None:
        self.training, self.written = training, written
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.logdir = ""  # of the writer that is writing
        self.is_brief = True  # it has been given one step alone
        self._first_step: int | None = None

    def _name(self, tag: str, step: int) -> str:
        self._first_step = step if self._first_step is None else self._first_step
        self.is_brief &= bool(step == self._first_step)
        return self.written.name_for(self.logdir, tag, step)

    def _log(self, metrics: Mapping[str, Any], step: int, walltime: int | None) -> None:
        self.training.log_mirrored(metrics, step, walltime and int(walltime))

    def add_scalar(self, tag: str, value: Any, step: int, walltime: int | None = None) -> None:
        if isinstance(value, (str, bytes)):  # VisualDL has read it as a number already
            value = float(value)
        self._log({self._name(tag, step): value}, step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        step: int,
        walltime: int | None = None,
    ) -> None:
        for tag, value in tag_scalar_dict.items():
            self.add_scalar(f"{main_tag}/{tag}", value, step, walltime)

    def add_histogram(
        self, tag: str, values: Any, step: int, walltime: int | None = None, buckets: int = 10
    ) -> None:
        tag = self._name(tag, step)
        if (array := np.asarray(values, "float64")).size:
            summary = {f"{tag}/{f.__name__}": f(array) for f in (np.mean, np.std, np.median)}
            summary |= {f"{tag}/min": array.min(), f"{tag}/max": array.max()}
            self._log(summary, step, walltime)

    def add_hparams(
        self, hparams_dict: Mapping[str, Any], metrics_list: Any, walltime: Any = None
    ) -> None:
        self.written.has_params = True
        self.training.log_params(hparams_dict)

    def _folder(self, kind: str, tag: str, step: int) -> str:
        return f"{kind}/{self.written.folders.of([self._name(tag, step)])[0]}"

    def add_text(
        self, tag: str, text_string: str, step: int | None = None, walltime: Any = None
    ) -> None:
        step = int(step or 0)
        self.training.log_text(
            f"{self._folder('text', tag, step)}/{step:08d}.txt", str(text_string)
        )

    def _log_picture(self, tag: str, step: int, save: Callable[[Any], None]) -> None:
        name, folder = f"{int(step):08d}.png", self._folder("images", tag, step)
        self.training.log_files(folder, lambda to: save(to / name))

    def add_image(
        self, tag: str, img: Any, step: int, walltime: Any = None, dataformats: str = "HWC"
    ) -> None:
        self._log_picture(tag, step, _as_picture(np.asarray(img), dataformats).save)

    def add_figure(self, tag: str, figure: Any, step: int, walltime: Any = None) -> None:
        self._log_picture(tag, step, figure.savefig)
