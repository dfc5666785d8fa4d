"""The part of a corpus that training holds in memory."""

import heapq
import random
from collections.abc import Iterable
from typing import NamedTuple

MOST_CHARACTERS = 8_000_000
CHARACTERS_FOR_MERGES = 32_000_000
_PIECE_CHARACTERS = 8_000


class Excerpt(NamedTuple):
    text: str
    document: int
    """A hash of the document that it was cut from, which copies of that document share."""


def draw_excerpts(
    documents: Iterable[str], seed: int, characters: int = MOST_CHARACTERS
) -> list[Excerpt]:
    """An even sample of a corpus of any size, or all of a small one, in a random order."""
    generator = random.Random(seed)
    size = 0
    held: list[tuple[float, Excerpt]] = []
    for document in documents:
        for start in range(0, len(document), _PIECE_CHARACTERS):
            excerpt = Excerpt(document[start : start + _PIECE_CHARACTERS], hash(document))
            heapq.heappush(held, (generator.random(), excerpt))
            size += len(excerpt.text)
            while size > characters:
                size -= len(heapq.heappop(held)[1].text)
    return [excerpt for _, excerpt in sorted(held)]


def draw_texts(documents: Iterable[str], seed: int) -> list[str]:
    return [excerpt.text for excerpt in draw_excerpts(documents, seed)]
