"""The step from start to end."""

import time
from typing import Any

import regex

from workbench import Context, Subject, Vocabulary, count_tokens, draw_excerpts, examples
from workbench_plugins.add_words import AddWords
from workbench_plugins.add_words.candidates import Word, candidates, count_words, listed_words
from workbench_plugins.add_words.merging import Merges

_TEXTS_FOR_MERGE_ORDER = 1000
_NAMED_WORDS = 50
_UNSPACED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)


def add_words(step: AddWords, subject: Subject, context: Context) -> Subject:
    old = subject.vocabulary
    counts = None
    excerpts = []
    if step.corpus:
        counts = count_words(context.documents(step.corpus))
        excerpts = draw_excerpts(context.documents(step.corpus), context.seed)
    texts = [excerpt.text for excerpt in excerpts]
    words = candidates(step, old, counts, excerpts)
    if step.gate and (eligible := [word for word in words if not word.rejected]):
        _gate(step, subject, eligible, context)

    merges = Merges(old, texts[:_TEXTS_FOR_MERGE_ORDER])
    for word in words:
        if not word.rejected:
            merges.add(word)
    added = sum(not word.rejected for word in words)
    context.table("words", [_verdict(word, old) for word in words])
    context.record(candidates=len(words), added_words=added, new_tokens=len(merges.pieces))
    if step.words:
        _name_words_left_out(step, words, context)
    if not added:
        hint = " With gate: false, the probe is skipped." * any(
            w.decoded is not None for w in words
        )
        context.note(f"No word was added, so the model is unchanged.{hint}")
        return subject

    context.explain(list(merges.pieces), [_purpose(p, merges) for p in merges.pieces])
    same = [[id_] for id_ in range(len(old))]
    result = subject.replace_vocabulary(merges.vocabulary(), [*same, *merges.pieces.values()])
    if step.words:
        _name_idle_words(step, words, result.vocabulary, context)
    if step.untie:
        result = result.untied()
    if step.refine_tokens == 0:
        return result
    from workbench_plugins.add_words.rows import train_rows

    return train_rows(step, subject, result, merges, texts, context)


def _name_words_left_out(step: AddWords, words: list[Word], context: Context) -> None:
    reasons = dict.fromkeys(listed_words(step), "beyond count")
    reasons |= {word.text: word.rejected for word in words}
    for reason in dict.fromkeys(filter(None, reasons.values())):
        named = [text for text in reasons if reasons[text] == reason]
        context.note(f"Not added ({reason}): {examples(named, most=_NAMED_WORDS)}.")


def _name_idle_words(
    step: AddWords, words: list[Word], vocabulary: Vocabulary, context: Context
) -> None:
    """A word's token starts with a space, so text without spaces never has it."""
    added = [word.text for word in words if not word.rejected]
    if step.corpus:
        counts = count_tokens(vocabulary, context.documents(step.corpus))
        encoded = vocabulary.encode_inside([f" {text}" for text in added])
        idle = [text for text, ids in zip(added, encoded, strict=True) if not counts[ids[0]]]
        problem = "the corpus never has them after a space"
    else:
        idle = list(filter(_UNSPACED_SCRIPT.match, added))
        problem = "they are used only after a space, which their script seldom has"
    if idle:
        context.note(f"Added, but {problem}: {examples(idle, most=_NAMED_WORDS)}.")


def _gate(step: AddWords, subject: Subject, words: list[Word], context: Context) -> None:
    context.progress("loading the weights")
    from workbench import SharedDecoder, Trainer
    from workbench_plugins.add_words.lexicon import Probe

    probe = Probe(step, SharedDecoder(subject))

    def run() -> tuple[list[tuple[int | None, list[int]]], float]:
        began = time.monotonic()
        return probe.run([word.pieces for word in words], context), time.monotonic() - began

    results, seconds = Trainer(context).once("probe", run)
    context.record(probe_seconds_a_word=seconds / len(words))
    for word, (layer, said) in zip(words, results, strict=True):
        word.layer = layer
        if layer is None:
            word.rejected = "not in the inner lexicon"
            word.decoded = _spelling(subject.vocabulary, said, "").strip(" ")


def _purpose(piece: str, merges: Merges) -> str:
    word = merges.made_for[piece]
    whole = merges.pieces[piece] == word.pieces
    return "an added word" if whole else f"a step on the way to {word.text}"


def _verdict(word: Word, old: Vocabulary) -> dict[str, Any]:
    return {
        "word": word.text,
        "verdict": "rejected" if word.rejected else "added",
        "reason": word.rejected or None,
        "layer": word.layer,
        "pieces": _spelling(old, word.pieces, "|"),
        "tokens_saved": None if word.rejected else word.saves,
        "decoded": word.decoded,
    }


def _spelling(vocabulary: Vocabulary, ids: list[int], between: str) -> str:
    pieces = (vocabulary.token_bytes[id_] for id_ in ids if id_ < len(vocabulary))
    return between.encode().join(pieces).decode(errors="backslashreplace")
