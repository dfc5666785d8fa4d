"""Queries transformers in a subprocess, for a config's defaults or a rendered chat template.

The subprocess imports transformers without torch, which takes a third of the time, and does so on
another core while the steps run. Its code is in `transformers_server.py`.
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
    """Calls a rendering function, and reports a chat template that exceeds its limits."""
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
    """Returns a model's `config` and `tokenizer` settings, with its classes' defaults."""
    return dict(_ask("class_defaults", folder=str(folder.absolute())))


def resolved_config(config: Json) -> Json:
    """Returns the content of a `config.json`, with its class's defaults."""
    return dict(_ask("resolved_config", config=config))


def causal_class(model_type: str) -> str | None:
    """Returns the name of the class that runs this type of model on text, if there is one."""
    name: str | None = _ask("causal_class", model_type=model_type)
    return name


def tokenizer_spec(folder: Path) -> Json:
    """Returns the `tokenizer.json` that transformers builds from a folder's other files."""
    return dict(json.loads(_ask("tokenizer_spec", folder=str(folder.absolute()))))


def render_chats(templates: Mapping[str, str], roles: Mapping[str, str]) -> list[str]:
    """Renders sample chats of several kinds, to show what the templates write around messages."""
    if not templates:
        return []
    return list(_render("render_chats", templates=list(templates.values()), roles=dict(roles)))


def render_messages(
    template: str, roles: Mapping[str, str], chats: list[list[Json]], prompt: bool
) -> list[tuple[str, str]]:
    """Returns `(text, "")` for each chat, or `("", reason)` if the template refuses it."""
    arguments = {"template": template, "roles": dict(roles), "chats": chats, "prompt": prompt}
    return list(_render("render_messages", **arguments))


def load_saved(folder: Path, probes: Sequence[str]) -> Json:
    """Returns what transformers loads from a saved folder, and how it encodes `probes`."""
    return dict(_ask("load_saved", folder=str(folder.absolute()), probes=probes))
