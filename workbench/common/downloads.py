"""Reports the progress of downloads from the hub."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Listener = Callable[[str, int, int], None]
"""Takes the download's name, the megabytes done, and the total megabytes."""

_SECONDS_BETWEEN_REPORTS = 0.3
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda *_: None)


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    """Sends the progress of the downloads inside this context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def progress_bar(name: str) -> Any:
    """Returns a `tqdm_class` for huggingface_hub, which calls the listener and draws nothing."""
    from tqdm import tqdm

    listener = _listener.get()
    max_bytes = 0
    reported_at = 0.0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)  # Only huggingface_hub's tqdm subclass accepts it.
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal max_bytes, reported_at
            if self.unit != "B" or (self.total or 0) < 1e6:
                return
            # One bar counts bytes received, and another bytes written.
            max_bytes = max(max_bytes, self.n)
            if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                done = min(max_bytes, self.total)
                listener(name, int(done // 1e6), int(self.total // 1e6))

    return Bar
