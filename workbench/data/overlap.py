"""Finds evaluation text in a training corpus, and removes it (decontamination).

Text is compared in segments, without its white space. So a copy is found however the two sides are
cut into documents, and the rest of a training document stays. Each text is segmented in two ways:

- into sentences, which run on over line ends. These find a copy that was wrapped anew.
- into fragments, which also end at a line end, a tab or a colon. These find lines of code, a
  column of a parallel corpus, and a sentence behind a label such as `Translate:`.

The work is done on UTF-8 bytes with `replace` and `translate`, which are several times faster than
a regex.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from workbench.data.plain import Paragraph
from workbench.data.records import Chat

# Both thresholds were chosen by hand.
_DISTINCTIVE_BYTES = 35
"""A shorter segment, such as a heading or an import, recurs by chance. About 40 with spaces."""
_BOILERPLATE_DOCUMENTS = 10
"""A segment in this many distinct documents, such as an instruction or a footer, is no leak."""

_SENTENCE_ENDS = [
    end.encode() for end in (". ", ".\n", "! ", "!\n", "? ", "?\n", "\n\n", "。", "！", "？", "।")
]
_FRAGMENT_ENDS = [b"\n", b"\t", b": "]
_WHITE_SPACE = b" \t\r\n"
_CUT = b"\0"
_CUT_AT_LINES_AND_TABS = bytes.maketrans(b"\n\t", _CUT * 2)


@dataclass(frozen=True)
class Overlap:
    """The evaluation text that one corpus holds."""

    leaked: frozenset[str] = frozenset()
    """The segments to remove, without their white space."""
    documents: int = 0
    """How many of the corpus's documents hold one."""

    def remove_from(self, texts: Iterator[str]) -> Iterator[str]:
        """Yields each text without the leaked segments. A chat that holds one becomes empty."""
        return map(self._cleaned, texts) if self.leaked else texts

    @cached_property
    def _leaked_bytes(self) -> set[bytes]:
        return {segment.encode() for segment in self.leaked}

    def _cleaned(self, text: str) -> str:
        if all(map(self._leaked_bytes.isdisjoint, _segmentations(text))):
            return text
        if isinstance(text, Chat):  # A conversation with a turn cut out would teach nonsense.
            return ""
        data = text.encode()
        for ends in (_SENTENCE_ENDS, _SENTENCE_ENDS + _FRAGMENT_ENDS):
            parts = _mark_ends(data, ends).split(_CUT)
            data = b"".join(part for part in parts if not self._is_leaked(part))
        cleaned = data.decode()
        return Paragraph(cleaned, text.file_hash) if isinstance(text, Paragraph) else cleaned

    def _is_leaked(self, part: bytes) -> bool:
        return part.translate(None, _WHITE_SPACE) in self._leaked_bytes


class EvaluationText:
    """An index of the documents that a run is scored on."""

    def __init__(self, documents: Iterable[str]) -> None:
        # The segments of each document, once for each distinct way to write and to segment it.
        self._segmented: set[frozenset[bytes]] = set()
        # How many of the documents hold each segment.
        self._frequency = Counter[bytes]()
        for document in documents:
            segmented = {
                frozenset(filter(None, segments))
                for variant in _variants(document)
                for segments in _segmentations(variant)
            }
            self._segmented |= segmented
            self._frequency.update(set[bytes]().union(*segmented))
        self._segments = set(self._frequency)

    def overlap(self, corpus: Iterable[str]) -> Overlap:
        """Reads a corpus's documents once, and returns the evaluation text among them."""
        # For each evaluation segment, the hashes of the corpus's documents that hold it.
        holders: dict[bytes, set[int]] = defaultdict(set)
        copies: set[int] = set()
        corpus_size = 0
        for document in corpus if self._segments else ():
            corpus_size += 1
            segmentations = _segmentations(document)
            found = set[bytes]().union(*map(self._segments.intersection, segmentations))
            for segment in found:
                holders[segment].add(hash(document))
            if found and self._is_copy(document, segmentations):
                copies.add(hash(document))

        # Copies do not count, or a passage with a dozen questions would pass for boilerplate.
        counts = {segment: len(hashes - copies) for segment, hashes in holders.items()}
        majority = max(3, corpus_size // 2 + 1)
        threshold = min(_BOILERPLATE_DOCUMENTS, majority)
        boilerplate = {segment for segment, count in counts.items() if count >= threshold}
        # A greeting or a system prompt is boilerplate even where it is a whole evaluation document.
        templates = {s for s in boilerplate if counts[s] >= majority or self._frequency[s] > 1}

        leaked: set[bytes] = set()
        for segments in self._segmented:
            specific = segments - boilerplate
            if not specific and _size(segments - templates) >= _DISTINCTIVE_BYTES:
                specific = segments - templates  # Many training documents quote this one whole.
            leaked |= _leaked(specific, {segment for segment in specific if segment in holders})
        affected = set[int]().union(*(holders[segment] for segment in leaked))
        return Overlap(frozenset(segment.decode() for segment in leaked), len(affected))

    def _is_copy(self, document: str, segmentations: list[list[bytes]]) -> bool:
        """Returns whether a document of the corpus holds nothing but evaluation text."""
        if isinstance(document, Chat) and (dialogue := document.dialogue()) != document:
            segmentations = _segmentations(dialogue)  # The system prompt is not scored.
        return any(
            all(segment in self._segments for segment in segments if segment)
            for segments in segmentations
        )


def _leaked(segments: frozenset[bytes], found: set[bytes]) -> set[bytes]:
    """Returns the leaks among those `segments` of an evaluation document that were `found`."""
    if 2 * _size(found) >= _size(segments):
        return found
    return {segment for segment in found if len(segment) >= _DISTINCTIVE_BYTES}


def _size(segments: Iterable[bytes]) -> int:
    return sum(map(len, segments))


def _variants(document: str) -> set[str]:
    """Returns a document in both Unicode normal forms, with and without its paragraph breaks."""
    layouts = (document, " ".join(document.split()))
    return {normalize(form, text) for text in layouts for form in ("NFC", "NFD")}


def _segmentations(text: str) -> list[list[bytes]]:
    """Returns a text's sentences and its fragments, without white space. Some may be empty."""
    marked = _mark_ends(text.encode(), _SENTENCE_ENDS)
    sentences = marked.translate(None, _WHITE_SPACE)
    fragments = _mark_ends(marked, [b": "]).translate(_CUT_AT_LINES_AND_TABS, b" \r")
    if fragments == sentences:
        return [sentences.split(_CUT)]
    return [sentences.split(_CUT), fragments.split(_CUT)]


def _mark_ends(data: bytes, ends: list[bytes]) -> bytes:
    """Inserts `_CUT` after each of the `ends`."""
    for end in ends:
        if end[0] in data:  # Looking for one byte is much faster than a `replace` in vain.
            data = data.replace(end, end + _CUT)
    return data
