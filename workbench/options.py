"""A step's fields described for people: in `workbench plugins` and in the app's forms."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, BeforeValidator

ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""In `Annotated[list[str], ONE_OR_MANY]`, it lets one item stand for a list."""


@dataclass(frozen=True)
class Option:
    name: str
    type: str
    """As JSON Schema names it, such as `integer`. An array of strings is a `list`."""
    description: str
    required: bool
    default: Any
    choices: list[Any]
    is_path: bool = False


def options_of(step: type[BaseModel]) -> list[Option]:
    schema = step.model_json_schema()
    options = []
    for name, field in schema["properties"].items():
        kinds = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
        kind = kinds[0] if len(kinds) == 1 or "$ref" in kinds[0] else {}
        if "$ref" in kind:
            kind = schema["$defs"][kind["$ref"].rpartition("/")[2]]
        of_text = kind.get("items", {}).get("type") == "string"
        options.append(
            Option(
                name=name,
                type="list" if of_text else kind.get("type", "any"),
                description=field.get("description", ""),
                required=name in schema.get("required", ()),
                default=field.get("default"),
                choices=kind.get("enum", []),
                is_path="path" in (field.get("format"), kind.get("format")),
            )
        )
    return options
