"""A JSON Schema of recipes as people write them, for completion in editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from workbench.common.files import Json
from workbench.data.corpus import Corpus
from workbench.evaluation.settings import Domain, EvalSettings
from workbench.plugin.registry import Registry, summary
from workbench.recipe.schema import Recipe, StepEntry


def recipe_schema(registry: Registry) -> Json:
    models: list[type[BaseModel]] = [
        Recipe,
        StepEntry,
        Domain,
        EvalSettings,
        Corpus,
        *registry.steps.values(),
        *(metric.Options for metric in registry.metrics.values()),
    ]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions: dict[str, Json] = schema["$defs"]
    # A plugin's class may share a name with one of ours, and then both get longer names.
    names = {model: own["$ref"].rpartition("/")[2] for (model, _), own in references.items()}
    entry = definitions[names[StepEntry]]
    recipe = definitions.pop(names[Recipe])
    entry["properties"]["use"] = {
        "anyOf": [{"const": n, "description": summary(s)} for n, s in registry.steps.items()]
    }
    entry["properties"]["with"] = {"type": ["object", "null"]}
    entry["allOf"] = [
        {
            "if": {"properties": {"use": {"const": name}, "enabled": {"const": True}}},
            "then": {"properties": {"with": _or_empty(references[step, "validation"])}},
        }
        for name, step in registry.steps.items()
    ]
    definitions[names[Domain]] = {"anyOf": [definitions[names[n]] for n in (Domain, Corpus)]}
    _allow_one_for_many(definitions)
    with_options = [
        {
            "type": "object",
            "properties": {
                "use": {"const": name},
                "with": _or_empty(references[metric.Options, "validation"]),
            },
            "required": ["use"],
            "additionalProperties": False,
        }
        for name, metric in registry.metrics.items()
    ]
    one_metric = {"anyOf": [{"enum": [*registry.metrics]}, *with_options]}
    definitions[names[EvalSettings]]["properties"]["metrics"] = {
        "anyOf": [one_metric, {"type": "array", "items": one_metric}]
    }
    for key in ("steps", "eval"):
        recipe["properties"][key] = _or_empty(recipe["properties"][key])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | recipe | {"$defs": definitions}


def _or_empty(schema: Json) -> Json:
    return {"if": {"not": {"type": "null"}}, "then": schema}


def _allow_one_for_many(node: Any) -> None:
    """Where a list of names or paths is wanted, one alone will do."""
    if isinstance(node, dict):
        if node.get("type") == "array" and node.get("items", {}).get("type") == "string":
            node["type"] = ["array", "string"]
        node = list(node.values())
    for member in node if isinstance(node, list) else ():
        _allow_one_for_many(member)
