"""The text that is scored: each domain's documents, cut into windows."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.corpus import Corpus
from workbench.recipe.schema import EvalSettings
from workbench.step import Step

if TYPE_CHECKING:
    from workbench.vocab.vocabulary import Vocabulary

Texts = dict[str, list[str]]
"""The documents of each domain."""

SAMPLE = Path(__file__).with_name("sample")


def read_texts(settings: EvalSettings) -> Texts:
    corpora = {name: domain.text for name, domain in settings.domains.items()}
    corpora = corpora or {f.stem: Corpus([str(f)]) for f in sorted(SAMPLE.glob("*.txt"))}
    return {name: list(islice(c.documents(), settings.documents)) for name, c in corpora.items()}


def as_read_by(vocabulary: "Vocabulary", texts: Texts) -> Texts:
    """All stages are scored on the same bytes, so chats go through the base's template."""
    from workbench.chat import through_template

    return {name: list(through_template(vocabulary, own)) for name, own in texts.items()}


def shared_documents(settings: EvalSettings, step: Step) -> frozenset[str]:
    """The documents of the recipe's own domains that a corpus of the step holds too."""
    corpora = step.corpora()
    if not (corpora and settings.domains):
        return frozenset()
    scored = frozenset(chain.from_iterable(read_texts(settings).values()))
    return scored.intersection(chain.from_iterable(corpus.documents() for corpus in corpora))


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
