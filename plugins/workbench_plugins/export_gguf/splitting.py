"""Which of llama.cpp's tokenizers splits text exactly as a vocabulary's pipeline does.

It is chosen by structure, since any surgery changes the hash that llama.cpp's converter goes by.
A near match is refused: it would fail in silence, and only on unusual text.
"""

import json
from dataclasses import dataclass
from typing import Any

from workbench import MARK_SPACES, PREPEND_MARKER, WORD_MARKER, Vocabulary, WorkbenchError

_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?LETTER+|DIGITS"
    r"| ?[^\sNOT_SIGN\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _split(digits: str, letters: str = r"\p{L}") -> str:
    letter = letters if letters == r"\p{L}" else f"[{letters}]"
    return _SPLIT.replace("LETTER", letter).replace("NOT_SIGN", letters).replace("DIGITS", digits)


# The pre-tokenizers in order, and ignore_merges.
_BYTE_LEVEL = {
    (("bytes and regex",), False): "gpt-2",
    (("digits", "bytes and regex"), False): "smollm",
    ((_split(r"\p{N}"), "bytes"), False): "qwen2",
    ((_split(r"\p{N}", r"\p{L}\p{M}"), "bytes"), False): "qwen35",
    ((_split(r"\p{N}{1,3}"), "bytes"), True): "llama-bpe",
    ((_split(r"\p{N}{1,3}"), "bytes"), False): "smaug-bpe",
}


@dataclass(frozen=True)
class Splitting:
    model: str
    pre: str
    space_prefix: bool = False
    nfc: bool = False
    """llama.cpp does not normalize."""
    metaspace: bool = False
    """Whether the prefix follows Metaspace's rule, which llama.cpp lacks."""


def no_match(what: str) -> WorkbenchError:
    return WorkbenchError(f"llama.cpp would tokenize differently: it has no match for {what}.")


def find_splitting(vocabulary: Vocabulary) -> Splitting:
    pipeline = vocabulary.pipeline
    known = (
        [{"type": "NFC"}] if pipeline.byte_level else [{"type": "NFC"}, PREPEND_MARKER, MARK_SPACES]
    )
    for normalizer in pipeline.normalizer:
        if normalizer not in known:
            raise no_match(f"the normalizer {normalizer['type']}")
    nfc = known[0] in pipeline.normalizer
    if not pipeline.byte_level:
        return _sentencepiece(vocabulary, nfc)
    ignore_merges = pipeline.bpe["ignore_merges"]
    pre = _BYTE_LEVEL.get((tuple(map(_describe, pipeline.pre_tokenizer)), ignore_merges))
    if pre is None:
        split = json.dumps(pipeline.pre_tokenizer, ensure_ascii=False)
        raise no_match(f"the pre-tokenizer {split}{' with ignore_merges' * ignore_merges}")
    return Splitting("gpt2", pre, nfc=nfc)


def _describe(part: dict[str, Any]) -> str:
    match part:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "bytes and regex" if part.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {
            "type": "Split",
            "pattern": {"Regex": str(regex)},
            "behavior": "Isolated",
            "invert": False,
        }:
            return regex
    return "unknown"


def _sentencepiece(vocabulary: Vocabulary, nfc: bool) -> Splitting:
    pipeline = vocabulary.pipeline
    if not pipeline.bpe["byte_fallback"] or len(vocabulary.byte_ids) < 256:
        raise no_match("a SentencePiece-style tokenizer without all 256 byte pieces")
    if pipeline.bpe["ignore_merges"]:
        raise no_match("ignore_merges in a SentencePiece-style tokenizer")
    merged = [vocabulary.pieces[id_] for id_ in set(vocabulary.merges[:, 2].tolist())]
    for part in pipeline.pre_tokenizer:
        if not _changes_nothing(part, merged):
            raise no_match(f"the pre-tokenizer {json.dumps(part, ensure_ascii=False)}")
    prepends = PREPEND_MARKER in pipeline.normalizer
    prefixed = pipeline != pipeline.without_prefix()
    return Splitting("llama", "default", prefixed, nfc, metaspace=prefixed and not prepends)


def _changes_nothing(part: dict[str, Any], merged: list[str]) -> bool:
    """llama.cpp does not split here, which is the same where no merge crosses a split."""
    match part:
        case {"type": "Metaspace", "split": False} | {"type": "Split", "pattern": {"String": " "}}:
            return True
        case {"type": "Metaspace"} | {"pattern": {"String": "▁"}, "behavior": "MergedWithNext"}:
            return not any(WORD_MARKER in piece[1:] for piece in merged)
        case {"type": "Digits", "individual_digits": True}:
            return not any(character.isnumeric() for piece in merged for character in piece)
    return False
