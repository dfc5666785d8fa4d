"""Defines the errors that are shown to the user without a traceback, and helps to word them."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any


class WorkbenchError(Exception):
    """The work cannot go on. The message names the cause and the place."""

    exit_code = 1


class UsageError(WorkbenchError):
    """The command or the recipe is wrong, and nothing was done."""

    exit_code = 2


def without_secrets(text: object) -> str:
    """Masks hub tokens in a text, since a library's error can quote a request's headers."""
    pattern = r"\bhf_(oauth_)?[A-Za-z0-9]{20,}|(?<=Bearer )[^\s'\"]+"
    token = os.environ.get("HF_TOKEN", "").strip()
    if len(token) >= 8:
        pattern += f"|{re.escape(token)}"
    return re.sub(pattern, "***", str(text))


def describe(error: BaseException) -> str:
    """Returns an error's message without secrets. An unexpected error is prefixed with its type."""
    kind = "" if isinstance(error, WorkbenchError) else f"{type(error).__name__}: "
    return without_secrets(f"{kind}{error}")


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest choice, or "" if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def examples(things: Collection[Any], show: Callable[[Any], str] = repr, most: int = 3) -> str:
    """Lists the first few, and counts the rest: `'a', 'b', 'c' and 4 more`."""
    shown = ", ".join(map(show, islice(things, most)))
    return f"{shown} and {len(things) - most:,} more" if len(things) > most else shown
