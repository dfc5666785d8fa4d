"""Adapts a target tokenizer to a model: sets its special tokens, and keeps it from losing text."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.tokenizer.pipeline import MARK_SPACES, PREPEND_MARKER, Pipeline
from workbench.tokenizer.spelling import WORD_MARKER
from workbench.tokenizer.vocabulary import Vocabulary

Note = Callable[[str], None]

_SPLIT_WORDS = {
    "type": "Split",
    "pattern": {"String": WORD_MARKER},
    "behavior": "MergedWithNext",
    "invert": False,
}


def fit_target(given: Vocabulary, source: Vocabulary, specials: str, note: Note) -> Vocabulary:
    """Adapts the `given` tokenizer to the model. Its tokens keep their ids, and others follow."""
    target = _with_every_byte(given, source, note)
    if specials == "carry":
        target = _with_specials_of(source, target)
    elif "model_max_length" in source.settings:  # The context length is the model's.
        length = {"model_max_length": source.settings["model_max_length"]}
        target = replace(target, settings=target.settings | length)
    pipeline = _without_new_normalizers(target.pipeline, source.pipeline, note)
    if pipeline.byte_level:
        if pipeline != pipeline.without_prefix():
            note("The target's add_prefix_space is off, as decoding would keep the space.")
        return replace(target, pipeline=pipeline.without_prefix())
    # A normalized token would only match with a word marker before it.
    added = {piece: {**flags, "normalized": False} for piece, flags in target.added.items()}
    if any(part["type"] == "Metaspace" for part in pipeline.pre_tokenizer):
        # Prepend would put a space after each added line end or digit. BPE finds those anyway.
        added = {
            piece: flags for piece, flags in added.items() if flags["special"] or len(piece) > 1
        }
    return replace(target, added=added, pipeline=_exact_sentencepiece(pipeline, list(added)))


def _with_every_byte(target: Vocabulary, source: Vocabulary, note: Note) -> Vocabulary:
    """Appends byte tokens, if the target lacks a byte that the source can encode."""
    if not set(target.missing_bytes) - set(source.missing_bytes):
        return target
    pipeline = target.pipeline
    if pipeline.byte_level:
        complete = target.appended(map(target.byte_piece, target.missing_bytes))
    else:
        complete = target.appended(map(target.byte_piece, range(256)))
        pipeline = replace(pipeline, bpe=pipeline.bpe | {"byte_fallback": True})
    note(f"{len(complete) - len(target)} byte tokens were appended, so no text is lost.")
    return replace(complete, pipeline=pipeline)


def _with_specials_of(source: Vocabulary, target: Vocabulary) -> Vocabulary:
    """Gives the target the source's special tokens, roles, chat templates and settings."""
    # Some tokenizers list runs of white space as added tokens. Those are only text.
    carried = {
        piece: source.added[piece]
        for piece in source.added_pieces
        if piece.replace(WORD_MARKER, "").strip() or piece in source.roles.values()
    }
    # The model expects the BOS that it was trained with, or none.
    framing = [part for part in source.pipeline.post_processor if part["type"] != "ByteLevel"]
    offsets = [part for part in target.pipeline.post_processor if part["type"] == "ByteLevel"]
    return replace(
        target.appended(carried),
        added={**target.added, **carried},
        pipeline=replace(target.pipeline, post_processor=offsets + framing),
        roles=source.roles,
        chat_templates=source.chat_templates,
        settings=source.settings,
    )


def _without_new_normalizers(target: Pipeline, source: Pipeline, note: Note) -> Pipeline:
    """Drops the target's normalizers that would change text which the source preserves."""
    allowed = [*source.normalizer, PREPEND_MARKER, MARK_SPACES]
    dropped = [part["type"] for part in target.normalizer if part not in allowed]
    if dropped:
        note(
            f"The target's normalizer ({', '.join(dropped)}) is left out, "
            "as it changes text that the model keeps."
        )
    return replace(target, normalizer=[part for part in target.normalizer if part in allowed])


def _exact_sentencepiece(pipeline: Pipeline, added: list[str]) -> Pipeline:
    """Rewrites Metaspace, which loses a leading space, as Prepend and Replace, which do not."""
    prefixed = pipeline != pipeline.without_prefix()
    normalizer = [part for part in pipeline.normalizer if part not in (PREPEND_MARKER, MARK_SPACES)]
    pre_tokenizer = [
        _SPLIT_WORDS if part["type"] == "Metaspace" else part
        for part in pipeline.pre_tokenizer
        if part["type"] != "Metaspace" or part.get("split", True)
    ]
    non_space = [piece for piece in added if piece.strip(WORD_MARKER)]
    decoder: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": WORD_MARKER}, "content": " "},
        # In an added token, such as DeepSeek's EOS, the marker is literal and not a space.
        *(
            {
                "type": "Replace",
                "pattern": {"String": piece.replace(WORD_MARKER, " ")},
                "content": piece,
            }
            for piece in non_space
            if WORD_MARKER in piece
        ),
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if prefixed:
        normalizer.append(PREPEND_MARKER)
        decoder.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    if prefixed and non_space:  # Prepend also puts a space after each added token.
        tokens = "|".join(map(re.escape, non_space))
        decoder.append({"type": "Replace", "pattern": {"Regex": f"(?<={tokens}) "}, "content": ""})
    return replace(
        pipeline,
        normalizer=[*normalizer, MARK_SPACES],
        pre_tokenizer=pre_tokenizer,
        decoder=decoder,
    )
