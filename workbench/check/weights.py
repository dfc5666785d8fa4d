"""The embedding and the head, against the config and the tokenizer."""

from collections.abc import Iterator

import numpy as np

from workbench.check.finding import Finding, examples
from workbench.checkpoint.checkpoint import EMBEDDING, HEAD, likeliest, same_values
from workbench.checkpoint.configs import MODEL, text_config
from workbench.checkpoint.rows import float_blocks
from workbench.checkpoint.tensors import StoredTensor, find_tensors
from workbench.errors import WorkbenchError
from workbench.files import Json, read_json
from workbench.source import Source
from workbench.vocab.vocabulary import Vocabulary


def in_tensors(source: Source, config: Json, vocabulary: Vocabulary | None) -> Iterator[Finding]:
    """`config` has its class's defaults."""
    try:
        tensors = find_tensors(source, f"{EMBEDDING.pattern}|{HEAD.pattern}")
    except WorkbenchError as error:
        yield Finding("error", "weights", str(error), "Download or save the weights again.")
        return
    rows = text_config(config).get("vocab_size")
    embedding, head = (likeliest(pattern, tensors, rows) for pattern in (EMBEDDING, HEAD))
    if not (embedding or head):
        fault = "None of the tensors is known as a token embedding."
        yield Finding("error", "weights", fault, "Save the whole model with transformers.")
        return
    for name in filter(
        tensors.__contains__, (embedding, head, head.removesuffix("weight") + "bias")
    ):
        yield from _in_table(name, tensors[name], rows)
    if vocabulary:
        yield from _without_rows(vocabulary, tensors[embedding or head].shape[0])

    tied = config.get("tie_word_embeddings", text_config(config).get("tie_word_embeddings", True))
    if tied and embedding and head and not same_values(tensors[embedding], tensors[head]):
        fault = f"tie_word_embeddings is true, but {head} differs, and some loaders ignore it."
        written = "tie_word_embeddings" in read_json(source.path / MODEL)  # Or a class's default.
        yield Finding(
            "error" if written else "warning",
            "tie-flag",
            fault,
            "Set tie_word_embeddings to false in config.json.",
        )
    if not tied and not (embedding and head):
        fault = (
            "tie_word_embeddings is false, but only one table is stored. The other will be noise."
        )
        yield Finding("error", "tie-flag", fault, "Set tie_word_embeddings to true in config.json.")


def _in_table(name: str, tensor: StoredTensor, rows: int | None) -> Iterator[Finding]:
    if rows not in (None, own := tensor.shape[0]):
        fault = f"{name} has {own:,} rows, but config.json says {rows:,}."
        yield Finding("error", "rows", fault, f"Set vocab_size to {own}, or resize the table.")
    blocks = (np.isfinite(block).reshape(len(block), -1) for block in float_blocks(tensor.read()))
    if broken := np.flatnonzero(~np.concatenate([block.all(1) for block in blocks])).tolist():
        fault = f"{name} is not finite in the rows {examples(broken)}."
        yield Finding("error", "not-finite", fault, "Give those rows the mean of the others.")


def _without_rows(vocabulary: Vocabulary, rows: int) -> Iterator[Finding]:
    if beyond := vocabulary.pieces[rows:]:
        # Gemma 3 has a special token without a row, which no text gives.
        unused = all(vocabulary.added.get(p, {}).get("special") for p in beyond)
        unused &= not set(beyond) & {
            vocabulary.roles.get(f"{r}_token") for r in ("bos", "eos", "pad")
        }
        fault = f"These tokens have no row, and crash the model: {examples(beyond)}."
        mend = f"Resize the tables to {len(vocabulary):,} rows, or remove the tokens."
        yield Finding("warning" if unused else "error", "tokens-without-rows", fault, mend)
