"""A JSON question a line in, and its answers a line each out. The app's side is `tui/helper.py`."""

import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from workbench.errors import describe


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library or a plugin prints must not mix with the answers.
    for line in sys.stdin:
        number, question, arguments = json.loads(line)

        def reply(kind: str, value: Any, number: int = number) -> None:
            print(json.dumps([number, kind, value]), file=replies, flush=True)

        _answer(question, arguments, reply)


def _answer(question: str, arguments: dict[str, Any], reply: Callable[[str, Any], None]) -> None:
    """A question is `module.function`. The function gives each answer to its first argument."""
    module, _, function = question.partition(".")
    try:
        answer = getattr(import_module(f"workbench.explore.{module}"), function)
        answer(lambda value: reply("answer", value), **arguments)
    except Exception as error:
        reply("error", describe(error))
    else:
        reply("done", None)


if __name__ == "__main__":
    serve()
