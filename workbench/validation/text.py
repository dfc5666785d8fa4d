"""What a tokenizer does to text, by itself and as `AutoTokenizer` loads it."""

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

_PLAIN = "Ala ma kota, and the cat has a name."
_EXACT = (
    "transformers rebuilds this tokenizer from a class. Save the model with `workbench run` "
    "and a recipe of no steps, which makes it read tokenizer.json as it is."
)


def in_vocabulary(vocabulary: Vocabulary) -> Iterator[Finding]:
    # An ASCII character that is a token needs no byte piece.
    lacking = (b for b in vocabulary.missing_bytes if b >= 0x80 or chr(b) not in vocabulary.ids)
    if missing := [f"0x{byte:02X}" for byte in lacking]:
        fault = f"Text with these bytes is dropped or becomes unknown: {examples(missing)}."
        mend = "If your text has them, append a token and a row for each."
        yield Finding("warning", "missing-bytes", fault, mend)
    if unreachable := [vocabulary.pieces[id_] for id_ in unreachable_tokens(vocabulary)]:
        fault = f"No text encodes to {examples(unreachable)}."
        yield Finding("warning", "unreachable", fault, "Add merges that make them, or drop them.")


def in_round_trip(vocabulary: Vocabulary) -> Iterator[Finding]:
    (back,) = vocabulary.decode(vocabulary.encode([_PLAIN]))
    if back.strip() != _PLAIN:
        fault = f"tokenizer.json gives {_PLAIN!r} back as {back!r}."
        mend = "Give it the decoder that fits its pre-tokenizer."
        yield Finding("error", "lost-text", fault, mend)


def lost_text(probes: list[str], before: list[str], after: list[str]) -> list[tuple[str, str]]:
    """The probes that came back whole before and do not now, each with what it comes back as."""
    triples = zip(probes, before, after, strict=True)
    return [(probe, back) for probe, kept, back in triples if kept == probe != back]


def through_auto_tokenizer(folder: Path, vocabulary: Vocabulary) -> Iterator[Finding]:
    probes = [_PLAIN, *probes_for(vocabulary)]
    try:
        loaded = transformers_worker.load_saved(folder, probes)
    except RemoteError as error:
        fault = f"transformers cannot load it. {error}"
        yield Finding("error", "loading", fault, "Mend the file or the setting that it names.")
        return
    ids = vocabulary.encode(probes)
    own = vocabulary.decode(ids)
    yield from in_round_trip(vocabulary)
    lost = lost_text(probes, own, loaded["decoded"])
    other = [p for p, a, b in zip(probes, ids, loaded["ids"], strict=True) if a != b]
    if lost:
        fault = f"AutoTokenizer gives {lost[0][0]!r} back as {lost[0][1]!r}."
        mild = all(text != _PLAIN and _gist(text) == _gist(back) for text, back in lost)
        yield Finding("warning" if mild else "error", "lost-text", fault, _EXACT)
    elif other:
        fault = f"AutoTokenizer and tokenizer.json give different ids for {examples(other)}."
        yield Finding("error" if _PLAIN in other else "warning", "other-ids", fault, _EXACT)
    if extra := loaded["pieces"][len(vocabulary) :]:
        fault = f"AutoTokenizer appends {examples(extra)}, by its class's defaults."
        mend = "Set the special tokens that the model lacks to null in tokenizer_config.json."
        yield Finding("warning", "appended-tokens", fault, mend)


def _gist(text: str) -> str:
    """Sound models differ in how accents are composed, and on a space beside a special token."""
    return normalize("NFC", text).replace(" ", "")
