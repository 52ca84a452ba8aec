"""Mirrors what code writes to VisualDL. This is what covers PaddleDetection and PaddleClas."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import mlflow
import numpy as np

from ..delivery.records import now
from ..faults import Reporter
from ..options import Options
from ..tracking import endings, keys, ranks, values
from ..tracking.recorder import Recorder, current
from .patching import FrontEnd, options_in_force, start_recording

# These write to VisualDL what their own adapters already log.
_COVERED = ("paddle.hapi.", "paddlenlp.trainer.", "paddleformers.trainer.", "paddleseg.core.train")
_lock = threading.RLock()
_mirrors: "weakref.WeakKeyDictionary[Recorder, _Mirror]" = weakref.WeakKeyDictionary()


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


class _Mirror:
    """Has a method for each of the writer's that is mirrored, with the same arguments."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = weakref.proxy(recorder)
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_guest = recorder.front_end != "visualdl"
        self._own: set[str] = set()
        self._held: dict[str, tuple[Any, int, int]] = {}
        recorder.on_finish.append(lambda status: self._release_held())

    def _is_logged_by_host(self, tag: str) -> bool:
        hosts = {key.lower() for key in self._recorder.logged_keys - self._own}
        key = keys.clean(tag).lower()
        return bool({key, key.replace("/", "_"), key.removeprefix("train/")} & hosts)

    def _release_held(self) -> None:
        for tag in list(self._held):
            self._release(tag)

    def _release(self, tag: str) -> None:
        value, step, time = self._held.pop(tag)
        self._recorder.deferred.flush()
        if not self._is_logged_by_host(tag):
            self._own.update(self._recorder.state.metric_keys.of([tag]))
            self._recorder.log_metrics({tag: value}, step, time=time, of_model=False)

    def add_scalar(self, tag: str, value: Any, step: int, walltime: int | None = None) -> None:
        recorder = self._recorder
        if self._is_guest:
            # The host may be about to log the same number, so a first point waits for the second.
            if tag in self._held:
                self._release(tag)
            if keys.clean(tag) not in self._own:
                if not self._is_logged_by_host(tag):
                    self._held[tag] = values.to_number(value), step, int(walltime or now())
                return
        else:
            recorder.progress = max(recorder.progress[0], step), None
        recorder.log_metrics({tag: value}, step, time=walltime and int(walltime), of_model=False)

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
        if (array := np.asarray(values, "float64")).size:
            summary = {f"{tag}/{f.__name__}": f(array) for f in (np.mean, np.std, np.median)}
            summary |= {f"{tag}/min": array.min(), f"{tag}/max": array.max()}
            self._recorder.log_metrics(
                summary, step, time=walltime and int(walltime), of_model=False
            )

    def add_hparams(
        self, hparams_dict: Mapping[str, Any], metrics_list: Any, walltime: Any = None
    ) -> None:
        self._recorder.log_params(values.without_secrets(hparams_dict))

    def _folder(self, kind: str, tag: str) -> str:
        return f"{kind}/{self._recorder.state.metric_keys.of([tag])[0]}"

    def add_text(
        self, tag: str, text_string: str, step: int | None = None, walltime: Any = None
    ) -> None:
        self._recorder.log_text(
            f"{self._folder('text', tag)}/{int(step or 0):08d}.txt", str(text_string)
        )

    def _log_picture(self, tag: str, step: int, save: Callable[[Any], None]) -> None:
        name = f"{int(step):08d}.png"
        self._recorder.log_files(self._folder("images", tag), lambda folder: save(folder / name))

    def add_image(
        self, tag: str, img: Any, step: int, walltime: Any = None, dataformats: str = "HWC"
    ) -> None:
        self._log_picture(tag, step, _as_picture(np.asarray(img), dataformats).save)

    def add_figure(self, tag: str, figure: Any, step: int, walltime: Any = None) -> None:
        self._log_picture(tag, step, figure.savefig)


def _is_ours(recorder: Recorder) -> bool:
    return recorder.front_end == "visualdl"


def _recorder_for(options: Options) -> Recorder | None:
    # Writers are often used from other threads than the one that trains.
    recorder = current() or next(reversed(endings.open_recordings()), None)
    active = mlflow.active_run()
    if recorder and _is_ours(recorder) and recorder.thread is threading.current_thread():
        has_moved = active.info.run_id != recorder.run_id if active else not recorder.owns_run
        if has_moved:
            recorder.finish("FINISHED")
            recorder = None
    if recorder is None and not (options.exclusive and active):
        return start_recording("visualdl", options, axis="step", is_training=False, stands_by=True)
    return recorder


def _mirrored(name: str, original: Callable[..., Any], front_end: FrontEnd) -> Callable[..., Any]:
    @functools.wraps(original)
    def write(writer: Any, *args: Any, **kwargs: Any) -> Any:
        options = options_in_force()
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not (options and options.log_visualdl and ranks.is_logging_rank()) or caller.startswith(
            _COVERED
        ):
            return original(writer, *args, **kwargs)
        result = original(writer, *args, **kwargs)
        with _lock, Reporter(options.silent).guard("VisualDL's data"):
            if front_end.may_be_logged(options) and (recorder := _recorder_for(options)):
                if recorder not in _mirrors:
                    _mirrors[recorder] = _Mirror(recorder)
                _mirrors[recorder].writers.add(writer)
                with recorder.guard(f"VisualDL's {name}"):
                    getattr(_mirrors[recorder], name)(*args, **kwargs)
        return result

    return write


def _end_with_last_writer(writer: Any, error: BaseException | None) -> None:
    with _lock:
        for recorder, mirror in list(_mirrors.items()):
            if writer in mirror.writers:
                mirror.writers.discard(writer)
                if _is_ours(recorder) and not mirror.writers:
                    recorder.finish(endings.status_after(error))


def install(module: Any, front_end: FrontEnd) -> None:
    """Patched once and for good: `safe_patch` costs more than writing a scalar does."""
    writer = module.LogWriter
    if hasattr(writer.close, "__wrapped__"):
        return
    close = writer.close

    @functools.wraps(close)
    def close_and_end(self: Any) -> None:
        close(self)
        # Leaving a `with` block, or a `finally`, closes the writer while the error is in flight.
        _end_with_last_writer(self, sys.exc_info()[1])

    writer.close = close_and_end
    for name in vars(_Mirror):
        if name.startswith("add_") and hasattr(writer, name):
            setattr(writer, name, _mirrored(name, getattr(writer, name), front_end))
