"""Asking the helper process in `workbench/explore/`, so that no key waits for a tokenizer."""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Any

from workbench.errors import WorkbenchError

_LONGEST_LINE = 1 << 26


class Helper:
    """It starts at the first question. Answers to a question that was given up are passed over."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._numbers, self._turn = count(), asyncio.Lock()

    async def ask(self, question: str, **arguments: Any) -> Any:
        return [answer async for answer in self.stream(question, **arguments)][-1]

    async def stream(self, question: str, **arguments: Any) -> AsyncIterator[Any]:
        async with self._turn:
            process, asked = await self._started(), next(self._numbers)
            assert process.stdin
            assert process.stdout
            process.stdin.write(json.dumps([asked, question, arguments]).encode() + b"\n")
            while (line := await process.stdout.readline()).endswith(b"\n"):
                number, kind, value = json.loads(line)
                if number != asked:
                    continue
                if kind == "error":
                    raise WorkbenchError(value)
                if kind == "done":
                    return
                yield value
            self._process = None
            raise WorkbenchError("The helper process died. Was memory short?")

    async def close(self) -> None:
        """This also ends any work in progress."""
        process, self._process, self._turn = self._process, None, asyncio.Lock()
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            assert process.stdin
            process.stdin.close()
            await process.wait()

    async def _started(self) -> asyncio.subprocess.Process:
        self._process = self._process or await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "workbench.explore"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            limit=_LONGEST_LINE,
        )
        return self._process
