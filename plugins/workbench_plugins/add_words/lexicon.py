"""Tests whether the model can repeat a word from one hidden state.

Kaplan et al. (2024, arXiv 2410.05864) call such words its inner lexicon. The test is a Patchscope
(Ghandeharioun et al., 2024): the state is patched into a prompt that asks for a copy.

Greedy decoding gives a word exactly when each teacher-forced prediction is its next subword, so a
word takes one pass and no generation. Most fail at the first subword, which is tried alone.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from workbench import Context, Decoder, Patch, from_leader
from workbench_plugins.add_words.options import SLOT, AddWordsOptions
from workbench_plugins.training import hyperparameters as hp

_LEAD_IN = "List of terms:\n-"
_PLACEHOLDER = " x"
_BATCH_WORDS = 512
_BATCH_LOGIT_ROWS = 256

WordIds = Sequence[Sequence[int]]
"""The subword ids of each word."""


def word_states(decoder: Decoder, words: WordIds, layers: Sequence[int]) -> Tensor:
    """Returns the hidden state at each word's last subword, `[layers, words, hidden]`.

    A state right after the start token is an outlier, so some text comes first.
    """
    subject = decoder.subject
    prefix = [subject.start_id, *subject.vocabulary.encode([_LEAD_IN])[0]]
    return decoder.last_states(prefix, words, layers)


class Probe:
    """Patches words' hidden states into the copy prompt, at each of `layers`."""

    def __init__(self, options: AddWordsOptions, decoder: Decoder) -> None:
        self._options = options
        self._decoder = decoder
        vocabulary = decoder.subject.vocabulary
        depth = decoder.depth
        probed = {min(max(round(share * depth), 1), depth - 1) for share in hp.PROBE_DEPTHS}
        self.layers = sorted(probed)
        if options.every_layer:
            self.layers = list(range(min(1, depth - 1), depth))

        # The prompt is a shared prefix, and a tail with a placeholder token at each slot.
        before, *after = options.prompt.replace(f" {SLOT}", SLOT).split(SLOT)
        self._prefix = [decoder.subject.start_id, *vocabulary.encode([before])[0]]
        placeholder = vocabulary.encode_inside([_PLACEHOLDER])[0][-1]
        parts = [[placeholder, *ids] for ids in vocabulary.encode_inside(after)]
        self._slots = torch.tensor([0, *accumulate(map(len, parts[:-1]))])
        self._tail = [id_ for part in parts for id_ in part]

    @torch.no_grad()
    def run(self, words: WordIds, context: Context) -> list[tuple[int | None, list[int]]]:
        """Returns each word's earliest layer that decodes it, or None, and its best decoding."""
        results: list[tuple[int | None, list[int]]] = [(None, [])] * len(words)
        for start in range(0, len(words), _BATCH_WORDS):
            batch = words[start : start + _BATCH_WORDS]
            pending = list(range(len(batch)))
            layer_states = zip(self.layers, self._states(batch), strict=True)
            for number, (layer, states) in enumerate(layer_states):
                done = start + number * len(batch) // len(self.layers)
                context.progress("probing the inner lexicon", done, len(words))
                decoded = self._decode(layer, states, {i: batch[i][:1] for i in pending})
                started = {i: batch[i] for i in pending if decoded[i] == list(batch[i][:1])}
                decoded |= self._decode(layer, states, started)
                # Of the failed decodings, the longest is kept. Up to the middle layer a later one
                # wins a tie, and after it an earlier one.
                wins_ties = 2 * number < len(self.layers)
                for i, ids in decoded.items():
                    longest = len(results[start + i][1])
                    if ids == list(batch[i]):
                        results[start + i] = (layer, ids)
                        pending.remove(i)
                    elif len(ids) > longest or (wins_ties and len(ids) == longest):
                        results[start + i] = (None, ids)
        return results

    def _states(self, words: WordIds) -> Tensor:
        """Returns the states to patch in, `[layers, words, hidden]`."""
        states = word_states(self._decoder, words, self.layers)
        if self._options.contrast:  # Otherwise the last subword dominates the state.
            alone = word_states(self._decoder, [word[-1:] for word in words], self.layers)
            states += self._options.contrast * (states - alone)
        return states

    def _decode(
        self, layer: int, states: Tensor, wanted: dict[int, Sequence[int]]
    ) -> dict[int, list[int]]:
        """Returns each word's greedy decoding, up to and including its first wrong token.

        `states` is `[words, hidden]`. `wanted` maps an index in it to the ids expected.
        """
        if not wanted:
            return {}
        sequences = [[*self._tail, *ids[:-1]] for ids in wanted.values()]
        starts = torch.tensor([0, *accumulate(map(len, sequences[:-1]))])
        patch = Patch(
            layer if self._options.patch == "layer" else 0,  # 0 is the embeddings.
            (starts[:, None] + self._slots).flatten(),
            states[list(wanted)].repeat_interleave(len(self._slots), dim=0),
        )
        (final,) = self._decoder.states(self._prefix, sequences, patch=patch)
        predicts_word = [
            i >= len(self._tail) - 1 for sequence in sequences for i in range(len(sequence))
        ]
        chunks = final[predicts_word].split(_BATCH_LOGIT_ROWS)
        best = torch.cat([self._decoder.logits(chunk).argmax(1) for chunk in chunks])
        predictions = [part.tolist() for part in best.split([*map(len, wanted.values())])]
        decoded = {}
        # Devices round differently, and all processes must go on with the same words.
        agreed = from_leader(lambda: predictions)
        for (word, ids), predicted in zip(wanted.items(), agreed, strict=True):
            correct = next((n for n, id_ in enumerate(ids) if predicted[n] != id_), len(ids))
            decoded[word] = predicted[: correct + 1]
        return decoded
