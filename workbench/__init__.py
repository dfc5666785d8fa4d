"""The public API: all that a plugin or a script may import. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name is imported at its first use, so that `--help` and the app do not wait for torch.
_EXPORTS = {
    "common.errors": ["WorkbenchError", "did_you_mean", "examples"],
    "common.files": ["TextFile", "replacing"],
    "common.source": ["Source"],
    "data.corpus": ["Corpus"],
    "data.records": ["Chat"],
    "data.sampling": ["CHARACTERS_FOR_MERGES", "Excerpt", "draw_excerpts", "draw_texts"],
    "evaluation.scoring": ["predict"],
    "model.checkpoint": ["read_embeddings"],
    "model.forward.decoder": ["FINAL", "Decoder", "Patch"],
    "model.forward.distributed": ["SharedDecoder"],
    "model.rows": ["float_blocks", "mean_row"],
    "model.subject": ["Subject"],
    "model.tensors": ["Table", "short_name", "LazyTensor"],
    "plugin.metric": ["Metric", "MetricContext", "PerItem"],
    "plugin.min_documents": ["MIN_DOCUMENTS", "MinDocuments"],
    "plugin.options": ["ONE_OR_MANY"],
    "plugin.step": ["Context", "Step", "hookimpl"],
    "plugin.transplant.step": ["DonorTransplant", "Transplant"],
    "plugin.transplant.target": ["Target"],
    "report.display.tokens": ["token_text"],
    "report.report": ["Report"],
    "run.scripting": ["run_recipe", "run_steps"],
    "runtime.device": ["device_and_dtype"],
    "runtime.distributed": ["from_leader"],
    "tokenizer.chat": ["chat_prompts", "through_template"],
    "tokenizer.counting": ["count_tokens"],
    "tokenizer.load": ["load_vocabulary"],
    "tokenizer.pipeline": ["MARK_SPACES", "PREPEND_MARKER", "Pipeline"],
    "tokenizer.probes": ["probes_for"],
    "tokenizer.protocol": ["Ids"],
    "tokenizer.recurrence": ["with_recurring_merges"],
    "tokenizer.scripts": ["script_names"],
    "tokenizer.spelling": ["WORD_MARKER"],
    "tokenizer.vocabulary": ["Vocabulary"],
    "training.loop": ["Random", "Trainer"],
}
__all__ = [
    "CHARACTERS_FOR_MERGES",
    "FINAL",
    "MARK_SPACES",
    "MIN_DOCUMENTS",
    "ONE_OR_MANY",
    "PREPEND_MARKER",
    "WORD_MARKER",
    "Chat",
    "Context",
    "Corpus",
    "Decoder",
    "DonorTransplant",
    "Excerpt",
    "Ids",
    "LazyTensor",
    "Metric",
    "MetricContext",
    "MinDocuments",
    "Patch",
    "PerItem",
    "Pipeline",
    "Random",
    "Report",
    "SharedDecoder",
    "Source",
    "Step",
    "Subject",
    "Table",
    "Target",
    "TextFile",
    "Trainer",
    "Transplant",
    "Vocabulary",
    "WorkbenchError",
    "chat_prompts",
    "count_tokens",
    "device_and_dtype",
    "did_you_mean",
    "draw_excerpts",
    "draw_texts",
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
    "with_recurring_merges",
]

if TYPE_CHECKING:
    from workbench.common.errors import WorkbenchError, did_you_mean, examples
    from workbench.common.files import TextFile, replacing
    from workbench.common.source import Source
    from workbench.data.corpus import Corpus
    from workbench.data.records import Chat
    from workbench.data.sampling import CHARACTERS_FOR_MERGES, Excerpt, draw_excerpts, draw_texts
    from workbench.evaluation.scoring import predict
    from workbench.model.checkpoint import read_embeddings
    from workbench.model.forward.decoder import FINAL, Decoder, Patch
    from workbench.model.forward.distributed import SharedDecoder
    from workbench.model.rows import float_blocks, mean_row
    from workbench.model.subject import Subject
    from workbench.model.tensors import LazyTensor, Table, short_name
    from workbench.plugin.metric import Metric, MetricContext, PerItem
    from workbench.plugin.min_documents import MIN_DOCUMENTS, MinDocuments
    from workbench.plugin.options import ONE_OR_MANY
    from workbench.plugin.step import Context, Step, hookimpl
    from workbench.plugin.transplant.step import DonorTransplant, Transplant
    from workbench.plugin.transplant.target import Target
    from workbench.report.display.tokens import token_text
    from workbench.report.report import Report
    from workbench.run.scripting import run_recipe, run_steps
    from workbench.runtime.device import device_and_dtype
    from workbench.runtime.distributed import from_leader
    from workbench.tokenizer.chat import chat_prompts, through_template
    from workbench.tokenizer.counting import count_tokens
    from workbench.tokenizer.load import load_vocabulary
    from workbench.tokenizer.pipeline import MARK_SPACES, PREPEND_MARKER, Pipeline
    from workbench.tokenizer.probes import probes_for
    from workbench.tokenizer.protocol import Ids
    from workbench.tokenizer.recurrence import with_recurring_merges
    from workbench.tokenizer.scripts import script_names
    from workbench.tokenizer.spelling import WORD_MARKER
    from workbench.tokenizer.vocabulary import Vocabulary
    from workbench.training.loop import Random, Trainer
else:

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"workbench.{module}"), name)
        raise AttributeError(f"module 'workbench' has no attribute '{name}'")
