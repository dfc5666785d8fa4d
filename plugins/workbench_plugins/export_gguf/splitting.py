"""Finds the llama.cpp tokenizer that splits text exactly as a vocabulary's pipeline does.

It is chosen by the pipeline's structure, since any vocabulary edit changes the hash that
llama.cpp's converter looks up. A near match is rejected: it would fail silently, and only on
unusual text.
"""

import json
from dataclasses import dataclass
from typing import Any

from workbench import MARK_SPACES, PREPEND_MARKER, WORD_MARKER, Vocabulary, WorkbenchError

_NFC = {"type": "NFC"}
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?LETTER+|DIGITS"
    r"| ?[^\sALPHABETIC\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _split_regex(digits: str, letters: str = r"\p{L}") -> str:
    """Returns the Llama 3 style split regex, with these patterns for digits and letters."""
    letter = letters if letters == r"\p{L}" else f"[{letters}]"
    return _SPLIT.replace("LETTER", letter).replace("ALPHABETIC", letters).replace("DIGITS", digits)


# Maps the pre-tokenizers, in order, and ignore_merges to llama.cpp's name for the combination.
_BYTE_LEVEL = {
    (("bytes and regex",), False): "gpt-2",
    (("digits", "bytes and regex"), False): "smollm",
    ((_split_regex(r"\p{N}"), "bytes"), False): "qwen2",
    ((_split_regex(r"\p{N}", r"\p{L}\p{M}"), "bytes"), False): "qwen35",
    ((_split_regex(r"\p{N}{1,3}"), "bytes"), True): "llama-bpe",
    ((_split_regex(r"\p{N}{1,3}"), "bytes"), False): "smaug-bpe",
}


@dataclass(frozen=True)
class Splitting:
    """The llama.cpp tokenizer that matches a vocabulary, and the known differences from it.

    The export reports those differences to the user, and allows for them when it compares ids.
    """

    model: str
    """The tokenizer type: `gpt2` for byte-level BPE, or `llama` for SentencePiece-style."""
    pre: str
    """The name of the pre-tokenizer."""
    space_prefix: bool = False
    nfc: bool = False
    """Whether the tokenizer applies NFC, which llama.cpp does not."""
    metaspace: bool = False
    """Whether a leading space gets no prefix, as in Metaspace. llama.cpp always adds one."""


def tokenizer_mismatch(what: str) -> WorkbenchError:
    """Returns the error for a tokenizer feature that llama.cpp cannot reproduce."""
    return WorkbenchError(f"llama.cpp would tokenize differently: it has no match for {what}.")


def find_splitting(vocabulary: Vocabulary) -> Splitting:
    """Returns the llama.cpp tokenizer for a vocabulary, or raises if none matches exactly."""
    pipeline = vocabulary.pipeline
    known: list[dict[str, Any]] = [_NFC]
    if not pipeline.byte_level:
        known += [PREPEND_MARKER, MARK_SPACES]
    for normalizer in pipeline.normalizer:
        if normalizer not in known:
            raise tokenizer_mismatch(f"the normalizer {normalizer['type']}")
    nfc = _NFC in pipeline.normalizer
    if not pipeline.byte_level:
        return _sentencepiece(vocabulary, nfc)
    ignore_merges = pipeline.bpe["ignore_merges"]
    pre = _BYTE_LEVEL.get((tuple(map(_describe, pipeline.pre_tokenizer)), ignore_merges))
    if pre is None:
        split = json.dumps(pipeline.pre_tokenizer, ensure_ascii=False)
        suffix = " with ignore_merges" if ignore_merges else ""
        raise tokenizer_mismatch(f"the pre-tokenizer {split}{suffix}")
    return Splitting("gpt2", pre, nfc=nfc)


def _describe(part: dict[str, Any]) -> str:
    """Returns a pre-tokenizer's label in the keys of `_BYTE_LEVEL`."""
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
    """Matches a SentencePiece-style vocabulary to llama.cpp's `llama` tokenizer, or raises."""
    pipeline = vocabulary.pipeline
    if not pipeline.bpe["byte_fallback"] or len(vocabulary.byte_ids) < 256:
        raise tokenizer_mismatch("a SentencePiece-style tokenizer without all 256 byte pieces")
    if pipeline.bpe["ignore_merges"]:
        raise tokenizer_mismatch("ignore_merges in a SentencePiece-style tokenizer")
    # Column 2 of a merge is its result.
    merged = [vocabulary.pieces[id_] for id_ in set(vocabulary.merges[:, 2].tolist())]
    for part in pipeline.pre_tokenizer:
        if not _is_redundant(part, merged):
            raise tokenizer_mismatch(f"the pre-tokenizer {json.dumps(part, ensure_ascii=False)}")
    prepends = PREPEND_MARKER in pipeline.normalizer
    prefixed = pipeline != pipeline.without_prefix()
    return Splitting("llama", "default", prefixed, nfc, metaspace=prefixed and not prepends)


def _is_redundant(part: dict[str, Any], merged: list[str]) -> bool:
    """Returns whether leaving out this pre-tokenizer, as llama.cpp does, gives the same ids.

    It does if none of the `merged` tokens spans a point at which the pre-tokenizer splits text.
    """
    match part:
        case {"type": "Metaspace", "split": False} | {"type": "Split", "pattern": {"String": " "}}:
            # The normalizer has already turned every space into a marker.
            return True
        case {"type": "Metaspace"} | {"pattern": {"String": "▁"}, "behavior": "MergedWithNext"}:
            return not any(WORD_MARKER in piece[1:] for piece in merged)
        case {"type": "Digits", "individual_digits": True}:
            return not any(character.isnumeric() for piece in merged for character in piece)
    return False
