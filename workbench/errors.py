"""Errors whose message is written for the user, and shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class WorkbenchError(Exception):
    """The work cannot go on. The message names the cause and the place."""

    exit_code = 1


class UsageError(WorkbenchError):
    """The command or the recipe is wrong, and nothing was done."""

    exit_code = 2


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""
