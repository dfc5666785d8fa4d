"""Checks how a tokenizer encodes and decodes text, by itself and as `AutoTokenizer` loads it."""

from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from workbench.common.errors import examples
from workbench.common.finding import Finding
from workbench.common.helper_process import RemoteError
from workbench.runtime import transformers_worker
from workbench.tokenizer.probes import probes_for
from workbench.tokenizer.statistics import unreachable_tokens
from workbench.tokenizer.vocabulary import Vocabulary

_PLAIN_SENTENCE = "Ala ma kota, and the cat has a name."
_REBUILT_TOKENIZER_FIX = (
    "transformers rebuilds this tokenizer from a class. Save the model with `workbench run` "
    "and a recipe of no steps, which makes it read tokenizer.json as it is."
)


def in_vocabulary(vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yields warnings for bytes that cannot be encoded, and for tokens that no text produces."""
    # An ASCII character that is a token needs no byte piece.
    lacking = (b for b in vocabulary.missing_bytes if b >= 0x80 or chr(b) not in vocabulary.ids)
    if missing := [f"0x{byte:02X}" for byte in lacking]:
        fault = f"Text with these bytes is dropped or becomes unknown: {examples(missing)}."
        fix = "If your text has them, append a token and a row for each."
        yield Finding("warning", "missing-bytes", fault, fix)
    if unreachable := [vocabulary.pieces[id_] for id_ in unreachable_tokens(vocabulary)]:
        fault = f"No text encodes to {examples(unreachable)}."
        yield Finding("warning", "unreachable", fault, "Add merges that make them, or drop them.")


def in_round_trip(vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yields an error if a plain sentence does not survive encoding and decoding."""
    (restored,) = vocabulary.decode(vocabulary.encode([_PLAIN_SENTENCE]))
    if restored.strip() != _PLAIN_SENTENCE:
        fault = f"tokenizer.json gives {_PLAIN_SENTENCE!r} back as {restored!r}."
        fix = "Give it the decoder that fits its pre-tokenizer."
        yield Finding("error", "lost-text", fault, fix)


def lost_text(probes: list[str], before: list[str], after: list[str]) -> list[tuple[str, str]]:
    """Returns (probe, decoded text) for each probe that round-tripped `before` but not `after`."""
    triples = zip(probes, before, after, strict=True)
    return [(probe, restored) for probe, kept, restored in triples if kept == probe != restored]


def through_auto_tokenizer(folder: Path, vocabulary: Vocabulary) -> Iterator[Finding]:
    """Yields the differences between `AutoTokenizer` and tokenizer.json on the probe texts."""
    probes = [_PLAIN_SENTENCE, *probes_for(vocabulary)]
    try:
        loaded = transformers_worker.load_saved(folder, probes)
    except RemoteError as error:
        fault = f"transformers cannot load it. {error}"
        yield Finding("error", "loading", fault, "Fix the file or the setting that it names.")
        return
    ids = vocabulary.encode(probes)
    decoded = vocabulary.decode(ids)
    yield from in_round_trip(vocabulary)
    lost = lost_text(probes, decoded, loaded["decoded"])
    differing = [p for p, a, b in zip(probes, ids, loaded["ids"], strict=True) if a != b]
    if lost:
        fault = f"AutoTokenizer gives {lost[0][0]!r} back as {lost[0][1]!r}."
        mild = all(
            text != _PLAIN_SENTENCE and _ignoring_spaces(text) == _ignoring_spaces(restored)
            for text, restored in lost
        )
        yield Finding("warning" if mild else "error", "lost-text", fault, _REBUILT_TOKENIZER_FIX)
    elif differing:
        fault = f"AutoTokenizer and tokenizer.json give different ids for {examples(differing)}."
        yield Finding(
            "error" if _PLAIN_SENTENCE in differing else "warning",
            "other-ids",
            fault,
            _REBUILT_TOKENIZER_FIX,
        )
    if extra := loaded["pieces"][len(vocabulary) :]:
        fault = f"AutoTokenizer appends {examples(extra)}, by its class's defaults."
        fix = "Set the special tokens that the model lacks to null in tokenizer_config.json."
        yield Finding("warning", "appended-tokens", fault, fix)


def _ignoring_spaces(text: str) -> str:
    """Normalizes to NFC and removes spaces, for a lenient comparison.

    Working models differ in how accents are composed, and in the space beside a special token.
    """
    return normalize("NFC", text).replace(" ", "")
