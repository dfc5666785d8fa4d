"""Records which process owns a run folder, checks whether it is alive, and stops it."""

import json
from contextlib import suppress
from pathlib import Path

import psutil

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json, write_text

LOCK = ".lock"
_FILE = ".process"
_CLOCK_SLACK_SECONDS = 2  # How far two readings of a start time may differ. Chosen by hand.


def record(folder: Path, pid: int) -> None:
    """Writes the owner's PID into the folder, with its start time to detect PID reuse."""
    write_text(folder / _FILE, json.dumps({"pid": pid, "began": psutil.Process(pid).create_time()}))


def alive(folder: Path) -> bool:
    """Returns whether a process is still running in this folder.

    The file lock covers a run on another machine that shares the folder.
    """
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
    """Terminates or kills the folder's process, if it runs on this machine."""
    if process := _process(folder):
        with suppress(psutil.Error):
            if kill:
                process.kill()
            else:
                process.terminate()


def _process(folder: Path) -> psutil.Process | None:
    """Returns the recorded process, or None if it has exited."""
    with suppress(WorkbenchError, psutil.Error, KeyError):
        recorded = read_json(folder / _FILE)
        process = psutil.Process(recorded["pid"])
        same = abs(process.create_time() - recorded["began"]) < _CLOCK_SLACK_SECONDS
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
