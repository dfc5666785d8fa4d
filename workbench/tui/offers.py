"""Lists the models that the app suggests on its start screen and in completions."""

from functools import cache
from pathlib import Path

STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def cached_models() -> list[str]:
    """Returns the names of the models in the Hugging Face cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    configs = Path(HF_HUB_CACHE).glob("models--*/snapshots/*/config.json")
    return sorted({c.parents[2].name.removeprefix("models--").replace("--", "/") for c in configs})
