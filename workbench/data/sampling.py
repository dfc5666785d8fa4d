"""Draws a random sample of a corpus that fits in memory, for steps that train."""

import heapq
import random
from collections.abc import Iterable
from typing import NamedTuple

from workbench.data.plain import Paragraph

# These sizes were chosen by hand. They bound the time and the memory of training.
MOST_CHARACTERS = 8_000_000
CHARACTERS_FOR_MERGES = 32_000_000
_PIECE_CHARACTERS = 8_000


class Excerpt(NamedTuple):
    """A document of the sample, or a piece of a long one."""

    text: str
    document: int
    """A hash of the document that it was cut from, which copies of that document share."""


def draw_excerpts(
    documents: Iterable[str], seed: int, characters: int = MOST_CHARACTERS
) -> list[Excerpt]:
    """Returns a uniform sample of up to `characters` of a corpus, in a random order.

    This is reservoir sampling: each excerpt gets a random key, and those with the largest stay.
    """
    generator = random.Random(seed)
    size = 0
    held: list[tuple[float, Excerpt, bool]] = []
    for document in documents:
        document_hash = document.file_hash if isinstance(document, Paragraph) else hash(document)
        for start in range(0, len(document), _PIECE_CHARACTERS):
            excerpt = Excerpt(document[start : start + _PIECE_CHARACTERS], document_hash)
            heapq.heappush(held, (generator.random(), excerpt, isinstance(document, Paragraph)))
            size += len(excerpt.text)
            while size > characters:
                size -= len(heapq.heappop(held)[1].text)
    # A paragraph that several files quote counts for only one of them.
    first_copy: dict[str, Excerpt] = {}
    return [
        first_copy.setdefault(excerpt.text, excerpt) if is_paragraph else excerpt
        for _, excerpt, is_paragraph in sorted(held)
    ]


def draw_texts(documents: Iterable[str], seed: int) -> list[str]:
    """Returns the texts of a sample that `draw_excerpts` draws."""
    return [excerpt.text for excerpt in draw_excerpts(documents, seed)]
