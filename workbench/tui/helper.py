"""Calls the functions of `backend/` in a child process, so that the app stays responsive."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from workbench.common.helper_process import HelperProcess
from workbench.plugin.registry import Registry

_END = object()


class Helper:
    """An async client of the backend process, which starts at the first call.

    Calls run one at a time. A call that is cancelled still runs to its end.
    """

    def __init__(self, registry: Registry) -> None:
        self._process = HelperProcess("workbench.tui.backend", variables=registry.child_variables)
        self._call_lock = asyncio.Lock()
        self._running: asyncio.Future[Any] | None = None

    async def ask(self, function: str, **arguments: Any) -> Any:
        """Calls a backend function, and returns the last value that it sends."""
        return [value async for value in self.stream(function, **arguments)][-1]

    async def stream(self, function: str, **arguments: Any) -> AsyncIterator[Any]:
        """Calls a backend function, and yields each value that it sends."""
        values: asyncio.Queue[Any] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def send(value: Any) -> None:
            loop.call_soon_threadsafe(values.put_nowait, value)

        def end(call: asyncio.Future[Any]) -> None:
            call.exception()  # Otherwise asyncio logs the error of an abandoned call.
            values.put_nowait(_END)

        async with self._call_lock:
            if self._running:
                await asyncio.wait([self._running])
            self._process.start()
            call = self._running = loop.run_in_executor(
                None, partial(self._process.call, function, send, **arguments)
            )
            call.add_done_callback(end)
        while (value := await values.get()) is not _END:
            yield value
        call.result()

    async def close(self) -> None:
        """Ends the process, and any call that is under way."""
        self._process.stop()
        while (
            self._running and not self._running.done()
        ):  # Its thread may have restarted the process.
            await asyncio.wait([self._running], timeout=0.05)
            self._process.stop()
