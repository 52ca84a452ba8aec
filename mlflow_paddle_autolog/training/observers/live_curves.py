"""Keeps one notebook output up to date with a training's curves and progress."""

import html
import sys
import threading
import time
from datetime import timedelta
from urllib.parse import quote

from ...delivery.background import Wakeup
from ...faults import once_per_process
from ..context import Context
from ..events import CurvesWanted, Ended, Evaluated
from . import drawing

SECONDS_FOR_LAST_FIGURE = 20.0
_WHAT = "the live curves"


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


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class LiveCurvesView:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._wanted: CurvesWanted | None = None
        self._status: str | None = None
        self._image = ""
        context.events.subscribe(CurvesWanted, self._show, _WHAT)

    def _show(self, wanted: CurvesWanted) -> None:
        """Start drawing, or change how the curves are drawn."""
        is_shown, self._wanted = self._wanted is not None, wanted
        if is_shown or not can_show(self._context.options.silent):
            return
        from IPython.display import display

        self._began, self._wake = time.monotonic(), Wakeup()
        drawing.start()  # from this thread: a loader that forked meanwhile would hold its pipes
        self._output = display(self._bundle(), raw=True, display_id=True)
        self._thread = threading.Thread(target=self._work, name="mlflow-paddle-curves", daemon=True)
        self._thread.start()
        self._context.events.subscribe(Evaluated, lambda event: self._wake.set(), _WHAT)
        self._context.events.subscribe(Ended, self._finish, _WHAT)

    def _work(self) -> None:
        journal = self._context.recording.journal.folder
        with self._context.guard(_WHAT):
            while wanted := self._wanted:
                self._wake.wait(wanted.interval)
                while self._wake.wait(0):  # one drawing answers all that have rung
                    pass
                is_last, began = self._status is not None, time.monotonic()
                self._image = drawing.draw("views.figure:draw_journal", journal, wanted.x, is_last)
                if is_last:
                    return
                self._output.update(self._bundle(), raw=True)
                # Quick epochs must not keep the drawing process busy on a core that training needs.
                rest_until = time.monotonic() + min(time.monotonic() - began, 1.0)
                while self._status is None and time.monotonic() < rest_until:
                    time.sleep(0.05)

    def _finish(self, ended: Ended) -> None:
        self._status = ended.status
        self._wake.set()
        self._thread.join(SECONDS_FOR_LAST_FIGURE)
        # From the cell's own thread, so that it is sure to be in the saved notebook.
        self._output.update(self._bundle(), raw=True)

    def _link(self) -> str | None:
        recording = self._context.recording
        run, uri = recording.client.stored_run, recording.run.header.tracking_uri
        if run is None or not uri.startswith(("http://", "https://")):
            return None
        return f"{uri}/#/experiments/{quote(run.info.experiment_id)}/runs/{quote(run.info.run_id)}"

    def _bundle(self) -> dict[str, str]:
        done, planned = self._context.counter.progress
        seconds = time.monotonic() - self._began
        facts = [
            f"step {done:,}" + (f" of {planned:,}" if planned else ""),
            f"{_clock(seconds)} elapsed",
        ]
        if self._status:
            facts.append(self._status.lower())
        elif planned and done:
            facts.append(f"{_clock(seconds * max(planned - done, 0) / done)} remaining")
        name, link = self._context.recording.run.header.run_name, self._link()
        title = html.escape(name)
        if link:
            title = f'<a href="{html.escape(link)}" target="_blank" rel="noopener">{title}</a>'
        elif run_id := self._context.recording.run_id:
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
