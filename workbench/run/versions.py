"""Collects the package versions that a run uses, and compares them with those in its recipe."""

from workbench.plugin.registry import library_versions, origin
from workbench.recipe.schema import Recipe


def versions_for(recipe: Recipe) -> dict[str, str]:
    """Returns the versions of the libraries and of the plugins that the recipe uses."""
    chains = (recipe.steps, *recipe.variants.values())
    used = [
        *(type(entry.step) for chain in chains for entry in chain),
        *(entry.metric for entry in recipe.eval.metrics),
    ]
    return library_versions() | dict(filter(None, map(origin, used)))


def differences(recorded: dict[str, str], current: dict[str, str]) -> list[str]:
    """Returns a warning for each package whose version differs from the recorded one."""
    return [
        f"The recipe was saved with {name} {old}, and this is {new}. Results may differ."
        for name, new in current.items()
        if (old := recorded.get(name, new)) != new
    ]
