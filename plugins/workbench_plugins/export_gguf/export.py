"""Runs the export: lays out the model, chooses the types, writes the file and checks it."""

import math
from collections import Counter

import gguf

from workbench import Context, Subject
from workbench_plugins.export_gguf import tokens
from workbench_plugins.export_gguf.file import Entry, with_file_weights, write_gguf
from workbench_plugins.export_gguf.importance import column_importance
from workbench_plugins.export_gguf.layout import build_layout
from workbench_plugins.export_gguf.mix import choose_types, named_type
from workbench_plugins.export_gguf.options import ExportOptions
from workbench_plugins.export_gguf.parity import check_parity
from workbench_plugins.export_gguf.tensor import EMBEDDING


def export(options: ExportOptions, subject: Subject, context: Context) -> None:
    """Writes the GGUF file, records its statistics, and has the stage scored with its weights."""
    path = context.output(options.file or f"{subject.name}-{options.type}.gguf")
    layout = build_layout(subject)
    splitting = tokens.check_tokens(subject.vocabulary)
    types = choose_types(layout.tensors, layout.settings, options.type, options.embedding_type)
    for caveat in layout.caveats + tokens.caveats(subject.vocabulary, splitting):
        context.note(caveat)
    if options.embedding_type and types[EMBEDDING] != named_type(options.embedding_type):
        width = subject.embedding.shape[1]
        context.note(
            f"Rows of {width} do not divide into blocks of {options.embedding_type}, "
            f"so the embedding is {types[EMBEDDING].name.lower()}."
        )
    metadata = {
        gguf.Keys.General.FILE_TYPE: int(gguf.LlamaFileType[f"MOSTLY_{options.type.upper()}"]),
        gguf.Keys.General.QUANTIZATION_VERSION: gguf.GGML_QUANT_VERSION,
        **layout.metadata,
        **tokens.token_keys(subject, splitting),
    }

    importance = column_importance(subject, layout.tensors, options.corpus, options.tokens, context)
    entries = [
        Entry(t, types[t.name], importance.get(t.name), bool(options.corpus))
        for t in layout.tensors
    ]
    context.progress("quantizing, in %", 0, 100)
    locations = write_gguf(path, layout.arch, metadata, entries, subject, context)
    check_parity(path, subject.vocabulary, subject.rows, splitting, context)

    stored_bytes = sum(math.prod(entry.byte_shape) for entry in entries)
    weights = sum(math.prod(entry.tensor.shape) for entry in entries)
    bits_per_weight = 8 * stored_bytes / weights
    context.record(
        file=path.name,
        size_bytes=path.stat().st_size,
        bits_per_weight=bits_per_weight,
        tensor_types=dict(Counter(entry.type.name.lower() for entry in entries).most_common()),
    )
    fallback_widths = {
        t.shape[-1] for t in layout.tensors if t.name != EMBEDDING and types[t.name].name == "Q5_0"
    }
    if fallback_widths:
        context.note(
            f"Rows of {min(fallback_widths)} do not divide into blocks of 256, so the file has "
            f"{bits_per_weight:.1f} bits per weight. type: iq4_nl is smaller."
        )
    context.score(with_file_weights(subject, path, layout.tensors, locations))
