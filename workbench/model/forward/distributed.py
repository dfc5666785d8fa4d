"""Splits forward passes between the processes of a distributed run (data parallelism).

Each rank runs some of a batch's sequences, and all ranks get all states and the full gradient. So a
step computes the same result for any number of processes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.model.forward.decoder import FINAL, Decoder, Patch, Tokens
from workbench.runtime import distributed


class SharedDecoder(Decoder):
    """A `Decoder` that splits each batch between the ranks.

    Every rank must make the same calls. A hook on the model sees only that rank's sequences.
    """

    def states(
        self,
        prefix: Tokens,
        sequences: Sequence[Tokens],
        layers: Sequence[int] = (FINAL,),
        *,
        patch: Patch | None = None,
        inputs: tuple[Tensor, Tensor] | None = None,
    ) -> list[Tensor]:
        shard = _BatchShard(sequences)
        patch = patch and Patch(patch.layer, patch.at - shard.start, _replicated(patch.states))
        inputs = inputs and (inputs[0], _replicated(inputs[1]))
        local = super().states(prefix, shard.sequences, layers, patch=patch, inputs=inputs)
        return list(map(shard.gather, local))

    def batch_states(
        self, sequences: Sequence[Tokens], inputs: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        shard = _BatchShard(sequences)
        inputs = inputs and (inputs[0], _replicated(inputs[1]))
        return shard.gather(super().batch_states(shard.sequences, inputs))

    def generate(self, prompts: Sequence[Tokens], streamer: Any = None, **settings: Any) -> Any:
        """Generates on the main process only, since sampling uses one stream of random numbers."""
        return distributed.from_leader(partial(super().generate, prompts, streamer, **settings))


class _BatchShard:
    """The consecutive sequences of a batch that this rank runs."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        count = distributed.world_size()
        lengths = list(map(len, sequences))
        rank = distributed.rank() % count
        first = len(lengths) * rank // count
        last = len(lengths) * (rank + 1) // count
        self.start = sum(lengths[:first])
        self._stop = sum(lengths[:last])
        self._total = sum(lengths)
        # A rank with no sequences must still take part in the backward pass.
        self.sequences = sequences[first:last] or sequences[:1]

    def gather(self, local: Tensor) -> Tensor:
        """Gathers the states of all ranks. `[local tokens, hidden]` to `[tokens, hidden]`

        Gradients flow into this rank's states only.
        """
        if distributed.world_size() == 1:
            return local
        local = local[: self._stop - self.start]
        gathered = local.new_zeros((self._total, *local.shape[1:]), dtype=torch.float32)
        gathered[self.start : self._stop] = local.detach()
        gathered = distributed.all_reduce(gathered).to(local)
        return torch.cat([gathered[: self.start], local, gathered[self._stop :]])


def _replicated(values: Tensor) -> Tensor:
    """Marks a tensor that every rank uses, so that its gradient is all-reduced."""
    if distributed.world_size() > 1 and values.requires_grad and torch.is_grad_enabled():
        values = values.clone()
        values.register_hook(distributed.all_reduce)
    return values
