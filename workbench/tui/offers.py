"""What can be opened without typing: the bundled recipes, and models in the hub's cache."""

from functools import cache
from pathlib import Path

STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def bundled_recipes() -> list[Path]:
    """A clone has them in `recipes/`, and a wheel in `workbench_recipes/`."""
    root = Path(__file__).resolve().parents[2]
    name = "recipes" if (root / "pyproject.toml").exists() else "workbench_recipes"
    return sorted((root / name).glob("*.yaml"), key=lambda path: (path.stem != "demo", path))


@cache
def cached_models() -> list[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    configs = Path(HF_HUB_CACHE).glob("models--*/snapshots/*/config.json")
    return sorted({c.parents[2].name.removeprefix("models--").replace("--", "/") for c in configs})
