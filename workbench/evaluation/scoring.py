"""Runs a model over windows of text, to get each token's loss and the top-1 prediction."""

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

# The batch sizes were chosen by hand. On a CPU a larger batch is no faster, and adds padding.
_BATCH_TOKENS = {"cpu": 1024}
_ACCELERATOR_BATCH_TOKENS = 8192
_MIN_BATCHES = 8
"""Per process. With fewer, one stream would sit idle while the other finishes."""
_MIN_LENGTH_RATIO = 0.95
"""A batch's shortest sequence over its longest, which bounds the padding."""


def predict(decoder: Decoder, windows: Sequence[str]) -> list[Predictions]:
    """Returns, for each window, every token's cross-entropy in bits and the model's top-1 token."""
    subject = decoder.subject
    encoded = subject.vocabulary.encode(windows)
    if without_row := [id_ for ids in encoded for id_ in ids if id_ >= subject.rows]:
        piece = subject.vocabulary.pieces[without_row[0]]
        raise WorkbenchError(
            f"The evaluation text holds {piece!r}, for which the model has no row."
        )
    results = [Predictions(np.zeros(0), np.zeros(0, np.int64))] * len(windows)
    budget = _BATCH_TOKENS.get(decoder.device.type, _ACCELERATOR_BATCH_TOKENS)
    budget = min(budget, sum(map(len, encoded)) // (_MIN_BATCHES * distributed.world_size()))
    batches = list(_batches(encoded, budget))
    sequences = [[encoded[index] for index in batch] for batch in batches]
    scored_batches = distributed.scatter_gather(
        partial(in_streams, decoder, _score_within_memory), sequences
    )
    for batch, scored in zip(batches, scored_batches, strict=True):
        for index, result in zip(batch, scored, strict=True):
            results[index] = result
    if not all(np.isfinite(result.bits).all() for result in results):
        raise WorkbenchError("The model's loss is not finite, so its weights are damaged.")
    return results


def _batches(encoded: list[list[int]], budget: int) -> Iterator[list[int]]:
    """Yields batches of indices of similarly long sequences, longest first. Skips empty ones.

    `budget` is the maximum number of tokens in a batch, padding included.
    """
    batch: list[int] = []
    for index in sorted(range(len(encoded)), key=lambda index: -len(encoded[index])):
        length = len(encoded[index])
        longest = len(encoded[batch[0]]) if batch else length
        too_short = length < _MIN_LENGTH_RATIO * longest
        over_budget = (len(batch) + 1) * longest > budget
        if batch and (too_short or over_budget):
            yield batch
            batch = []
        if length:
            batch.append(index)
    if batch:
        yield batch


def _score_within_memory(decoder: Decoder, sequences: list[list[int]]) -> list[Predictions]:
    """Scores a batch, halving it whenever the device runs out of memory."""
    try:
        return _score_batch(decoder, sequences)
    except torch.OutOfMemoryError:
        if len(sequences) == 1:
            raise WorkbenchError(
                f"{decoder.device} has no room to score {len(sequences[0]):,} tokens. "
                "Lower eval.window or --max-memory."
            ) from None
    # Retry outside the handler, whose traceback would keep the failed batch's tensors alive.
    middle = len(sequences) // 2
    halves = (sequences[:middle], sequences[middle:])
    return [result for half in halves for result in _score_within_memory(decoder, half)]


@torch.inference_mode()
def _score_batch(decoder: Decoder, sequences: list[list[int]]) -> list[Predictions]:
    """Scores a batch one block of the vocabulary at a time, so full logits are never in memory."""
    start = decoder.subject.start_id
    lengths = list(map(len, sequences))
    states = decoder.batch_states([[start, *ids[:-1]] for ids in sequences])  # [tokens, hidden]
    targets = torch.tensor(list(chain.from_iterable(sequences)), device=decoder.device)  # [tokens]
    # Running values over the blocks of the vocabulary, each [tokens].
    max_logit = torch.full(targets.shape, -torch.inf, device=decoder.device)
    log_sum_exp = max_logit.clone()
    target_logit = max_logit.clone()
    guesses = torch.zeros_like(targets)
    for block, logits in decoder.logit_blocks(states):  # `logits` is [tokens, block].
        inside = (targets >= block.start) & (targets < block.stop)
        target_logit[inside] = logits[inside, targets[inside] - block.start]
        block_max = logits.amax(1)
        better = block_max > max_logit
        max_logit[better] = block_max[better]
        guesses[better] = logits[better].argmax(1) + block.start
        # exp2 is faster than exp.
        exponentials = logits.sub_(block_max[:, None]).mul_(1 / math.log(2)).exp2_()
        log_sum_exp = log_sum_exp.logaddexp(exponentials.sum(1).log() + block_max)
    all_bits = (log_sum_exp - target_logit).cpu().double().div(math.log(2))
    pairs = zip(all_bits.split(lengths), guesses.cpu().split(lengths), strict=True)
    return [Predictions(bits.numpy(), top1.numpy()) for bits, top1 in pairs]
