"""Questions that only stock transformers can answer, put to a helper process.

The helper imports transformers without torch, which takes a third of the time, and does so on
another core while the surgery goes on. Its side of the exchange is `worker.py`.
"""

import atexit
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import Json

_turn = Lock()


class StockError(WorkbenchError):
    """transformers raised an exception."""


@cache
def start() -> subprocess.Popen[str]:
    """Start the helper, if it is not running. Call this early, to hide its start-up."""
    # -P keeps the working directory, which may be a model's, out of the import path.
    script = Path(__file__).with_name("worker.py")
    helper = subprocess.Popen(
        [sys.executable, "-P", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    atexit.register(_stop, helper)
    return helper


def _stop(helper: subprocess.Popen[str]) -> None:
    atexit.unregister(_stop)
    start.cache_clear()
    helper.kill()
    helper.communicate()


def _ask(question: str, **arguments: Any) -> Any:
    with _turn:
        helper = start()
        assert helper.stdin
        assert helper.stdout
        try:
            print(json.dumps([question, arguments]), file=helper.stdin, flush=True)
            reply = json.loads(helper.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            _stop(helper)
            raise WorkbenchError("The process that runs transformers has died.") from None
        except BaseException:  # Its reply would be taken for that of the next question.
            _stop(helper)
            raise
    if "error" in reply:
        raise StockError(reply["error"])
    return reply["answer"]


def class_defaults(folder: Path) -> Json:
    """The `config` and the `tokenizer` settings of a model, with its classes' defaults."""
    return dict(_ask("class_defaults", folder=str(folder.absolute())))


def causal_class(model_type: str) -> str | None:
    """The name of the class that runs this type of model on text."""
    name: str | None = _ask("causal_class", model_type=model_type)
    return name


def tokenizer_spec(folder: Path) -> Json:
    """The `tokenizer.json` that transformers builds from a folder's other files."""
    return dict(json.loads(_ask("tokenizer_spec", folder=str(folder.absolute()))))


def render_chats(templates: Mapping[str, str], roles: Mapping[str, str]) -> list[str]:
    """What the templates write around the messages of several kinds of conversation."""
    if not templates:
        return []
    return list(_ask("render_chats", templates=list(templates.values()), roles=dict(roles)))


def render_messages(
    template: str, roles: Mapping[str, str], chats: list[list[Json]], prompt: bool
) -> list[tuple[str, str]]:
    """For each chat its text, or else why the template refuses it."""
    arguments = {"template": template, "roles": dict(roles), "chats": chats, "prompt": prompt}
    return list(_ask("render_messages", **arguments))


def load_saved(folder: Path, probes: Sequence[str]) -> Json:
    """What a user gets from a saved folder, and how its tokenizer treats `probes`."""
    return dict(_ask("load_saved", folder=str(folder.absolute()), probes=probes))
