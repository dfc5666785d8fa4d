"""Paths as users write them: relative to the recipe, and sometimes misspelt."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from workbench.common.errors import did_you_mean

IS_PATH: dict[str, Any] = {"format": "path"}
"""In an option's JSON Schema, this has its form complete paths."""


def base_folder(info: ValidationInfo) -> Path:
    """The recipe's folder while a recipe is validated, and otherwise the working directory."""
    return info.context["base"] if info.context else Path.cwd()


def absolute(path: str | Path, base: Path) -> Path:
    # Links stay as they are: in the hub's cache they lead to nameless blobs.
    joined = base / os.path.expanduser(path)  # noqa: PTH111
    return joined.parent.resolve() / joined.name if joined.name != ".." else joined.resolve()


def no_such_path(path: Path) -> str:
    siblings = [sibling.name for sibling in path.parent.glob("*")]
    return f"Nothing is at {path}.{did_you_mean(path.name, siblings)}"
