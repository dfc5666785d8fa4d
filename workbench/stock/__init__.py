"""Questions that only stock transformers can answer, put to a helper process.

The helper imports transformers without torch, which takes a third of the time, and does so on
another core while the surgery goes on. Its side of the exchange is `worker.py`.
"""

import atexit
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import Json
from workbench.stock.worker import RENDER_SECONDS, TemplateTooCostly


class StockError(WorkbenchError):
    """transformers raised an exception."""


class WorkerDied(WorkbenchError):
    pass


class Worker:
    """A process that runs `worker.py`. It starts when needed, and again if it has died."""

    def __init__(self, *flags: str) -> None:
        self._flags = flags
        self._process: subprocess.Popen[str] | None = None
        self._turn = Lock()
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[str]:
        """Call this early, to hide the start-up."""
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                # -P keeps the working directory, which may be a model's, out of the import path.
                [sys.executable, "-P", Path(__file__).with_name("worker.py"), *self._flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                start_new_session=True,  # A notebook's Ctrl-C goes to its whole process group.
            )
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:  # This closes the pipes, and waits.
                pass

    def ask(self, question: str, **arguments: Any) -> Any:
        with self._turn:
            process = self.start()
            assert process.stdin
            assert process.stdout
            try:
                print(json.dumps([question, arguments]), file=process.stdin, flush=True)
                reply = json.loads(process.stdout.readline())
            except (BrokenPipeError, ValueError):
                self.stop()
                raise WorkerDied("The process that runs transformers has died.") from None
            except BaseException:  # Its reply would be taken for that of the next question.
                self.stop()
                raise
        if "error" in reply:
            raise StockError(reply["error"])
        return reply["answer"]


_without_torch = Worker()
start = _without_torch.start
_ask = _without_torch.ask


def _render(question: str, **arguments: Any) -> Any:
    """A chat template is a program that came with the model, so the worker runs it under limits."""
    try:
        return _ask(question, **arguments)
    except WorkerDied:
        problem = f"it does not end within {RENDER_SECONDS} seconds."
    except StockError as error:
        problem = str(error).removeprefix(f"{TemplateTooCostly.__name__}: ")
    raise WorkbenchError(
        f"The chat template (chat_template.jinja or tokenizer_config.json) is refused: {problem}"
    )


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
    return list(_render("render_chats", templates=list(templates.values()), roles=dict(roles)))


def render_messages(
    template: str, roles: Mapping[str, str], chats: list[list[Json]], prompt: bool
) -> list[tuple[str, str]]:
    """For each chat its text, or else why the template refuses it."""
    arguments = {"template": template, "roles": dict(roles), "chats": chats, "prompt": prompt}
    return list(_render("render_messages", **arguments))


def load_saved(folder: Path, probes: Sequence[str]) -> Json:
    """What a user gets from a saved folder, and how its tokenizer treats `probes`."""
    return dict(_ask("load_saved", folder=str(folder.absolute()), probes=probes))
