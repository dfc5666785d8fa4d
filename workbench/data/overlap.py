"""Finds evaluation text in a training corpus, and removes it.

The unit is the segment: a sentence, or a line. So a copy is found however the two sides are cut
into documents, and the rest of a training document stays.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from unicodedata import normalize

from workbench.data.records import Chat

_SEGMENT_ENDS = ("\n", ". ", "! ", "? ", "。", "！", "？", "।")
_DISTINCTIVE_BYTES = 40
"""A shorter segment, such as a heading or an import, recurs by chance."""
_BOILERPLATE_DOCUMENTS = 10
"""A segment in this many distinct documents, such as an instruction or a footer, is no leak."""


@dataclass(frozen=True)
class Overlap:
    """The evaluation text that one corpus holds."""

    leaked: frozenset[str] = frozenset()
    """The segments to remove."""
    documents: int = 0
    """How many of the corpus's documents hold one."""

    def remove_from(self, texts: Iterator[str]) -> Iterator[str]:
        return map(self._cleaned, texts) if self.leaked else texts

    def _cleaned(self, text: str) -> str:
        parts = _split(text)
        if self.leaked.isdisjoint(map(str.strip, parts)):
            return text
        if not isinstance(text, Chat):
            return "".join(part for part in parts if part.strip() not in self.leaked)
        # A conversation with a turn cut out would teach nonsense.
        return ""


class EvaluationText:
    """The documents that a run is scored on."""

    def __init__(self, documents: Iterable[str]) -> None:
        forms = {normalize(form, text) for text in documents for form in ("NFC", "NFD")}
        self._documents = [_segments(text) for text in forms]
        self._segments = set[str]().union(*self._documents)

    def overlap(self, corpus: Iterable[str]) -> Overlap:
        holders: dict[str, set[int]] = defaultdict(set)
        """For each evaluation segment, the hashes of the corpus's documents that hold it."""
        size = 0
        for document in corpus if self._segments else ():
            size += 1
            for segment in self._segments.intersection(map(str.strip, _split(document))):
                holders[segment].add(hash(document))
        # In a small corpus, boilerplate is what most documents have.
        common = min(_BOILERPLATE_DOCUMENTS, max(3, size // 2 + 1))
        boilerplate = {segment for segment, found in holders.items() if len(found) >= common}
        leaked: set[str] = set()
        for segments in self._documents:
            leaked |= _leaked(segments, segments & holders.keys(), boilerplate)
        affected = set[int]().union(*(holders[segment] for segment in leaked))
        return Overlap(frozenset(leaked), len(affected))


def _leaked(segments: set[str], found: set[str], boilerplate: set[str]) -> set[str]:
    """Of one evaluation document's `segments`, those among the `found` ones that are a leak."""
    specific = segments - boilerplate
    if not specific:  # The whole document recurs.
        return found if _size(found) >= _DISTINCTIVE_BYTES else set()
    found = found - boilerplate
    if 2 * _size(found) >= _size(specific):
        return found
    return {segment for segment in found if _size([segment]) >= _DISTINCTIVE_BYTES}


def _size(segments: Iterable[str]) -> int:
    return sum(len(segment.encode()) for segment in segments)


def _segments(text: str) -> set[str]:
    return set(map(str.strip, _split(text))) - {""}


def _split(text: str) -> list[str]:
    """Cuts after each sentence and line. This is several times faster than a regex."""
    for end in _SEGMENT_ENDS:
        text = text.replace(end, end + "\0")
    return text.split("\0")
