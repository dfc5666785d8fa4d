"""The seconds and peak memory of a whole process, with those that it starts. Linux only."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from typing import NamedTuple

_POLL_SECONDS = 0.02


class Timed(NamedTuple):
    seconds: float
    peak_bytes: int
    """The most that the peak RSS of processes that were alive together adds up to."""
    stdout: str
    stderr: str


def timed(command, **options):
    peaks, ended = [0], Event()

    def watch(pid):
        while not ended.wait(_POLL_SECONDS):
            with suppress(OSError, TypeError):  # A process has just ended.
                peaks.append(_peak_bytes(pid))

    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, **options)
        Thread(target=watch, args=[process.pid], daemon=True).start()
        code, seconds = process.wait(), time.monotonic() - began
        ended.set()
        out.seek(0)
        err.seek(0)
        result = Timed(seconds, max(peaks), out.read(), err.read())
    if code:
        raise SystemExit(f"{command} ended with {code}:\n{result.stderr[-3000:]}")
    return result


def _peak_bytes(pid, parent=b""):
    folder = Path(f"/proc/{pid}")
    command = (folder / "cmdline").read_bytes()
    if command == parent:  # Until it starts its own program, a child shares its parent's memory.
        return 0
    own = 1024 * int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1])
    children = (
        child for task in folder.glob("task/*/children") for child in task.read_text().split()
    )
    return own + sum(_peak_bytes(child, command) for child in children)
