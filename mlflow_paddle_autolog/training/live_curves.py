"""Keeps one notebook output up to date with a training's curves and progress."""

import html
import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ..delivery.tasks import Bell
from ..faults import once_per_process
from ..workers import detached
from .events import Ended, Evaluated

if TYPE_CHECKING:
    from .core import Training

SECONDS_FOR_LAST_FIGURE = 20.0

_START_RENDERER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from mlflow_paddle_autolog.views.renderer import serve; serve()"
)


def can_show(silent: bool) -> bool:
    ipython = sys.modules.get("IPython")
    if hasattr(ipython and ipython.get_ipython(), "kernel"):
        return True
    if not silent:
        once_per_process.warn(
            "Live curves need a notebook, so none are drawn. mlflow.paddle.history().plot() "
            "gives the same figure."
        )
    return False


def show_live(training: "Training", interval: float = 2.0, x: str | None = None) -> None:
    """Start drawing a training's curves, or change how they are drawn."""
    with training.guard("the live curves"):
        if view := training.live_curves:
            view.interval, view.x = interval, x
        elif can_show(training.options.silent):
            training.live_curves = LiveCurvesView(training, interval, x)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class LiveCurvesView:
    def __init__(self, training: "Training", interval: float, x: str | None) -> None:
        from IPython.display import display

        self._training = training
        self.interval, self.x = interval, x
        self._began = time.monotonic()
        self._status: str | None = None
        self._image = ""
        self._wake = Bell()
        self._renderer = detached.start(
            [sys.executable, "-c", _START_RENDERER, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._output = display(self._bundle(), raw=True, display_id=True)
        self._thread = threading.Thread(target=self._work, name="mlflow-paddle-curves", daemon=True)
        self._thread.start()
        training.subscribe(Evaluated, lambda event: self._wake.ring(), "the live curves")
        training.subscribe(Ended, self._finish, "the live curves")

    def _work(self) -> None:
        with self._training.guard("the live curves"):
            while True:
                self._wake.wait(self.interval)
                while self._wake.wait(0):  # one drawing answers all that have rung
                    pass
                is_last = self._status is not None
                drawing_began = time.monotonic()
                self._image = self._draw()
                if is_last:
                    return
                self._output.update(self._bundle(), raw=True)
                # Quick epochs must not keep the renderer busy on a core that training needs.
                rest_until = time.monotonic() + min(time.monotonic() - drawing_began, 1.0)
                while self._status is None and time.monotonic() < rest_until:
                    time.sleep(0.05)

    def _draw(self) -> str:
        assert self._renderer.stdin and self._renderer.stdout
        request = {"journal": str(self._training.recording.journal.folder), "x": self.x}
        print(json.dumps(request), file=self._renderer.stdin, flush=True)
        if not (image := self._renderer.stdout.readline().strip()):
            raise RuntimeError("the drawing process ended; is matplotlib installed?")
        return image

    def _finish(self, ended: Ended) -> None:
        self._status = ended.status
        self._wake.ring()
        try:
            self._thread.join(SECONDS_FOR_LAST_FIGURE)
            # From the cell's own thread, so that it is sure to be in the saved notebook.
            self._output.update(self._bundle(), raw=True)
        finally:
            self._renderer.kill()
            with suppress(OSError, ValueError):
                self._renderer.communicate()

    def _link(self) -> str | None:
        recording = self._training.recording
        run, uri = recording.client.stored_run, recording.run.header.tracking_uri
        if run is None or not uri.startswith(("http://", "https://")):
            return None
        return f"{uri}/#/experiments/{quote(run.info.experiment_id)}/runs/{quote(run.info.run_id)}"

    def _bundle(self) -> dict[str, Any]:
        done, planned = self._training.progress
        seconds = time.monotonic() - self._began
        facts = [
            f"step {done:,}" + (f" of {planned:,}" if planned else ""),
            f"{_clock(seconds)} elapsed",
        ]
        if self._status:
            facts.append(self._status.lower())
        elif planned and done:
            facts.append(f"{_clock(seconds * max(planned - done, 0) / done)} remaining")
        name, link = self._training.run_name, self._link()
        title = html.escape(name)
        if link:
            title = f'<a href="{html.escape(link)}" target="_blank" rel="noopener">{title}</a>'
        elif run_id := self._training.run_id:
            title += f" <code>{html.escape(run_id)}</code>"
        bar = f' <progress value="{done}" max="{planned}"></progress>' if planned else ""
        image = (
            self._image and f'<img alt="Learning curves" src="data:image/png;base64,{self._image}">'
        )
        # The classes keep MathJax off a name with dollar signs.
        page = (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b>{bar} '
            f"{' &middot; '.join(facts)}<br>{image}</div>"
        )
        return {"text/html": page, "text/plain": f"{name}: {', '.join(facts)}"}
