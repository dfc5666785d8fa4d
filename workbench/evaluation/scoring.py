"""One model's predictions on windows of text."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import torch

from workbench.common.errors import WorkbenchError
from workbench.evaluation.predictions import Predictions
from workbench.model.forward.decoder import Decoder
from workbench.model.forward.streams import in_streams
from workbench.runtime import distributed

# On a processor a larger batch gains nothing, so padding would only cost.
_BATCH_TOKENS = {"cpu": 1024}
_ACCELERATOR_BATCH_TOKENS = 8192
_LEAST_BATCHES = 8
"""For each process. With fewer, one stream would wait long for the other."""
_LEAST_LENGTH_IN_BATCH = 0.95


def predict(decoder: Decoder, windows: Sequence[str]) -> list[Predictions]:
    subject = decoder.subject
    encoded = subject.vocabulary.encode(windows)
    if beyond := [id_ for ids in encoded for id_ in ids if id_ >= subject.rows]:
        piece = subject.vocabulary.pieces[beyond[0]]
        raise WorkbenchError(
            f"The evaluation text holds {piece!r}, for which the model has no row."
        )
    results = [Predictions(np.zeros(0), np.zeros(0, np.int64))] * len(windows)
    budget = _BATCH_TOKENS.get(decoder.device.type, _ACCELERATOR_BATCH_TOKENS)
    budget = min(budget, sum(map(len, encoded)) // (_LEAST_BATCHES * distributed.world_size()))
    batches = list(_batches(encoded, budget))
    sequences = [[encoded[place] for place in batch] for batch in batches]
    shares = distributed.scatter_gather(
        partial(in_streams, decoder, _score_within_memory), sequences
    )
    for batch, scored in zip(batches, shares, strict=True):
        for place, result in zip(batch, scored, strict=True):
            results[place] = result
    if not all(np.isfinite(result.bits).all() for result in results):
        raise WorkbenchError("The model's loss is not finite, so its weights are damaged.")
    return results


def _batches(encoded: list[list[int]], budget: int) -> Iterator[list[int]]:
    """The places of sequences of nearly one length, longest first."""
    batch: list[int] = []
    for place in sorted(range(len(encoded)), key=lambda place: -len(encoded[place])):
        length = len(encoded[place])
        longest = len(encoded[batch[0]]) if batch else length
        if batch and (
            length < _LEAST_LENGTH_IN_BATCH * longest or (len(batch) + 1) * longest > budget
        ):
            yield batch
            batch = []
        if length:
            batch.append(place)
    if batch:
        yield batch


def _score_within_memory(decoder: Decoder, sequences: list[list[int]]) -> list[Predictions]:
    """Halves a batch for which the device has no room."""
    try:
        return _score_batch(decoder, sequences)
    except torch.OutOfMemoryError:
        if len(sequences) == 1:
            raise WorkbenchError(
                f"{decoder.device} has no room to score {len(sequences[0]):,} tokens. "
                "Lower eval.window or --max-memory."
            ) from None
    # Outside the handler, whose traceback would keep the failed batch's tensors alive.
    middle = len(sequences) // 2
    halves = (sequences[:middle], sequences[middle:])
    return [result for half in halves for result in _score_within_memory(decoder, half)]


@torch.inference_mode()
def _score_batch(decoder: Decoder, sequences: list[list[int]]) -> list[Predictions]:
    start = decoder.subject.start_id
    lengths = list(map(len, sequences))
    states = decoder.batch_states([[start, *ids[:-1]] for ids in sequences])
    targets = torch.tensor(list(chain.from_iterable(sequences)), device=decoder.device)
    best = torch.full(targets.shape, -torch.inf, device=decoder.device)
    total = best.clone()
    wanted = best.clone()
    guesses = torch.zeros_like(targets)
    for block, logits in decoder.logit_blocks(states):
        inside = (targets >= block.start) & (targets < block.stop)
        wanted[inside] = logits[inside, targets[inside] - block.start]
        top = logits.amax(1)
        better = top > best
        best[better] = top[better]
        guesses[better] = logits[better].argmax(1) + block.start
        odds = logits.sub_(top[:, None]).mul_(1 / math.log(2)).exp2_()  # It is faster than exp.
        total = total.logaddexp(odds.sum(1).log() + top)
    bits = (total - wanted).cpu().double().div(math.log(2)).split(lengths)
    pairs = zip(bits, guesses.cpu().split(lengths), strict=True)
    return [Predictions(own_bits.numpy(), own.numpy()) for own_bits, own in pairs]
