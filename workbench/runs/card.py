"""The saved model's README. It is made to be published, so it holds no local path and no note."""

import re

from workbench.checkpoint.side_files import belongs_to
from workbench.display.markdown import escape
from workbench.files import read_text
from workbench.report import Stage
from workbench.subject import Subject


def model_card(subject: Subject, chain: list[Stage]) -> str:
    source = subject.checkpoint.source
    metadata = [
        "library_name: transformers",
        "pipeline_tag: text-generation",
        "tags: [vocab-workbench]",
    ]
    if not source.is_local:
        metadata.append(f"base_model: {source.name}")
    if (card := source.path / "README.md").is_file() and belongs_to(source.path, card):
        header = read_text(card).partition("\n---")[0]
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
