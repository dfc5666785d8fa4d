"""Reads each domain's evaluation documents, and cuts them into windows."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from workbench.common.errors import examples
from workbench.common.files import stamps
from workbench.data.corpus import Corpus
from workbench.data.overlap import EvaluationText, Overlap
from workbench.data.records import Chat
from workbench.evaluation.settings import EvalSettings

Texts = dict[str, list[str]]
"""The documents of each domain."""

SAMPLE = Path(__file__).with_name("sample")


def read_texts(settings: EvalSettings) -> Texts:
    """Returns a sample of each domain's documents, or the built-in sample if there is no domain.

    A chat is reduced to its dialogue, because the tokens of its template would dilute a delta.
    """
    corpora = {name: domain.text for name, domain in settings.domains.items()}
    corpora = corpora or {f.stem: Corpus([str(f)]) for f in sorted(SAMPLE.glob("*.txt"))}
    texts = {}
    for name, corpus in corpora.items():
        documents = corpus.sample(settings.documents)
        texts[name] = [d.dialogue() if isinstance(d, Chat) else d for d in documents]
    return texts


def skipped_files(corpora: Iterable[Corpus]) -> list[str]:
    """Returns a note for each corpus whose folders hold files that are not read as text."""
    lists = (corpus.skipped() for corpus in corpora)
    return [f"Not read as text: {examples(names, str, most=10)}." for names in lists if names]


class OverlapFinder:
    """Finds evaluation text in training corpora. Results are cached until the files change."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._found: dict[object, Overlap] = {}

    def __call__(self, corpus: Corpus) -> Overlap:
        if not self._texts:
            return Overlap()
        key = (*corpus.root, *stamps(corpus.files()))
        if key not in self._found:
            self._found[key] = self._evaluation_text.overlap(corpus.documents())
        return self._found[key]

    @cached_property
    def _evaluation_text(self) -> EvaluationText:
        return EvaluationText(chain.from_iterable(self._texts.values()))


def cut(text: str, size: int) -> Iterator[str]:
    """Yields windows of `size` bytes, or slightly fewer where that would split a character."""
    data = text.encode()
    start = 0
    while start < len(data):
        window = data[start : start + size].decode(errors="ignore")
        yield window
        start += len(window.encode())


def halve_to_fit(window: str, fits: Callable[[str], bool]) -> list[str]:
    """Halves a window recursively until `fits` accepts every part."""
    if len(window) < 2 or fits(window):
        return [window]
    middle = len(window) // 2
    return halve_to_fit(window[:middle], fits) + halve_to_fit(window[middle:], fits)
