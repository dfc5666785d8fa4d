"""Turns pydantic's validation errors into messages that say what to fix."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from workbench.common.errors import did_you_mean
from workbench.evaluation.settings import Domain, EvalSettings, Ratio
from workbench.plugin.registry import Registry
from workbench.recipe.schema import Limits, Recipe, StepEntry

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead to a value, such as `("steps", 0, "with")`."""


@dataclass(frozen=True)
class Problem:
    """One error in a recipe, and where it is."""

    key_path: KeyPath
    message: str

    def __str__(self) -> str:
        dotted = ".".join(map(str, self.key_path))
        return f"{dotted}: {self.message}" if self.key_path else self.message


def recipe_problems(error: ValidationError, data: Any, registry: Registry) -> Iterator[Problem]:
    """Yields a problem for each error that validating `data` raised."""
    for details in error.errors():
        key_path = tuple(part for part in details["loc"] if part != "[key]")
        if details["type"] == "extra_forbidden":
            yield Problem(key_path, _unknown_key(key_path, data, registry))
        else:
            yield Problem(key_path, explain(details))


def explain(details: ErrorDetails) -> str:
    """Returns a one-line message for a pydantic error."""
    value = details["input"]
    match details["type"]:
        case "value_error":
            return str(details["ctx"]["error"])
        case "missing":
            return "This is required."
        case "model_type" | "dict_type":
            return "Expected `key: value` pairs."
        case "literal_error":
            choices = re.findall(r"'(.*?)'", details["ctx"]["expected"])
            return f"{details['msg']}, not {value!r}.{did_you_mean(value, choices)}"
        case "string_type" if isinstance(value, int | float):
            return f"Expected text. Put {value} in quotes."
    return details["msg"] + (f", not {value!r}." if isinstance(value, str | int | float) else ".")


def _unknown_key(key_path: KeyPath, data: Any, registry: Registry) -> str:
    """Returns the message for an unknown key, with the closest valid key or a list of them all."""
    key = key_path[-1]
    section: type[BaseModel]
    match key_path[:-1]:
        case ():
            section = Recipe
        case ("eval",):
            section = EvalSettings
        case ("eval", "domains", _):
            section = Domain
        case ("eval", "ratios", _):
            section = Ratio
        case ("limits",):
            section = Limits
        case ("steps", _, "with") | ("variants", _, _, "with"):
            section = registry.steps[reduce(getitem, key_path[:-2], data)["use"]]
        case ("steps", _) | ("variants", _, _):
            section = StepEntry
            step = registry.steps.get(str(reduce(getitem, key_path[:-1], data).get("use")))
            if step and key in _keys(step):
                return "A step's options go under `with:`."
        case _:
            return "Unknown key."
    keys = _keys(section)
    return "Unknown key." + (did_you_mean(key, keys) or f" The keys here are: {', '.join(keys)}.")


def _keys(section: type[BaseModel]) -> Sequence[str]:
    return [field.alias or name for name, field in section.model_fields.items()]
