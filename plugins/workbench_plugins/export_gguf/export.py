"""The export from start to end."""

import math
from collections import Counter

import gguf

from workbench import Context, Subject
from workbench_plugins.export_gguf import ExportGguf, tokens
from workbench_plugins.export_gguf.file import Entry, with_file_weights, write_gguf
from workbench_plugins.export_gguf.importance import column_importance
from workbench_plugins.export_gguf.layout import lay_out
from workbench_plugins.export_gguf.mix import choose_types, named_type
from workbench_plugins.export_gguf.parity import check_parity
from workbench_plugins.export_gguf.tensor import EMBEDDING


def export(step: ExportGguf, subject: Subject, context: Context) -> None:
    path = context.output(step.file or f"{subject.name}-{step.type}.gguf")
    layout = lay_out(subject)
    splitting = tokens.check_tokens(subject.vocabulary)
    types = choose_types(layout.tensors, layout.settings, step.type, step.embedding_type)
    for caveat in layout.caveats + tokens.caveats(subject.vocabulary, splitting):
        context.note(caveat)
    if step.embedding_type and types[EMBEDDING] != named_type(step.embedding_type):
        width = subject.embedding.shape[1]
        context.note(
            f"Rows of {width} do not divide into blocks of {step.embedding_type}, "
            f"so the embedding is {types[EMBEDDING].name.lower()}."
        )
    metadata = {
        gguf.Keys.General.FILE_TYPE: int(gguf.LlamaFileType[f"MOSTLY_{step.type.upper()}"]),
        gguf.Keys.General.QUANTIZATION_VERSION: gguf.GGML_QUANT_VERSION,
        **layout.metadata,
        **tokens.token_keys(subject, splitting),
    }

    importance = column_importance(step, subject, layout.tensors, context)
    entries = [
        Entry(t, types[t.name], importance.get(t.name), bool(step.corpus)) for t in layout.tensors
    ]
    context.progress("quantizing, in %", 0, 100)
    places = write_gguf(path, layout.arch, metadata, entries, subject, context)
    check_parity(path, subject.vocabulary, subject.rows, splitting, context)

    stored = sum(math.prod(entry.byte_shape) for entry in entries)
    weights = sum(math.prod(entry.tensor.shape) for entry in entries)
    context.record(
        file=path.name,
        size_bytes=path.stat().st_size,
        bits_per_weight=8 * stored / weights,
        tensor_types=dict(Counter(entry.type.name.lower() for entry in entries).most_common()),
    )
    widths = {
        t.shape[-1] for t in layout.tensors if t.name != EMBEDDING and types[t.name].name == "Q5_0"
    }
    if widths:
        context.note(
            f"Rows of {min(widths)} do not divide into blocks of 256, so the file has "
            f"{8 * stored / weights:.1f} bits a weight. type: iq4_nl is smaller."
        )
    context.score(with_file_weights(subject, path, layout.tensors, places))
