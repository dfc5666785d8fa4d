"""Checks a checkpoint's tensors against its config, its tokenizer and its model class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.common.errors import WorkbenchError, examples
from workbench.common.files import Json, read_json
from workbench.common.finding import Finding
from workbench.common.source import Source
from workbench.model.checkpoint import likeliest, same_values
from workbench.model.configs import MODEL, text_config
from workbench.model.kinds import ModelKind
from workbench.model.rows import float_blocks
from workbench.model.tensors import Tensors, find_tensors
from workbench.tokenizer.vocabulary import Vocabulary
from workbench.validation.model_class import against_class


def in_tensors(
    source: Source, config: Json, kind: ModelKind, vocabulary: Vocabulary | None
) -> Iterator[Finding]:
    """Yields all findings on a checkpoint's tensors.

    `config` includes its class's defaults. From the hub, only the shards with the embedding or the
    head are fetched.
    """
    complete = source.is_local
    try:
        tensors = find_tensors(source, "" if complete else kind.embedding_or_head)
    except WorkbenchError as error:
        yield Finding("error", "weights", str(error), "Download or save the weights again.")
        return
    embedding, head = _embedding_and_head(tensors, config, kind)
    if not (embedding or head):
        fault = "None of the tensors is known as a token embedding."
        yield Finding("error", "weights", fault, "Save the whole model with transformers.")
        return
    tables = [n for n in (embedding, head, head.removesuffix("weight") + "bias") if n in tensors]
    raw_config = read_json(source.path / MODEL)
    findings = list(in_tables(tensors, config, kind, vocabulary, tables))
    for finding in findings:
        # If only the class's default ties the weights, a stored head that differs is deliberate.
        intended = finding.kind == "tie-flag" and head and "tie_word_embeddings" not in raw_config
        yield replace(finding, level="warning") if intended and embedding else finding
    if "tie-flag" not in (finding.kind for finding in findings):
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        # A class may want more rows than vocab_size, so row counts only explain its findings.
        if class_findings := list(against_class(raw_config, kind, shapes, complete=complete)):
            yield from list(in_row_counts(tensors, config, tables)) or class_findings


def in_tables(
    tensors: Tensors,
    config: Json,
    kind: ModelKind,
    vocabulary: Vocabulary | None,
    tables: Sequence[str],
) -> Iterator[Finding]:
    """Checks that the tables are finite, have a row for each token, and are tied as configured."""
    embedding, head = _embedding_and_head(tensors, config, kind)
    for name in tables:
        blocks = float_blocks(tensors[name].read())  # [rows, hidden] each, or [rows] for a bias
        finite = [np.isfinite(block).reshape(len(block), -1).all(1) for block in blocks]
        if broken := np.flatnonzero(~np.concatenate(finite)).tolist():
            fault = f"{name} is not finite in the rows {examples(broken)}."
            yield Finding("error", "not-finite", fault, "Give those rows the mean of the others.")
    if vocabulary:
        yield from _without_rows(vocabulary, tensors[embedding or head].shape[0])

    tied = config.get("tie_word_embeddings", text_config(config).get("tie_word_embeddings", True))
    if tied and embedding and head and not same_values(tensors[embedding], tensors[head]):
        fault = f"tie_word_embeddings is true, but {head} differs, and some loaders ignore it."
        fix = "Set tie_word_embeddings to false in config.json."
        yield Finding("error", "tie-flag", fault, fix)
    if not tied and not (embedding and head):
        fault = "tie_word_embeddings is false, but only one table is stored. The other is random."
        yield Finding("error", "tie-flag", fault, "Set tie_word_embeddings to true in config.json.")


def in_row_counts(tensors: Tensors, config: Json, tables: Sequence[str]) -> Iterator[Finding]:
    """Yields an error for each table whose row count differs from the config's `vocab_size`."""
    rows = text_config(config).get("vocab_size")
    for name in tables:
        found = tensors[name].shape[0]
        if rows not in (None, found):
            fault = f"{name} has {found:,} rows, but config.json says {rows:,}."
            fix = f"Set vocab_size to {found}, or resize the table."
            yield Finding("error", "rows", fault, fix)


def _embedding_and_head(tensors: Tensors, config: Json, kind: ModelKind) -> tuple[str, str]:
    """Returns the tensor names of the input embedding and the output head. A missing one is ""."""
    rows = text_config(config).get("vocab_size")
    return likeliest(kind.embedding, tensors, rows), likeliest(kind.head, tensors, rows)


def _without_rows(vocabulary: Vocabulary, rows: int) -> Iterator[Finding]:
    """Yields a finding if some tokens have no embedding row. It is an error if they can occur."""
    rowless = vocabulary.pieces[rows:]
    if not rowless:
        return
    # Gemma 3 has a special token without a row, which neither text nor its template gives.
    in_roles = {vocabulary.roles.get(f"{role}_token") for role in ("bos", "eos", "pad")}
    templates = "".join(vocabulary.chat_templates.values())
    used = any(
        piece in in_roles
        or piece in templates
        or not vocabulary.added.get(piece, {}).get("special")
        for piece in rowless
    )
    fault = f"These tokens have no row, and crash the model: {examples(rowless)}."
    fix = f"Resize the tables to {len(vocabulary):,} rows, or remove the tokens."
    yield Finding("error" if used else "warning", "tokens-without-rows", fault, fix)
