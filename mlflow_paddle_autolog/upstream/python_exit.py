"""The moment at which a script has ended and the interpreter can still do everything."""

import threading
from collections.abc import Callable


def before_threads_end(work: Callable[[], None]) -> None:
    """Unlike at `atexit`, threads can still start and pools take work, as an upload to S3 needs."""
    threading._register_atexit(work)  # type: ignore[attr-defined]
