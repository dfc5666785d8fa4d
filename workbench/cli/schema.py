"""`workbench schema`: prints the JSON Schema of recipes."""

import json

import typer

from workbench.cli.options import installed_plugins


def print_schema(
    context: typer.Context,
) -> None:
    """Print a JSON Schema of recipes, with the installed steps."""
    from workbench.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(installed_plugins(context)), indent=2))
