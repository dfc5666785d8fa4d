"""Chooses the words to try: the user's list, or those that would save the most corpus tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from workbench import Excerpt, TextFile, Vocabulary, WorkbenchError
from workbench_plugins.add_words.options import AddWordsOptions

DEFAULT_COUNT = 200
LONGEST_WORD = 64
_WORD = regex.compile(r"[\p{L}\p{M}]+(?![\p{L}\p{M}\p{N}])")
_COLUMNS = regex.compile(r"[\t,;]")
# Past this many distinct strings, the rarer half is forgotten, which bounds the memory.
_MAX_COUNTED = 2_000_000
_MAX_RANKED = 100_000


@dataclass
class Word:
    """A candidate word, and what the step has found out about it."""

    text: str
    pieces: list[int]
    """Its tokens after a space, before the step."""
    count: int | None = None
    """How often the corpus has it."""
    rejected: str = ""
    """Why it is not added, or an empty string."""
    decoded: str | None = None
    """What the probe produced instead, if it failed."""
    layer: int | None = None
    """The earliest layer at which the probe produced it."""

    @property
    def tokens_saved(self) -> int | None:
        """How many tokens shorter the corpus gets, or None without a corpus."""
        return self.count and self.count * (len(self.pieces) - 1)


def listed_words(options: AddWordsOptions) -> list[str]:
    """Returns the distinct words of the `words` option, read from its file if it names one."""
    if not isinstance(options.words, TextFile):
        words = [word.strip() for word in options.words or ()]
    else:
        words = [line.strip().strip(",;") for line in options.words.read().split("\n")]
        for number, line in enumerate(words, 1):
            if _COLUMNS.search(line) or "\0" in line:
                location = f"{options.words.root}:{number}"
                raise WorkbenchError(f"{location}: expected one word a line, not {line[:60]!r}.")
    if options.words and not any(words):
        raise WorkbenchError("words holds no word.")
    return list(dict.fromkeys(filter(None, words)))


def count_words(documents: Iterable[str]) -> Counter[str]:
    """Counts each run of letters that follows a space."""
    strings: Counter[str] = Counter()
    for document in documents:
        strings.update(document.split(" ")[1:])
        if len(strings) > _MAX_COUNTED:
            strings = Counter(dict(strings.most_common(_MAX_COUNTED // 2)))
    words: Counter[str] = Counter()
    for string, count in strings.items():
        if (match := _WORD.match(string)) and match.end() <= LONGEST_WORD:
            words[match[0]] += count
    return words


def candidates(
    options: AddWordsOptions,
    vocabulary: Vocabulary,
    counts: Counter[str] | None,
    excerpts: list[Excerpt],
) -> list[Word]:
    """Returns the listed words, rejected ones included, or else the corpus's best usable words."""
    if options.words:
        words = list(_words(vocabulary, listed_words(options)[: options.count], counts))
        for word in words:
            word.rejected = _rejection_reason(vocabulary, word)
        return words
    assert counts is not None
    common = [text for text, _ in counts.most_common(_MAX_RANKED)]
    mined = _words(vocabulary, _recurring(common, excerpts, options.min_documents), counts)
    words = []
    for word in sorted(mined, key=lambda word: (-(word.tokens_saved or 0), word.text)):
        if len(words) == (options.count or DEFAULT_COUNT) or not word.tokens_saved:
            break
        if not _rejection_reason(vocabulary, word):
            words.append(word)
    return words


def _recurring(words: list[str], excerpts: list[Excerpt], min_documents: int) -> list[str]:
    """Returns the words that enough documents have. A rarer one may be a name or a password."""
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


def _rejection_reason(vocabulary: Vocabulary, word: Word) -> str:
    """Returns why the tokenizer cannot give the word a new token, or an empty string."""
    spaced = f" {word.text}"
    if len(word.text) > LONGEST_WORD:
        return f"longer than {LONGEST_WORD} characters"
    if b"".join(vocabulary.token_bytes[id_] for id_ in word.pieces) != spaced.encode():
        return "the tokenizer changes its text"
    if len(word.pieces) == 1:
        return "already one token"
    if any(piece in spaced for piece in vocabulary.added):
        return "holds an added token"
    if len(word.text.split()) > 1 or len(vocabulary.split(spaced)) > 1:
        return "split by the pre-tokenizer"
    return ""
