"""The words to try: the user's list, or those that would save the corpus most tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from workbench import Excerpt, TextFile, Vocabulary, WorkbenchError
from workbench_plugins.add_words import AddWords

DEFAULT_COUNT = 200
LONGEST_WORD = 64
_WORD = regex.compile(r"[\p{L}\p{M}]+(?![\p{L}\p{M}\p{N}])")
_COLUMNS = regex.compile(r"[\t,;]")
# Past this many distinct strings, the rarer half is forgotten, which bounds the memory.
_MOST_COUNTED = 2_000_000
_MOST_RANKED = 100_000


@dataclass
class Word:
    text: str
    pieces: list[int]
    """Its tokens after a space, before the step."""
    count: int | None = None
    """How often the corpus has it."""
    rejected: str = ""
    """Why it is not added."""
    decoded: str | None = None
    layer: int | None = None

    @property
    def saves(self) -> int | None:
        return self.count and self.count * (len(self.pieces) - 1)


def listed_words(step: AddWords) -> list[str]:
    if not isinstance(step.words, TextFile):
        words = [word.strip() for word in step.words or ()]
    else:
        words = [line.strip().strip(",;") for line in step.words.read().split("\n")]
        for number, line in enumerate(words, 1):
            if _COLUMNS.search(line) or "\0" in line:
                place = f"{step.words.root}:{number}"
                raise WorkbenchError(f"{place}: expected one word a line, not {line[:60]!r}.")
    if step.words and not any(words):
        raise WorkbenchError("words holds no word.")
    return list(dict.fromkeys(filter(None, words)))


def count_words(documents: Iterable[str]) -> Counter[str]:
    """Each run of letters that follows a space."""
    strings: Counter[str] = Counter()
    for document in documents:
        strings.update(document.split(" ")[1:])
        if len(strings) > _MOST_COUNTED:
            strings = Counter(dict(strings.most_common(_MOST_COUNTED // 2)))
    words: Counter[str] = Counter()
    for string, count in strings.items():
        if (match := _WORD.match(string)) and match.end() <= LONGEST_WORD:
            words[match[0]] += count
    return words


def candidates(
    step: AddWords, vocabulary: Vocabulary, counts: Counter[str] | None, excerpts: list[Excerpt]
) -> list[Word]:
    if step.words:
        words = list(_words(vocabulary, listed_words(step)[: step.count], counts))
        for word in words:
            word.rejected = _obstacle(vocabulary, word)
        return words
    assert counts is not None
    common = [text for text, _ in counts.most_common(_MOST_RANKED)]
    mined = _words(vocabulary, _recurring(common, excerpts, step.min_documents), counts)
    words = []
    for word in sorted(mined, key=lambda word: (-(word.saves or 0), word.text)):
        if len(words) == (step.count or DEFAULT_COUNT) or not word.saves:
            break
        if not _obstacle(vocabulary, word):
            words.append(word)
    return words


def _recurring(words: list[str], excerpts: list[Excerpt], min_documents: int) -> list[str]:
    """The words that enough documents have. A rarer one may be a name or a password."""
    if min_documents == 1:
        return words
    documents_of: dict[str, set[int]] = {word: set() for word in words}
    for text, document in excerpts:
        for word in documents_of.keys() & _WORD.findall(text):
            documents_of[word].add(document)
            if len(documents_of[word]) >= min_documents:
                del documents_of[word]
    return [word for word in words if word not in documents_of]


def _words(vocabulary: Vocabulary, texts: list[str], counts: Counter[str] | None) -> Iterator[Word]:
    encoded = vocabulary.encode_inside([f" {text}" for text in texts])
    for text, pieces in zip(texts, encoded, strict=True):
        yield Word(text, pieces, None if counts is None else counts[text])


def _obstacle(vocabulary: Vocabulary, word: Word) -> str:
    spelt = f" {word.text}"
    if len(word.text) > LONGEST_WORD:
        return f"longer than {LONGEST_WORD} characters"
    if b"".join(vocabulary.token_bytes[id_] for id_ in word.pieces) != spelt.encode():
        return "the tokenizer changes its text"
    if len(word.pieces) == 1:
        return "already one token"
    if any(piece in spelt for piece in vocabulary.added):
        return "holds an added token"
    if len(word.text.split()) > 1 or len(vocabulary.split(spelt)) > 1:
        return "crosses a split"
    return ""
