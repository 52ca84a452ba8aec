"""Turns a writer's records into a run's."""

import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...training import Ending, Purpose, Training, clean_key, to_number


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
class Trail:
    """What has been written to a run, which outlasts its writers."""

    logdirs: dict[str, str] = field(default_factory=dict)  # by tag: who wrote it first
    steps: dict[tuple[str, str], int] = field(default_factory=dict)  # by logdir and tag: the last

    def goes_on(self, logdir: str, tag: str | None, step: int | None) -> bool:
        """A writer that is opened anew in each epoch goes on; a new training starts again."""
        last = self.steps.get((logdir, tag or ""), max(self.steps.values()) - 1)
        return step is not None and step > last

    def name_for(self, logdir: str, tag: str, step: int) -> str:
        """VisualDL keeps apart what two writers call by one tag, such as train's and dev's loss."""
        self.steps[logdir, tag] = step
        is_first = self.logdirs.setdefault(tag, logdir) == logdir
        return tag if is_first else f"{os.path.basename(logdir)}/{tag}"


class Mirror:
    """Has a method for each of the writer's that is mirrored, with the same arguments."""

    def __init__(self, training: Training, trail: Trail) -> None:
        self.training = training
        self.trail = trail
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.logdir = ""  # of the writer that is writing
        self._own: set[str] = set()  # of the keys, those that the host does not log itself
        self._held: dict[str, tuple[float | None, int, int]] = {}
        training.subscribe(Ending, lambda _: self._release_held(), "the last points")

    def _log(self, metrics: Mapping[str, Any], step: int, walltime: int | None) -> None:
        self.training.log_scalars(metrics, step, walltime and int(walltime))

    def _is_logged_by_host(self, tag: str) -> bool:
        hosts = {key.lower() for key in self.training.logged_keys() - self._own}
        key = clean_key(tag).lower()
        return bool({key, key.replace("/", "_"), key.removeprefix("train/")} & hosts)

    def _release_held(self) -> None:
        for tag in list(self._held):
            self._release(tag)

    def _release(self, tag: str) -> None:
        value, step, time = self._held.pop(tag)
        self.training.flush()
        if not self._is_logged_by_host(tag):
            self._own.add(self.training.key_of(tag))
            self._log({tag: value}, step, time)

    def add_scalar(self, tag: str, value: Any, step: int, walltime: int | None = None) -> None:
        tag = self.trail.name_for(self.logdir, tag, step)
        if isinstance(value, (str, bytes)):  # VisualDL has read it as a number already
            value = float(value)
        if self.training.purpose is not Purpose.STANDBY:
            # The host may be about to log the same number, so a first point waits for the second.
            if tag in self._held:
                self._release(tag)
            if clean_key(tag) not in self._own:
                if not self._is_logged_by_host(tag):
                    self._held[tag] = to_number(value), step, int(walltime or self.training.now())
                return
        self._log({tag: value}, step, walltime)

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
        tag = self.trail.name_for(self.logdir, tag, step)
        if (array := np.asarray(values, "float64")).size:
            summary = {f"{tag}/{f.__name__}": f(array) for f in (np.mean, np.std, np.median)}
            summary |= {f"{tag}/min": array.min(), f"{tag}/max": array.max()}
            self._log(summary, step, walltime)

    def add_hparams(
        self, hparams_dict: Mapping[str, Any], metrics_list: Any, walltime: Any = None
    ) -> None:
        self.training.log_params(hparams_dict)

    def _folder(self, kind: str, tag: str, step: int) -> str:
        tag = self.trail.name_for(self.logdir, tag, step)
        return f"{kind}/{self.training.key_of(tag)}"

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
