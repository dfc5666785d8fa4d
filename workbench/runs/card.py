"""The saved model's README. It is made to be published, so it holds no local path and no note."""

import re

from workbench.display.markdown import escape
from workbench.files import read_text
from workbench.recipe.schema import Recipe
from workbench.report import Stage


def model_card(recipe: Recipe, chain: list[Stage]) -> str:
    source = recipe.model
    metadata = [
        "library_name: transformers",
        "pipeline_tag: text-generation",
        "tags: [vocab-workbench]",
    ]
    if not source.is_local:
        metadata.append(f"base_model: {source.name}")
    if (source.path / "README.md").is_file():
        header = read_text(source.path / "README.md").partition("\n---")[0]
        metadata += re.findall(r"^license\w*: *[^\s>|].*", header, re.MULTILINE)
    stages = [f"| {escape(s.step)} | {s.stats['vocab_size']:,} |" for s in chain]
    lines = [
        *("---", *metadata, "---", ""),
        f"# {escape(source.name)}, with a changed vocabulary",
        "",
        "Made with vocab-workbench, by the steps below. The language model's layers are those of",
        "the source, whose licence applies. `AutoTokenizer` and `AutoModelForCausalLM` load it.",
        "",
        *("| Stage | Tokens |", "|---|--:|", *stages, ""),
    ]
    return "\n".join(lines)
