"""A vocabulary as GGUF keys: tokens and their types, merges or scores, special ids and template."""

import re

import numpy as np
from gguf import Keys, TokenType

from workbench import Subject, Vocabulary, WorkbenchError
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.splitting import MARKER, Splitting, find_splitting, no_match

# llama.cpp stops at these by their text, whatever the file says.
_KNOWN_STOPS = {
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<end_of_turn>"),
}
# It also makes these special, and with them the tokens for filling in the middle.
_TAKEN_FOR_SPECIAL = _KNOWN_STOPS | {
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<PAD>", "[PAD]", "<REPO>", "<reponame>"),
    *("<PRE>", "<SUF>", "<MID>", "▁<PRE>", "▁<SUF>", "▁<MID>"),
}
# With phi3 in the model's name, it strips the space after every special token but these.
_PHI3_UNSTRIPPED = {"<unk>", "<s>", "<|endoftext|>"}
_NEVER = -1e9


def check_tokens(vocabulary: Vocabulary) -> Splitting:
    """Raises if llama.cpp cannot give the vocabulary's ids."""
    splitting = find_splitting(vocabulary)
    phi3 = _strips_as_phi3(vocabulary)
    for piece, flags in vocabulary.added.items():
        unsupported = ["lstrip", "single_word"] + ["rstrip"] * (not phi3)
        unsupported += ["normalized"] * (splitting.space_prefix and not splitting.metaspace)
        for flag in filter(flags.get, unsupported):
            raise no_match(f"the flag {flag} of the token {piece!r}")
    if splitting.model == "llama":
        _check_unmerged(vocabulary)
    _framing(vocabulary)
    return splitting


def caveats(vocabulary: Vocabulary, splitting: Splitting) -> list[str]:
    """The differences that belong to llama.cpp, and that no file can mend."""
    missing = ", ".join(f"0x{byte:02X}" for byte in vocabulary.missing_bytes)
    taken = ", ".join(
        vocabulary.pieces[id_] for id_, made in _lookalikes(vocabulary).items() if made
    )
    differences = {
        "text that is not in Unicode's NFC form": splitting.nfc,
        "text that starts with a space or follows a special token (Metaspace)": splitting.metaspace,
        f"text with the bytes that the vocabulary lacks: {missing}": missing,
        f"{taken}, which it takes for special by the spelling": taken,
    }
    return [
        f"llama.cpp can give other ids for {text}." for text, holds in differences.items() if holds
    ]


def token_keys(subject: Subject, splitting: Splitting) -> Metadata:
    vocabulary, rows = subject.vocabulary, subject.rows
    pieces, types = list(vocabulary.pieces[:rows]), _types(vocabulary)[:rows]
    # No text encodes to these, yet llama.cpp would match them and stop at them.
    hidden = [id_ for id_, made in _lookalikes(vocabulary).items() if not made]
    for id_ in (*hidden, *range(len(pieces), rows)):
        pieces[id_ : id_ + 1], types[id_ : id_ + 1] = [f"[UNUSED {id_}]"], [int(TokenType.UNUSED)]
    keys: Metadata = {
        Keys.General.NAME: _model_name(subject.name, vocabulary),
        Keys.Tokenizer.MODEL: splitting.model,
        Keys.Tokenizer.PRE: splitting.pre,
        Keys.Tokenizer.LIST: pieces,
        Keys.Tokenizer.TOKEN_TYPE: types,
        Keys.Tokenizer.ADD_PREFIX: splitting.space_prefix,
    }
    if splitting.model == "llama":
        keys[Keys.Tokenizer.SCORES] = (_scores(vocabulary) + [_NEVER] * rows)[:rows]
    else:
        merges = [f"{vocabulary.pieces[a]} {vocabulary.pieces[b]}" for a, b in _ranks(vocabulary)]
        keys[Keys.Tokenizer.MERGES] = merges or [f"{MARKER} {MARKER}"]  # It needs one, even idle.
    for name, template in vocabulary.chat_templates.items():
        suffix = "" if name == "default" else f".{name}"
        keys[Keys.Tokenizer.CHAT_TEMPLATE + suffix] = template
    return keys | _special_ids(subject)


def _types(vocabulary: Vocabulary) -> list[int]:
    types = np.full(len(vocabulary), TokenType.NORMAL)
    if not vocabulary.pipeline.byte_level:
        types[list(vocabulary.byte_ids.values())] = TokenType.BYTE
    for piece, flags in vocabulary.added.items():
        # A user-defined token is printed as it is spelt, so Gemma's `▁▁` would be no spaces.
        if flags["special"] or vocabulary.pipeline.byte_level or not piece.startswith(MARKER):
            kind = TokenType.CONTROL if flags["special"] else TokenType.USER_DEFINED
            types[vocabulary.ids[piece]] = kind
    return list(types.tolist())


def _ranks(vocabulary: Vocabulary) -> dict[tuple[int, int], int]:
    """Each merge's rank, in that order. Of a repeated merge, the later one counts."""
    left, right = vocabulary.merges[:, :2].T.tolist()
    ranks = {pair: rank for rank, pair in enumerate(zip(left, right, strict=True))}
    return (
        ranks if len(ranks) == len(left) else dict(sorted(ranks.items(), key=lambda item: item[1]))
    )


def _scores(vocabulary: Vocabulary) -> list[float]:
    """llama.cpp joins the pair that spells the best-scoring token.

    A token is only ever made from its parents, so minus that merge's rank gives BPE's own order.
    """
    ranks = _ranks(vocabulary)
    return [-float(ranks[a, b]) if a >= 0 else _NEVER for a, b in vocabulary.parents.tolist()]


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


def _lookalikes(vocabulary: Vocabulary) -> dict[int, bool]:
    """Ordinary tokens that llama.cpp takes for special, and whether text encodes to each."""
    pieces = sorted(
        p for p in _TAKEN_FOR_SPECIAL if p in vocabulary.ids and p not in vocabulary.added
    )
    ids = [vocabulary.ids[piece] for piece in pieces]
    return {id_: vocabulary.encode_bytes([vocabulary.token_bytes[id_]]) == [[id_]] for id_ in ids}


def _strips_as_phi3(vocabulary: Vocabulary) -> bool:
    unstripped = {piece for piece, flags in vocabulary.added.items() if not flags["rstrip"]}
    return unstripped == _PHI3_UNSTRIPPED and "</s>" in vocabulary.added


def _model_name(name: str, vocabulary: Vocabulary) -> str:
    """llama.cpp changes its tokenizer for some names, so the name must follow the tokenizer."""
    harmless = re.sub(r"(?i)(phi|modern)-?(3|bert)", r"\1 \2", name)
    return f"{harmless} (phi3 tokenizer)" if _strips_as_phi3(vocabulary) else harmless


def _framing(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    """The tokens that the post-processor puts before and after a text."""
    if all(part["type"] == "ByteLevel" for part in vocabulary.pipeline.post_processor):
        return [], []
    encoded = vocabulary.tokenizer.encode("a")
    own = [place for place, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
    before, after = encoded.ids[: own[0]], encoded.ids[own[-1] + 1 :]
    if len(before) > 1 or after not in ([], [vocabulary.role_id("eos_token")]):
        raise no_match("a post-processor that adds more than a BOS and an EOS")
    return before, after


def _special_ids(subject: Subject) -> Metadata:
    vocabulary = subject.vocabulary
    before, after = _framing(vocabulary)
    stops = sorted(subject.stop_ids) + _stop_twins(subject)
    if not stops:
        raise WorkbenchError("The model has no EOS token, so llama.cpp would never stop.")
    eos = vocabulary.role_id("eos_token")
    eos = stops[0] if eos is None else eos
    unknown_stops = [
        id_ for id_ in stops if id_ != eos and vocabulary.pieces[id_] not in _KNOWN_STOPS
    ]
    slots = (Keys.Tokenizer.EOT_ID, Keys.Tokenizer.EOM_ID)
    if len(unknown_stops) > len(slots):
        raise WorkbenchError(f"GGUF has room for 3 stop tokens, and the model has {len(stops)}.")
    ids = {
        # Left out, BOS would be llama.cpp's default: whichever token has the id 11.
        Keys.Tokenizer.BOS_ID: before[0] if before else subject.start_id,
        Keys.Tokenizer.EOS_ID: eos,
        Keys.Tokenizer.UNK_ID: vocabulary.role_id("unk_token"),
        Keys.Tokenizer.PAD_ID: vocabulary.role_id("pad_token"),
        Keys.Tokenizer.ADD_BOS: bool(before),
        Keys.Tokenizer.ADD_EOS: bool(after),
        **dict(zip(slots, unknown_stops, strict=False)),
    }
    return {key: value for key, value in ids.items() if value is not None}


def _stop_twins(subject: Subject) -> list[int]:
    """Tokens that transformers suppresses since they tie with a stop. llama.cpp stops at them."""
    suppressed = subject.configs.get("generation_config.json", {}).get("suppress_tokens") or []
    table = subject.embedding
    stop_rows = {table[id_].tobytes() for id_ in subject.stop_ids}
    return [id_ for id_ in suppressed if id_ < len(table) and table[id_].tobytes() in stop_rows]
