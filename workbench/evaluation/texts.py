"""The text that is scored: each domain's documents, cut into windows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.corpus import Corpus
from workbench.recipe.schema import EvalSettings

if TYPE_CHECKING:
    from workbench.vocab.vocabulary import Vocabulary

Texts = dict[str, list[str]]
"""The documents of each domain."""

SAMPLE = Path(__file__).with_name("sample")
_TELLING_LINE = 100
"""A shorter line, such as a heading, recurs by chance."""


def read_texts(settings: EvalSettings) -> Texts:
    corpora = {name: domain.text for name, domain in settings.domains.items()}
    corpora = corpora or {f.stem: Corpus([str(f)]) for f in sorted(SAMPLE.glob("*.txt"))}
    return {name: list(islice(c.documents(), settings.documents)) for name, c in corpora.items()}


def as_read_by(vocabulary: "Vocabulary", texts: Texts) -> Texts:
    """All stages are scored on the same bytes, so chats go through the base's template."""
    from workbench.chat import through_template

    return {name: list(through_template(vocabulary, own)) for name, own in texts.items()}


class Overlap:
    """Finds a corpus's documents that hold evaluation text: a whole document or a long line."""

    def __init__(self, settings: EvalSettings) -> None:
        self._settings, self._found = settings, dict[tuple[str, ...], frozenset[str]]()

    def __call__(self, corpus: Corpus) -> frozenset[str]:
        if self._settings.domains and (key := tuple(corpus.root)) not in self._found:
            self._found[key] = frozenset(filter(self._is_shared, corpus.documents()))
        return self._found.get(tuple(corpus.root), frozenset())

    def _is_shared(self, document: str) -> bool:
        return document in self._scored or not self._scored.isdisjoint(_long_lines(document))

    @cached_property
    def _scored(self) -> set[str]:
        documents = list(chain.from_iterable(read_texts(self._settings).values()))
        return {*documents, *chain.from_iterable(map(_long_lines, documents))}


def _long_lines(document: str) -> Iterator[str]:
    return (line for line in document.split("\n") if len(line) >= _TELLING_LINE)


def cut(text: str, size: int) -> Iterator[str]:
    """Windows of `size` bytes, or just fewer where that would split a character."""
    data = text.encode()
    start = 0
    while start < len(data):
        window = data[start : start + size].decode(errors="ignore")
        yield window
        start += len(window.encode())


def halve_to_fit(window: str, fits: Callable[[str], bool]) -> list[str]:
    if len(window) < 2 or fits(window):
        return [window]
    middle = len(window) // 2
    return halve_to_fit(window[:middle], fits) + halve_to_fit(window[middle:], fits)
