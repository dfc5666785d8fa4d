"""Telling how far a download from the hub is."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Listener = Callable[[str, int, int], None]
"""Takes the name of what is downloaded, and the megabytes done and in all."""

_SECONDS_BETWEEN_REPORTS = 0.3
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda *_: None)


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def progress_bar(name: str) -> Any:
    """A class for huggingface_hub's `tqdm_class`, which emits events and draws nothing."""
    from tqdm import tqdm

    listener = _listener.get()
    most = 0
    told_at = 0.0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)  # Only the hub's own class of bar takes it.
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal most, told_at
            if self.unit != "B" or (self.total or 0) < 1e6:
                return
            most = max(most, self.n)  # One bar counts bytes received, and one bytes written.
            if time.monotonic() - told_at > _SECONDS_BETWEEN_REPORTS:
                told_at = time.monotonic()
                done, total = (int(size // 1e6) for size in (min(most, self.total), self.total))
                listener(name, done, total)

    return Bar
