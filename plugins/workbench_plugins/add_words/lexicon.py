"""The probe (Patchscopes): can the model repeat a word from one hidden state?

Greedy decoding gives a word exactly when each teacher-forced guess is its next piece, so a
word takes one pass and no generation. Most fail at the first piece, which is tried alone.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from workbench import Context, Decoder, Patch, from_leader
from workbench_plugins.add_words import SLOT, AddWords

_LEAD_IN = "List of terms:\n-"
_PLACEHOLDER = " x"
# Words decode between an eighth and a half of the depth. Later states hold the next token.
_DEPTHS = [fifteenths / 15 for fifteenths in range(2, 9)]
_WORDS_AT_ONCE = 512

Pieces = Sequence[Sequence[int]]


def word_states(decoder: Decoder, words: Pieces, layers: Sequence[int]) -> Tensor:
    """A state right after the start token is unlike all others, so some text comes first."""
    subject = decoder.subject
    prefix = [subject.start_id, *subject.vocabulary.encode([_LEAD_IN])[0]]
    return decoder.last_states(prefix, words, layers)


class Probe:
    def __init__(self, step: AddWords, decoder: Decoder) -> None:
        self._step = step
        self._decoder = decoder
        vocabulary = decoder.subject.vocabulary
        depth = decoder.depth
        early = {min(max(round(share * depth), 1), depth - 1) for share in _DEPTHS}
        self.layers = list(range(min(1, depth - 1), depth)) if step.every_layer else sorted(early)

        before, *after = step.prompt.replace(f" {SLOT}", SLOT).split(SLOT)
        self._prefix = [decoder.subject.start_id, *vocabulary.encode([before])[0]]
        placeholder = vocabulary.encode_inside([_PLACEHOLDER])[0][-1]
        parts = [[placeholder, *ids] for ids in vocabulary.encode_inside(after)]
        self._slots = torch.tensor([0, *accumulate(map(len, parts[:-1]))])
        self._tail = [id_ for part in parts for id_ in part]

    @torch.no_grad()
    def run(self, words: Pieces, context: Context) -> list[tuple[int | None, list[int]]]:
        """For each word, the earliest layer that yields it, or None and its closest decoding."""
        results: list[tuple[int | None, list[int]]] = [(None, [])] * len(words)
        for start in range(0, len(words), _WORDS_AT_ONCE):
            batch = words[start : start + _WORDS_AT_ONCE]
            waiting = list(range(len(batch)))
            for number, (layer, states) in enumerate(
                zip(self.layers, self._read(batch), strict=True)
            ):
                done = start + number * len(batch) // len(self.layers)
                context.progress("probing the inner lexicon", done, len(words))
                said = self._guesses(layer, states, {i: batch[i][:1] for i in waiting})
                begun = {i: batch[i] for i in waiting if said[i] == list(batch[i][:1])}
                for i, ids in (said | self._guesses(layer, states, begun)).items():
                    if ids == list(batch[i]):
                        results[start + i] = (layer, ids)
                        waiting.remove(i)
                    elif len(ids) > len(results[start + i][1]) - (2 * number < len(self.layers)):
                        results[start + i] = (None, ids)
        return results

    def _read(self, words: Pieces) -> Tensor:
        states = word_states(self._decoder, words, self.layers)
        if self._step.contrast:  # What the last piece says by itself would drown the rest.
            alone = word_states(self._decoder, [word[-1:] for word in words], self.layers)
            states += self._step.contrast * (states - alone)
        return states

    def _guesses(
        self, layer: int, states: Tensor, wanted: dict[int, Sequence[int]]
    ) -> dict[int, list[int]]:
        """What greedy decoding writes for each word, up to its first wrong token."""
        if not wanted:
            return {}
        sequences = [[*self._tail, *ids[:-1]] for ids in wanted.values()]
        starts = torch.tensor([0, *accumulate(map(len, sequences[:-1]))])
        patch = Patch(
            layer if self._step.patch == "layer" else 0,
            (starts[:, None] + self._slots).flatten(),
            states[list(wanted)].repeat_interleave(len(self._slots), dim=0),
        )
        (final,) = self._decoder.states(self._prefix, sequences, patch=patch)
        asked = [i >= len(self._tail) - 1 for sequence in sequences for i in range(len(sequence))]
        best = torch.cat([self._decoder.logits(s).argmax(1) for s in final[asked].split(256)])
        guesses = [own.tolist() for own in best.split([*map(len, wanted.values())])]
        said = {}
        # Devices round differently, and all processes must go on with the same words.
        for (word, ids), written in zip(wanted.items(), from_leader(lambda: guesses), strict=True):
            right = next((n for n, id_ in enumerate(ids) if written[n] != id_), len(ids))
            said[word] = written[: right + 1]
        return said
