"""Generates a JSON Schema of recipes, with their shorthands, for completion in editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from workbench.common.files import Json
from workbench.data.corpus import Corpus
from workbench.evaluation.settings import Domain, EvalSettings
from workbench.plugin.registry import Registry, summary
from workbench.recipe.schema import Recipe, StepEntry


def recipe_schema(registry: Registry) -> Json:
    """Returns the schema, with the options of every installed step and metric."""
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
    names = {model: ref["$ref"].rpartition("/")[2] for (model, _), ref in references.items()}
    entry = definitions[names[StepEntry]]
    recipe = definitions.pop(names[Recipe])
    entry["properties"]["use"] = {
        "anyOf": [{"const": n, "description": summary(s)} for n, s in registry.steps.items()]
    }
    entry["properties"]["with"] = {"type": ["object", "null"]}
    entry["allOf"] = [
        {
            "if": {"properties": {"use": {"const": name}, "enabled": {"const": True}}},
            "then": {"properties": {"with": _or_null(references[step, "validation"])}},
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
                "with": _or_null(references[metric.Options, "validation"]),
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
        recipe["properties"][key] = _or_null(recipe["properties"][key])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | recipe | {"$defs": definitions}


def _or_null(schema: Json) -> Json:
    """Returns a schema that also accepts null, which is how YAML reads a key without a value."""
    return {"if": {"not": {"type": "null"}}, "then": schema}


def _allow_one_for_many(node: Any) -> None:
    """Lets every list of strings in the schema accept a single string too. It edits in place."""
    if isinstance(node, dict):
        if node.get("type") == "array" and node.get("items", {}).get("type") == "string":
            node["type"] = ["array", "string"]
        node = list(node.values())
    if isinstance(node, list):
        for member in node:
            _allow_one_for_many(member)
