"""Asks transformers what only it knows, such as a config's defaults or how a template renders.

A helper process imports transformers without torch, which takes a third of the time, and does so
on another core while the steps run. `transformers_server.py` is its side.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.common.helper_process import HelperDied, HelperProcess, RemoteError
from workbench.runtime import transformers_server
from workbench.runtime.transformers_server import RENDER_SECONDS, TemplateTooCostly

_worker = HelperProcess(transformers_server.__name__)
start = _worker.start
_ask = _worker.call


def _render(question: str, **arguments: Any) -> Any:
    """A chat template is a program that came with the model, so the worker runs it under limits."""
    try:
        return _ask(question, **arguments)
    except HelperDied:
        problem = f"it does not end within {RENDER_SECONDS} seconds."
    except RemoteError as error:
        problem = str(error).removeprefix(f"{TemplateTooCostly.__name__}: ")
    raise WorkbenchError(
        f"The chat template (chat_template.jinja or tokenizer_config.json) is refused: {problem}"
    )


def class_defaults(folder: Path) -> Json:
    """The `config` and the `tokenizer` settings of a model, with its classes' defaults."""
    return dict(_ask("class_defaults", folder=str(folder.absolute())))


def resolved_config(config: Json) -> Json:
    """The content of a `config.json`, with its class's defaults."""
    return dict(_ask("resolved_config", config=config))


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
