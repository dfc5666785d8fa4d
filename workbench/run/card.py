"""Builds the saved model's README, which may be published and so omits local paths and notes."""

import re

from workbench.common.files import read_text
from workbench.model.side_files import belongs_to
from workbench.model.subject import Subject
from workbench.report.display.markdown import escape
from workbench.report.report import Stage


def model_card(subject: Subject, chain: list[Stage]) -> str:
    """Returns the model card as Markdown. `chain` holds the stages from the base to this model."""
    source = subject.checkpoint.source
    metadata = [
        "library_name: transformers",
        f"pipeline_tag: {subject.checkpoint.kind.pipeline_tag}",
        "tags: [vocab-workbench]",
    ]
    if not source.is_local:
        metadata.append(f"base_model: {source.name}")
    if (card := source.path / "README.md").is_file() and belongs_to(source.path, card):
        header = read_text(card).partition("\n---")[0]
        metadata += re.findall(r"^license\w*: *[^\s>|].*", header, re.MULTILINE)
    stages = [f"| {escape(s.step)} | {s.stats['vocab_size']:,} |" for s in chain]
    layers = "are those of" if subject.has_source_body else "are changed from those of"
    lines = [
        *("---", *metadata, "---", ""),
        f"# {escape(source.name)}, with a changed vocabulary",
        "",
        f"Made with vocab-workbench, by the steps below. The language model's layers {layers}",
        "the source, whose licence applies. `AutoTokenizer` and `AutoModelForCausalLM` load it.",
        "",
        *("| Stage | Tokens |", "|---|--:|", *stages, ""),
    ]
    return "\n".join(lines)
