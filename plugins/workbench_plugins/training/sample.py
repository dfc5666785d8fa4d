"""The part of a corpus that training holds in memory."""

import heapq
import random
from collections.abc import Iterable

MOST_CHARACTERS = 8_000_000
CHARACTERS_FOR_MERGES = 32_000_000
_PIECE_CHARACTERS = 8_000


def draw_texts(documents: Iterable[str], seed: int, characters: int = MOST_CHARACTERS) -> list[str]:
    """An even sample of a corpus of any size, or all of a small one."""
    generator, size = random.Random(seed), 0
    held: list[tuple[float, str]] = []
    for document in documents:
        for start in range(0, len(document), _PIECE_CHARACTERS):
            piece = document[start : start + _PIECE_CHARACTERS]
            heapq.heappush(held, (generator.random(), piece))
            size += len(piece)
            while size > characters:
                size -= len(heapq.heappop(held)[1])
    return [text for _, text in sorted(held)]
