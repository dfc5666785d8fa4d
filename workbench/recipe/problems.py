"""Turning pydantic's errors into sentences that say what to do."""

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

Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.message}" if self.place else self.message


def recipe_problems(error: ValidationError, data: Any, registry: Registry) -> Iterator[Problem]:
    for details in error.errors():
        place = tuple(part for part in details["loc"] if part != "[key]")
        if details["type"] == "extra_forbidden":
            yield Problem(place, _unknown_key(place, data, registry))
        else:
            yield Problem(place, explain(details))


def explain(details: ErrorDetails) -> str:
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


def _unknown_key(place: Place, data: Any, registry: Registry) -> str:
    key = place[-1]
    section: type[BaseModel]
    match place[:-1]:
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
            section = registry.steps[reduce(getitem, place[:-2], data)["use"]]
        case ("steps", _) | ("variants", _, _):
            section = StepEntry
            step = registry.steps.get(str(reduce(getitem, place[:-1], data).get("use")))
            if step and key in _keys(step):
                return "A step's options go under `with:`."
        case _:
            return "Unknown key."
    keys = _keys(section)
    return "Unknown key." + (did_you_mean(key, keys) or f" The keys here are: {', '.join(keys)}.")


def _keys(section: type[BaseModel]) -> Sequence[str]:
    return [field.alias or name for name, field in section.model_fields.items()]
