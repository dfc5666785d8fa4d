"""A vocabulary as GGUF keys: its tokens and their types, merges or scores, and chat templates."""

from typing import Any

import numpy as np
from gguf import Keys, TokenType

from workbench import WORD_MARKER, Subject, Vocabulary
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.specials import check_specials, lookalikes, special_keys
from workbench_plugins.export_gguf.splitting import Splitting, find_splitting, no_match

_NEVER = -1e9


def check_tokens(vocabulary: Vocabulary) -> Splitting:
    """Raises if llama.cpp cannot give the vocabulary's ids."""
    splitting = find_splitting(vocabulary)
    check_specials(vocabulary, splitting)
    if splitting.model == "llama":
        _check_unmerged(vocabulary)
    return splitting


def caveats(vocabulary: Vocabulary, splitting: Splitting) -> list[str]:
    """The differences that belong to llama.cpp, and that no file can mend."""
    missing = ", ".join(f"0x{byte:02X}" for byte in vocabulary.missing_bytes)
    taken = ", ".join(
        vocabulary.pieces[id_] for id_, made in lookalikes(vocabulary).items() if made
    )
    spaced = splitting.model == "llama" and any(p.startswith(WORD_MARKER) for p in vocabulary.added)
    differences = {
        "text that holds the character ▁ itself, where added tokens start with it": spaced,
        "text that is not in Unicode's NFC form": splitting.nfc,
        "text that starts with a space or follows a special token (Metaspace)": splitting.metaspace,
        f"text with the bytes that the source's vocabulary lacks too: {missing}": missing,
        f"{taken}, which it takes for special by the spelling, and may stop at": taken,
    }
    return [
        f"llama.cpp can give other ids for {text}." for text, holds in differences.items() if holds
    ]


def token_keys(subject: Subject, splitting: Splitting) -> Metadata:
    vocabulary = subject.vocabulary
    rows = subject.rows
    pieces, types = (column[:rows] for column in _spellings_and_types(vocabulary))
    # No text encodes to these, yet llama.cpp would match them and stop at them.
    hidden = [id_ for id_, made in lookalikes(vocabulary).items() if not made]
    for id_ in (*hidden, *range(len(pieces), rows)):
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
        keys[Keys.Tokenizer.SCORES] = (vocabulary.piece_scores + [_NEVER] * rows)[:rows]
    else:
        spelt = vocabulary.pieces
        merges = [f"{spelt[a]} {spelt[b]}" for a, b in vocabulary.merge_ranks]
        # llama.cpp needs a merge, even one that never fires.
        keys[Keys.Tokenizer.MERGES] = merges or [f"{WORD_MARKER} {WORD_MARKER}"]
    for name, template in vocabulary.chat_templates.items():
        suffix = "" if name == "default" else f".{name}"
        keys[Keys.Tokenizer.CHAT_TEMPLATE + suffix] = template
    return keys | special_keys(subject)


def _spellings_and_types(vocabulary: Vocabulary) -> tuple[list[Any], list[Any]]:
    pieces = list(vocabulary.pieces)
    types = np.full(len(vocabulary), TokenType.NORMAL)
    marked = not vocabulary.pipeline.byte_level
    if marked:
        types[list(vocabulary.byte_ids.values())] = TokenType.BYTE
    for piece, flags in vocabulary.added.items():
        id_ = vocabulary.ids[piece]
        # llama.cpp matches and prints these as they are spelt, so a marker would be no space.
        if marked and flags["normalized"] and vocabulary.pipeline.normalizer:
            pieces[id_] = piece.replace(WORD_MARKER, " ")
        elif marked and not piece.strip(
            WORD_MARKER
        ):  # Gemma's runs of spaces, which merges make too.
            continue
        types[id_] = TokenType.CONTROL if flags["special"] else TokenType.USER_DEFINED
    return pieces, types.tolist()


def _check_unmerged(vocabulary: Vocabulary) -> None:
    """llama.cpp joins any two neighbours that spell a token, with or without such a merge."""
    for id_ in np.flatnonzero(vocabulary.parents[:, 0] < 0).tolist():
        piece = vocabulary.pieces[id_]
        if len(piece) > 1 and piece not in vocabulary.added:
            parts = [
                vocabulary.token_bytes[t.id] for t in vocabulary.tokenizer.model.tokenize(piece)
            ]
            # The bytes of a character without a token are one symbol to llama.cpp.
            if sum(not 0x80 <= part[0] < 0xC0 for part in parts) == 2:
                raise no_match(f"the token {piece!r}, which no merge makes")
