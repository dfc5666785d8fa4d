"""Calls functions in a child process: each request and each reply is one line of JSON.

A reply is `["progress", value]`, any number of times, and then `["result", value]` or
`["error", message]`.
"""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any

from workbench.common.errors import WorkbenchError, describe

Send = Callable[[Any], None]
"""Passes an intermediate value to the caller."""


class RemoteError(WorkbenchError):
    """The function raised an exception in the child."""


class HelperDied(WorkbenchError):
    """The child ended before it answered."""


class HelperProcess:
    """Runs a module that calls `serve`. The child starts when needed, and again if it has died."""

    def __init__(self, module: str, *arguments: str, variables: Mapping[str, str] = {}) -> None:
        # -P keeps the working directory, which may be a model's, out of the import path.
        self._command = [sys.executable, "-P", "-m", module, *arguments]
        self._variables = variables
        self._process: subprocess.Popen[str] | None = None
        self._call_lock = Lock()

    def start(self) -> subprocess.Popen[str]:
        """Starts the child if it is not running. Call this early, to hide its imports."""
        process = self._process
        if process is None or process.poll() is not None:
            self.stop()
            process = self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                env={**os.environ, **self._variables},
                start_new_session=True,  # A notebook's Ctrl-C goes to its whole process group.
            )
            atexit.register(self.stop)
        return process

    def stop(self) -> None:
        """Kills the child. A call that is under way raises `HelperDied`."""
        process = self._process
        self._process = None
        if process:
            atexit.unregister(self.stop)
            process.kill()
            with suppress(OSError), process:  # This closes the pipes, and waits.
                pass

    def call(self, function: str, on_progress: Send | None = None, /, **arguments: Any) -> Any:
        """Calls a function in the child and returns its result. Concurrent calls take turns."""
        with self._call_lock:
            process = self.start()
            assert process.stdin
            assert process.stdout
            try:
                print(json.dumps([function, arguments]), file=process.stdin, flush=True)
                while (reply := json.loads(process.stdout.readline()))[0] == "progress":
                    if on_progress:
                        on_progress(reply[1])
            except (BrokenPipeError, ValueError):
                self.stop()
                raise HelperDied("A helper process has died. Was memory short?") from None
            except BaseException:  # The next call would read this call's reply.
                self.stop()
                raise
        if reply[0] == "error":
            raise RemoteError(reply[1])
        return reply[1]


def serve(dispatch: Callable[[str, dict[str, Any], Send], Any]) -> None:
    """Runs the child's loop. `dispatch` gets a function's name, its arguments and a `Send`."""
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # Whatever a library or a plugin prints must not mix with the replies.

    def reply(kind: str, value: Any) -> None:
        print(json.dumps([kind, value], default=str), file=replies, flush=True)

    for line in sys.stdin:
        function, arguments = json.loads(line)
        try:
            reply("result", dispatch(function, arguments, partial(reply, "progress")))
        except Exception as error:
            reply("error", describe(error))
