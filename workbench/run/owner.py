"""The process that a run folder belongs to: whether it lives, and stopping it."""

import json
from contextlib import suppress
from pathlib import Path

import psutil

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json, write_text

LOCK = ".lock"
_FILE = ".process"
_CLOCK_SLACK_SECONDS = 2


def record(folder: Path, pid: int) -> None:
    """The start time tells the process from a later one that gets its number."""
    write_text(folder / _FILE, json.dumps({"pid": pid, "began": psutil.Process(pid).create_time()}))


def alive(folder: Path) -> bool:
    """The lock answers for a run on another machine that shares the folder."""
    if _process(folder):
        return True
    from filelock import FileLock, Timeout

    try:
        if (folder / LOCK).exists():
            with FileLock(folder / LOCK).acquire(blocking=False):
                pass
    except Timeout:
        return True
    except OSError:  # The folder is read-only.
        pass
    return False


def stop(folder: Path, *, kill: bool) -> None:
    if process := _process(folder):
        with suppress(psutil.Error):
            (process.kill if kill else process.terminate)()


def _process(folder: Path) -> psutil.Process | None:
    with suppress(WorkbenchError, psutil.Error, KeyError):
        recorded = read_json(folder / _FILE)
        process = psutil.Process(recorded["pid"])
        same = abs(process.create_time() - recorded["began"]) < _CLOCK_SLACK_SECONDS
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
