"""Finds the recipes that ship with the workbench."""

from pathlib import Path


def bundled_recipes() -> list[Path]:
    """Returns the bundled recipes' paths, with the demo first.

    A clone has them in `recipes/`, and a wheel in `workbench_recipes/`.
    """
    root = Path(__file__).resolve().parents[2]
    name = "recipes" if (root / "pyproject.toml").exists() else "workbench_recipes"
    return sorted((root / name).glob("*.yaml"), key=lambda path: (path.stem != "demo", path))


def local_or_bundled(path: Path) -> Path:
    """Returns `path` if it exists, or else the bundled recipe of that name if there is one."""
    if path.exists():
        return path
    by_name = {recipe.stem: recipe for recipe in bundled_recipes()}
    return by_name.get(str(path), path)
