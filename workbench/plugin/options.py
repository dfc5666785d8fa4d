"""Describes a step's options for listings and forms, and finds or replaces values inside them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator

T = TypeVar("T")
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""In `Annotated[list[str], ONE_OR_MANY]`, it accepts one string as a list of one."""


@dataclass(frozen=True)
class Option:
    """One option of a step or a metric, as listings and forms show it."""

    name: str
    type: str
    """As JSON Schema names it, such as `integer`. An array of strings is a `list`."""
    description: str
    required: bool
    default: Any
    choices: list[Any]
    is_path: bool = False


def options_of(step: type[BaseModel]) -> list[Option]:
    """Lists a model's fields in order, as its JSON Schema describes them."""
    schema = step.model_json_schema()
    options = []
    for name, field in schema["properties"].items():
        kinds = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
        kind = kinds[0] if len(kinds) == 1 or "$ref" in kinds[0] else {}
        if "$ref" in kind:
            kind = schema["$defs"][kind["$ref"].rpartition("/")[2]]
        is_string_list = kind.get("items", {}).get("type") == "string"
        options.append(
            Option(
                name=name,
                type="list" if is_string_list else kind.get("type", "any"),
                description=field.get("description", ""),
                required=name in schema.get("required", ()),
                default=field.get("default"),
                choices=kind.get("enum", []),
                is_path="path" in (field.get("format"), kind.get("format")),
            )
        )
    return options


def map_options(value: Any, kind: type[T] | tuple[type[T], ...], change: Callable[[T], Any]) -> Any:
    """Copies a step or a recipe, with `change` applied to each value of this kind at any depth.

    A pydantic model's cached properties are not copied, since their files may have changed.
    """

    def copied(member: Any) -> Any:
        return map_options(member, kind, change)

    if isinstance(value, kind):
        return change(value)
    if isinstance(value, BaseModel):
        names = type(value).model_fields.keys()
        copy = value.model_copy(update={name: copied(getattr(value, name)) for name in names})
        for cached in vars(copy).keys() - names - {"__pydantic_private__"}:
            del vars(copy)[cached]
        return copy
    if is_dataclass(value) and not isinstance(value, type):
        given = [field.name for field in fields(value) if field.init]
        return replace(value, **{name: copied(getattr(value, name)) for name in given})
    if isinstance(value, dict):
        return {key: copied(member) for key, member in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(copied, value))
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(map(copied, value))
    return value


def find_options(value: Any, kind: type[T] | tuple[type[T], ...]) -> list[T]:
    """Lists the values of this kind in a step or a recipe, at any depth."""
    found: list[T] = []

    def collect(member: T) -> T:
        found.append(member)
        return member

    map_options(value, kind, collect)
    return found
