"""The public API: all that a plugin or a script may import. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from workbench.corpus import Corpus
from workbench.errors import WorkbenchError, did_you_mean, examples
from workbench.files import TextFile, replacing
from workbench.metric import Metric
from workbench.options import ONE_OR_MANY
from workbench.reading.records import Chat
from workbench.source import Source
from workbench.step import Context, Step, hookimpl
from workbench.team import from_leader

if TYPE_CHECKING:
    from workbench.chat import chat_prompts, through_template
    from workbench.check.probes import probes_for
    from workbench.checkpoint.checkpoint import read_embeddings
    from workbench.checkpoint.device import device_and_dtype
    from workbench.checkpoint.rows import float_blocks, mean_row
    from workbench.checkpoint.tensors import Table, short_name
    from workbench.display.tokens import token_text
    from workbench.evaluation.scoring import predict
    from workbench.forward.decoder import FINAL, Decoder, Patch
    from workbench.forward.shared import SharedDecoder
    from workbench.report import Report
    from workbench.scripting import run_recipe, run_steps
    from workbench.subject import Subject
    from workbench.vocab.counting import count_tokens
    from workbench.vocab.load import load_vocabulary
    from workbench.vocab.merges import Ids
    from workbench.vocab.pipeline import MARK_SPACES, PREPEND_MARKER, Pipeline
    from workbench.vocab.scripts import script_names
    from workbench.vocab.spelling import WORD_MARKER
    from workbench.vocab.vocabulary import Vocabulary
else:
    # These need numpy or tokenizers, which `--help` and the app should not wait for.
    _ON_DEMAND = {
        "MARK_SPACES": "vocab.pipeline",
        "PREPEND_MARKER": "vocab.pipeline",
        "WORD_MARKER": "vocab.spelling",
        "FINAL": "forward.decoder",
        "Decoder": "forward.decoder",
        "Patch": "forward.decoder",
        "SharedDecoder": "forward.shared",
        "Report": "report",
        "run_recipe": "scripting",
        "run_steps": "scripting",
        "token_text": "display.tokens",
        "Ids": "vocab.merges",
        "Pipeline": "vocab.pipeline",
        "Subject": "subject",
        "Table": "checkpoint.tensors",
        "Vocabulary": "vocab.vocabulary",
        "chat_prompts": "chat",
        "through_template": "chat",
        "predict": "evaluation.scoring",
        "count_tokens": "vocab.counting",
        "device_and_dtype": "checkpoint.device",
        "read_embeddings": "checkpoint.checkpoint",
        "float_blocks": "checkpoint.rows",
        "load_vocabulary": "vocab.load",
        "mean_row": "checkpoint.rows",
        "probes_for": "check.probes",
        "script_names": "vocab.scripts",
        "short_name": "checkpoint.tensors",
    }

    def __getattr__(name):
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'workbench' has no attribute '{name}'")
        return getattr(import_module(f"workbench.{_ON_DEMAND[name]}"), name)


__all__ = [
    "FINAL",
    "MARK_SPACES",
    "ONE_OR_MANY",
    "PREPEND_MARKER",
    "WORD_MARKER",
    "Chat",
    "Context",
    "Corpus",
    "Decoder",
    "Ids",
    "Metric",
    "Patch",
    "Pipeline",
    "Report",
    "SharedDecoder",
    "Source",
    "Step",
    "Subject",
    "Table",
    "TextFile",
    "Vocabulary",
    "WorkbenchError",
    "chat_prompts",
    "count_tokens",
    "device_and_dtype",
    "did_you_mean",
    "examples",
    "float_blocks",
    "from_leader",
    "hookimpl",
    "load_vocabulary",
    "mean_row",
    "predict",
    "probes_for",
    "read_embeddings",
    "replacing",
    "run_recipe",
    "run_steps",
    "script_names",
    "short_name",
    "through_template",
    "token_text",
]
