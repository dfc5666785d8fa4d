"""The recipes that come with the workbench."""

from pathlib import Path


def bundled_recipes() -> list[Path]:
    """A clone has them in `recipes/`, and a wheel in `workbench_recipes/`."""
    root = Path(__file__).resolve().parents[2]
    name = "recipes" if (root / "pyproject.toml").exists() else "workbench_recipes"
    return sorted((root / name).glob("*.yaml"), key=lambda path: (path.stem != "demo", path))


def own_or_bundled(path: Path) -> Path:
    """A bundled recipe goes by its name, unless a file has that name."""
    return path if path.exists() else {r.stem: r for r in bundled_recipes()}.get(str(path), path)
