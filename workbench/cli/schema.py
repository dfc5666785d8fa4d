"""`workbench schema`."""

import json

from workbench.registry import Registry


def print_schema() -> None:
    """Print a JSON Schema of recipes, with the installed steps."""
    from workbench.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(Registry.installed()), indent=2))
