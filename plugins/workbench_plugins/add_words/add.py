"""Implements `add-words`: picks words, probes them, adds their merges and trains their rows."""

import time
from typing import Any

import regex

from workbench import Context, Subject, Vocabulary, count_tokens, draw_excerpts, examples
from workbench_plugins.add_words.candidates import Word, candidates, count_words, listed_words
from workbench_plugins.add_words.merging import Merges
from workbench_plugins.add_words.options import AddWordsOptions

_TEXTS_FOR_MERGE_ORDER = 1000
_MAX_WORDS_IN_NOTE = 50
_UNSPACED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)


def add_words(options: AddWordsOptions, subject: Subject, context: Context) -> Subject:
    """Returns the model with a token for each accepted word, and reports on every candidate."""
    old = subject.vocabulary
    counts = None
    excerpts = []
    if options.corpus:
        counts = count_words(context.documents(options.corpus))
        excerpts = draw_excerpts(context.documents(options.corpus), context.seed)
    texts = [excerpt.text for excerpt in excerpts]
    words = candidates(options, old, counts, excerpts)
    if options.gate and (eligible := [word for word in words if not word.rejected]):
        _gate(options, subject, eligible, context)

    merges = Merges(old, texts[:_TEXTS_FOR_MERGE_ORDER])
    for word in words:
        if not word.rejected:
            merges.add(word)
    added = sum(not word.rejected for word in words)
    context.table("words", [_verdict(word, old) for word in words])
    context.record(candidates=len(words), added_words=added, new_tokens=len(merges.pieces))
    if options.words:
        _note_rejected_words(options, words, context)
    if not added:
        failed_probe = any(word.decoded is not None for word in words)
        hint = " With gate: false, the probe is skipped." if failed_probe else ""
        context.note(f"No word was added, so the model is unchanged.{hint}")
        return subject

    context.explain(list(merges.pieces), [_purpose(p, merges) for p in merges.pieces])
    unchanged = [[id_] for id_ in range(len(old))]
    result = subject.replace_vocabulary(merges.vocabulary(), [*unchanged, *merges.pieces.values()])
    if options.words:
        _note_unused_words(options, words, result.vocabulary, context)
    if options.untie:
        result = result.untied()
    if options.refine_tokens == 0:
        return result
    from workbench_plugins.add_words.rows import train_rows

    return train_rows(options, subject, result, merges, texts, context)


def _note_rejected_words(options: AddWordsOptions, words: list[Word], context: Context) -> None:
    """Tells the user which of the listed words were not added, grouped by reason."""
    reasons = dict.fromkeys(listed_words(options), "beyond count")
    reasons |= {word.text: word.rejected for word in words}
    for reason in dict.fromkeys(filter(None, reasons.values())):
        named = [text for text in reasons if reasons[text] == reason]
        context.note(f"Not added ({reason}): {examples(named, most=_MAX_WORDS_IN_NOTE)}.")


def _note_unused_words(
    options: AddWordsOptions, words: list[Word], vocabulary: Vocabulary, context: Context
) -> None:
    """Warns about added words whose token will not be used.

    A word's token starts with a space, so text without spaces never has it.
    """
    added = [word.text for word in words if not word.rejected]
    if options.corpus:
        counts = count_tokens(vocabulary, context.documents(options.corpus))
        encoded = vocabulary.encode_inside([f" {text}" for text in added])
        unused = [text for text, ids in zip(added, encoded, strict=True) if not counts[ids[0]]]
        problem = "the corpus never has them after a space"
    else:
        unused = list(filter(_UNSPACED_SCRIPT.match, added))
        problem = "they are used only after a space, which their script seldom has"
    if unused:
        context.note(f"Added, but {problem}: {examples(unused, most=_MAX_WORDS_IN_NOTE)}.")


def _gate(options: AddWordsOptions, subject: Subject, words: list[Word], context: Context) -> None:
    """Probes the words: sets the `layer` of those that decode, and rejects the others."""
    context.progress("loading the weights")
    from workbench import SharedDecoder, Trainer
    from workbench_plugins.add_words.lexicon import Probe

    probe = Probe(options, SharedDecoder(subject))

    def run() -> tuple[list[tuple[int | None, list[int]]], float]:
        began = time.monotonic()
        return probe.run([word.pieces for word in words], context), time.monotonic() - began

    results, seconds = Trainer(context).once("probe", run)
    context.record(probe_seconds_a_word=seconds / len(words))
    for word, (layer, decoded) in zip(words, results, strict=True):
        word.layer = layer
        if layer is None:
            word.rejected = "not in the inner lexicon"
            word.decoded = _spelling(subject.vocabulary, decoded, "").strip(" ")


def _purpose(piece: str, merges: Merges) -> str:
    """Returns why a new token exists, for the report."""
    word = merges.made_for[piece]
    whole = merges.pieces[piece] == word.pieces
    return "an added word" if whole else f"a step on the way to {word.text}"


def _verdict(word: Word, old: Vocabulary) -> dict[str, Any]:
    """Returns a word's row in the report's table."""
    return {
        "word": word.text,
        "verdict": "rejected" if word.rejected else "added",
        "reason": word.rejected or None,
        "layer": word.layer,
        "pieces": _spelling(old, word.pieces, "|"),
        "tokens_saved": None if word.rejected else word.tokens_saved,
        "decoded": word.decoded,
    }


def _spelling(vocabulary: Vocabulary, ids: list[int], separator: str) -> str:
    """Returns the tokens' text, joined by `separator`."""
    pieces = (vocabulary.token_bytes[id_] for id_ in ids if id_ < len(vocabulary))
    return separator.encode().join(pieces).decode(errors="backslashreplace")
