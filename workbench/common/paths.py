"""Resolves paths relative to the recipe, and suggests corrections for misspelt ones."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from workbench.common.errors import did_you_mean

IS_PATH: dict[str, Any] = {"format": "path"}
"""Marks an option as a path in its JSON Schema, so that the app's form completes paths."""


def base_folder(info: ValidationInfo) -> Path:
    """Returns the recipe's folder while a recipe is validated, or else the working directory."""
    return info.context["base"] if info.context else Path.cwd()


def absolute(path: str | Path, base: Path) -> Path:
    """Resolves a path against `base`, expanding `~`."""
    # Keep a final symlink: in the hub's cache it leads to a blob that is named by its hash.
    joined = base / os.path.expanduser(path)  # noqa: PTH111
    return joined.parent.resolve() / joined.name if joined.name != ".." else joined.resolve()


def no_such_path(path: Path) -> str:
    """Returns the error message for a missing path, with a similar name if there is one."""
    siblings = [sibling.name for sibling in path.parent.glob("*")]
    return f"Nothing is at {path}.{did_you_mean(path.name, siblings)}"
