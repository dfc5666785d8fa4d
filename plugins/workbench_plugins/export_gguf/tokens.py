"""Converts a vocabulary to GGUF keys: tokens and their types, merges or scores, chat templates."""

from typing import Any

import numpy as np
from gguf import Keys, TokenType

from workbench import WORD_MARKER, Subject, Vocabulary
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.specials import (
    check_specials,
    mistaken_for_special,
    special_keys,
)
from workbench_plugins.export_gguf.splitting import Splitting, find_splitting, tokenizer_mismatch

_UNUSED_SCORE = -1e9


def check_tokens(vocabulary: Vocabulary) -> Splitting:
    """Returns the matching llama.cpp tokenizer, or raises if it would give other ids."""
    splitting = find_splitting(vocabulary)
    check_specials(vocabulary, splitting)
    if splitting.model == "llama":
        _check_unmerged(vocabulary)
    return splitting


def caveats(vocabulary: Vocabulary, splitting: Splitting) -> list[str]:
    """Lists the texts that llama.cpp may tokenize differently, whatever the file says."""
    missing = ", ".join(f"0x{byte:02X}" for byte in vocabulary.missing_bytes)
    mistaken = ", ".join(
        vocabulary.pieces[id_]
        for id_, reachable in mistaken_for_special(vocabulary).items()
        if reachable
    )
    spaced = splitting.model == "llama" and any(p.startswith(WORD_MARKER) for p in vocabulary.added)
    differences = {
        "text that contains the character ▁ itself, where added tokens start with it": spaced,
        "text that is not in Unicode's NFC form": splitting.nfc,
        "text that starts with a space or follows a special token (Metaspace)": splitting.metaspace,
        f"text with the bytes that the source's vocabulary lacks too: {missing}": missing,
        f"{mistaken}, which it treats as special by the spelling, and may stop at": mistaken,
    }
    return [
        f"llama.cpp can give other ids for {text}."
        for text, applies in differences.items()
        if applies
    ]


def token_keys(subject: Subject, splitting: Splitting) -> Metadata:
    """Returns all GGUF keys of the tokenizer, with one token for each row of the embedding."""
    vocabulary = subject.vocabulary
    rows = subject.rows
    pieces, types = _spellings_and_types(vocabulary)
    pieces = pieces[:rows]
    types = types[:rows]
    # No text encodes to these, yet llama.cpp would match them and stop at them.
    hidden = [id_ for id_, reachable in mistaken_for_special(vocabulary).items() if not reachable]
    for id_ in (*hidden, *range(len(pieces), rows)):
        # Assigning to a slice appends, for the padding rows past the last token.
        pieces[id_ : id_ + 1] = [f"[UNUSED {id_}]"]
        types[id_ : id_ + 1] = [int(TokenType.UNUSED)]
    keys: Metadata = {
        Keys.Tokenizer.MODEL: splitting.model,
        Keys.Tokenizer.PRE: splitting.pre,
        Keys.Tokenizer.LIST: pieces,
        Keys.Tokenizer.TOKEN_TYPE: types,
        Keys.Tokenizer.ADD_PREFIX: splitting.space_prefix,
    }
    if splitting.model == "llama":
        keys[Keys.Tokenizer.SCORES] = (vocabulary.piece_scores + [_UNUSED_SCORE] * rows)[:rows]
    else:
        spellings = vocabulary.pieces
        merges = [f"{spellings[a]} {spellings[b]}" for a, b in vocabulary.merge_ranks]
        # llama.cpp needs a merge, even one that never fires.
        keys[Keys.Tokenizer.MERGES] = merges or [f"{WORD_MARKER} {WORD_MARKER}"]
    for name, template in vocabulary.chat_templates.items():
        suffix = "" if name == "default" else f".{name}"
        keys[Keys.Tokenizer.CHAT_TEMPLATE + suffix] = template
    return keys | special_keys(subject)


def _spellings_and_types(vocabulary: Vocabulary) -> tuple[list[Any], list[Any]]:
    """Returns each token's text in the file, and its `TokenType`."""
    pieces = list(vocabulary.pieces)
    types = np.full(len(vocabulary), TokenType.NORMAL)
    uses_marker = not vocabulary.pipeline.byte_level
    if uses_marker:
        types[list(vocabulary.byte_ids.values())] = TokenType.BYTE
    for piece, flags in vocabulary.added.items():
        id_ = vocabulary.ids[piece]
        # llama.cpp matches and prints these literally, so the marker must become a space.
        if uses_marker and flags["normalized"] and vocabulary.pipeline.normalizer:
            pieces[id_] = piece.replace(WORD_MARKER, " ")
        elif uses_marker and not piece.strip(WORD_MARKER):
            # Gemma's runs of spaces stay normal tokens, since merges make them too.
            continue
        types[id_] = TokenType.CONTROL if flags["special"] else TokenType.USER_DEFINED
    return pieces, types.tolist()


def _check_unmerged(vocabulary: Vocabulary) -> None:
    """Raises if llama.cpp would produce a token that no merge makes.

    Its SentencePiece tokenizer joins any two neighbours that spell a token, with or without a
    merge.
    """
    for id_ in np.flatnonzero(vocabulary.parents[:, 0] < 0).tolist():
        piece = vocabulary.pieces[id_]
        if len(piece) > 1 and piece not in vocabulary.added:
            parts = [
                vocabulary.token_bytes[t.id] for t in vocabulary.tokenizer.model.tokenize(piece)
            ]
            # The bytes of a character without a token are one symbol to llama.cpp.
            if sum(not 0x80 <= part[0] < 0xC0 for part in parts) == 2:
                raise tokenizer_mismatch(f"the token {piece!r}, which no merge makes")
