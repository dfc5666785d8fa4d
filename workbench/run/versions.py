"""The versions that a run is made with, and how they differ from those that its recipe names."""

from workbench.plugin.registry import library_versions, origin
from workbench.recipe.schema import Recipe


def versions_for(recipe: Recipe) -> dict[str, str]:
    chains = (recipe.steps, *recipe.variants.values())
    used = [
        *(type(entry.step) for chain in chains for entry in chain),
        *(entry.metric for entry in recipe.eval.metrics),
    ]
    return library_versions() | dict(filter(None, map(origin, used)))


def differences(recorded: dict[str, str], present: dict[str, str]) -> list[str]:
    return [
        f"The recipe was saved with {name} {then}, and this is {now}. Results may differ."
        for name, now in present.items()
        if (then := recorded.get(name, now)) != now
    ]
