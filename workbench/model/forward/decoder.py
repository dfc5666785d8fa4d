"""Runs forward passes that read, patch or stop at a layer, on any transformers decoder."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from transformers import GenerationConfig

from workbench.common.errors import WorkbenchError
from workbench.model.configs import GENERATION
from workbench.model.forward.logits import Transform, logit_transform
from workbench.model.subject import Subject
from workbench.runtime.device import free_bytes

FINAL = -1
"""The layer index that stands for the head's input. Layer `n` is the state after `n` layers."""

# The sizes below were chosen by hand.
_PACK_TOKENS = {"cpu": 256}
"""The most tokens in one packed row. Attention costs the square of this, masked or not."""
_ACCELERATOR_PACK_TOKENS = 2048
_SHAPE_STEP = 32
"""Lengths are rounded up to a multiple of this, so that tensor shapes recur."""
_BLOCK_VALUES = {"cpu": 1 << 19}
"""The most logits to compute at once."""
_ACCELERATOR_BLOCK_VALUES = 1 << 28
_BYTES_PER_LOGIT = 40
"""The copies of a logit take 10 bytes in all, and logits may use a quarter of the free memory."""
_LOCAL_ATTENTION = re.compile(
    r"sliding_window(_size)?|(attention_)?window(_size)?|attention_chunk_size"
)

Tokens = Sequence[int]


@dataclass(frozen=True)
class Patch:
    """Hidden states that replace the model's at one layer (activation patching)."""

    layer: int
    at: Tensor
    """Indices into the concatenated tokens of all sequences. `[patched]`"""
    states: Tensor
    """`[patched, hidden]`"""


class _EarlyExit(Exception):
    """Ends a forward pass once the last requested state has been read."""


class Decoder:
    """Runs a subject's torch model to get hidden states, logits or generated tokens."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._activate: Callable[[], Any] = subject.torch_model
        """Loads the subject's weights into the model that stages share, and returns it."""
        self._model = self._activate()
        self.device: torch.device = self._model.device

    @cached_property
    def replica(self) -> "Decoder":
        """A decoder for another thread. It shares the weights, but no hooks or module state."""
        replica = Decoder(self.subject)
        model = self._activate()
        copied = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        replica._model = copied
        replica._activate = lambda: copied
        if not isinstance(self._logit_transform, partial):  # A partial runs the original model.
            replica._logit_transform = self._logit_transform
        return replica

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the forward pass."""
        dtype: torch.dtype = self._model.dtype
        return dtype

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self._layers)

    @property
    def head(self) -> torch.nn.Linear:
        """The output layer, with a weight of `[rows, hidden]`."""
        head: torch.nn.Linear = self._activate().get_output_embeddings()
        return head

    @property
    def embedding(self) -> Tensor:
        """The input embedding. `[rows, hidden]`"""
        return torch.as_tensor(self._activate().get_input_embeddings().weight)

    def states(
        self,
        prefix: Tokens,
        sequences: Sequence[Tokens],
        layers: Sequence[int] = (FINAL,),
        *,
        patch: Patch | None = None,
        inputs: tuple[Tensor, Tensor] | None = None,
    ) -> list[Tensor]:
        """Returns the hidden states at each of `layers`. One `[tokens, hidden]` for each layer.

        Each sequence is run after `prefix`. The rows are the tokens of all sequences in order,
        without the prefix. `inputs` overrides embedding rows: sorted token ids `[n]` and their rows
        `[n, hidden]`, which may require gradients.
        """
        parts = []
        offset = 0
        for group in self._groups(prefix, sequences):
            size = sum(map(len, group))
            group_patch = None
            if patch:
                inside = (patch.at >= offset) & (patch.at < offset + size)
                group_patch = Patch(patch.layer, patch.at[inside] - offset, patch.states[inside])
            lay_out = self._packed if self._can_pack else self._padded
            parts.append(self._run(*lay_out(prefix, group), layers, group_patch, inputs))
            offset += size
        return [torch.cat(part) for part in zip(*parts, strict=True)]

    def batch_states(
        self, sequences: Sequence[Tokens], inputs: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Returns the final states of long sequences, run as one batch. `[tokens, hidden]`"""
        return self._run(*self._padded([], list(sequences)), [FINAL], None, inputs)[0]

    def last_states(self, prefix: Tokens, words: Sequence[Tokens], layers: Sequence[int]) -> Tensor:
        """Returns the state at each word's last token, in float32. `[layers, words, hidden]`"""
        parts = []
        for group in self._groups(prefix, words):
            ends = [end - 1 for end in accumulate(map(len, group))]
            parts.append(torch.stack([s[ends] for s in self.states(prefix, group, layers)]))
        return torch.cat(parts, dim=1).float()

    def generate(self, prompts: Sequence[Tokens], streamer: Any = None, **settings: Any) -> Any:
        """Returns each prompt's new tokens, generated with this stage's generation config."""
        model = self._activate()
        configs = self.subject.configs
        pad = self.subject.start_id
        stops = {"eos_token_id": sorted(self.subject.stop_ids) or None, "pad_token_id": pad}
        model.generation_config = GenerationConfig.from_dict(configs.get(GENERATION, {}) | stops)
        longest = max(map(len, prompts))
        ids = [[pad] * (longest - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        capacity = (self.subject.context_length or math.inf) - longest
        if capacity < 1:
            raise WorkbenchError("The prompt fills the model's whole context.")
        settings["max_new_tokens"] = min(settings["max_new_tokens"], capacity)
        written = model.generate(
            torch.tensor(ids, device=self.device),
            attention_mask=torch.tensor(mask, device=self.device),
            streamer=streamer,
            **settings,
        )
        return written[:, longest:].tolist()

    def logits(self, states: Tensor) -> Tensor:
        """Computes float32 logits `[tokens, rows]` from final states `[tokens, hidden]`."""
        head = self.head
        return self.finish(head(states.to(head.weight.dtype)).float())

    def logit_blocks(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yields each slice of the vocabulary with its logits. `[tokens, slice]`

        The logits of the whole vocabulary would not fit in the CPU's cache.
        """
        head = self.head
        budget = self._block_values()
        count = len(states)
        step = max(256, 2 ** int(math.log2(budget / max(len(states), 1))))
        states = pad(states.to(head.weight.dtype), (0, 0, 0, -count % _SHAPE_STEP))
        for start in range(0, len(head.weight), step):
            block = slice(start, start + step)
            bias = None if head.bias is None else head.bias[block]
            yield block, self.finish(linear(states, head.weight[block], bias)[:count].float())

    def finish(self, products: Tensor) -> Tensor:
        """Applies the soft cap or scale that some models put on their head's output."""
        return self._logit_transform(products)

    @cached_property
    def _logit_transform(self) -> Transform:
        return logit_transform(self._activate())

    def _block_values(self) -> int:
        """Returns how many logits to hold at once."""
        if self.device.type in _BLOCK_VALUES:
            return _BLOCK_VALUES[self.device.type]
        free = free_bytes(self.device)
        if not free:
            return 1 << 24
        return min(_ACCELERATOR_BLOCK_VALUES, max(1, free // _BYTES_PER_LOGIT))

    @cached_property
    def _layers(self) -> torch.nn.ModuleList:
        stacks = (m for m in self._model.get_decoder().modules() if type(m) is torch.nn.ModuleList)
        layers = next(stacks, None)
        if layers is None:
            raise WorkbenchError(f"{self.subject.name} has no list of layers to read states from.")
        return layers

    def _groups(self, prefix: Tokens, sequences: Sequence[Tokens]) -> Iterator[list[Tokens]]:
        """Splits the sequences into consecutive groups that each fit in one packed row."""
        capacity = _PACK_TOKENS.get(self.device.type, _ACCELERATOR_PACK_TOKENS)
        group: list[Tokens] = []
        size = len(prefix)
        for sequence in sequences:
            if group and size + len(sequence) > capacity:
                yield group
                group = []
                size = len(prefix)
            group.append(sequence)
            size += len(sequence)
        yield group

    def _padded(self, prefix: Tokens, group: list[Tokens]) -> tuple[dict[str, Tensor], Tensor]:
        """Lays a group out as a right-padded batch, in which no token attends to padding.

        Returns the model's arguments `[sequences, width]`, and the flat indices of the sequences'
        tokens `[tokens]`.
        """
        width = self._rounded(len(prefix) + max(map(len, group)))
        ids = [[*prefix, *tokens, *[0] * (width - len(prefix) - len(tokens))] for tokens in group]
        starts = (row * width + len(prefix) for row in range(len(group)))
        indices = [
            s + i for s, tokens in zip(starts, group, strict=True) for i in range(len(tokens))
        ]
        return {"input_ids": torch.tensor(ids)}, torch.tensor(indices)

    def _packed(self, prefix: Tokens, group: list[Tokens]) -> tuple[dict[str, Tensor], Tensor]:
        """Lays a group out as one row, with the prefix once and a mask between the sequences.

        Returns the same as `_padded`, with a batch size of 1.
        """
        if len(group) == 1:
            return self._padded(prefix, group)
        start = len(prefix)
        end = len(prefix) + sum(map(len, group))
        group = [*group, *[[0]] * (self._rounded(end) - end)]
        positions = chain(range(start), *(range(start, start + len(tokens)) for tokens in group))
        lengths = torch.tensor([start, *map(len, group)])
        segment = torch.arange(len(lengths)).repeat_interleave(lengths)
        # [tokens, tokens]. A token sees the prefix and the earlier tokens of its sequence.
        visible = ((segment[:, None] == segment) | (segment == 0)).tril()
        dtype = self._model.dtype
        mask = torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
        arguments = {
            "input_ids": torch.tensor([[*prefix, *chain(*group)]]),
            "position_ids": torch.tensor([list(positions)]),
            "attention_mask": mask[None, None],
        }
        return arguments, torch.arange(start, end)

    def _rounded(self, length: int) -> int:
        """Rounds a length up in bfloat16, where kernels are compiled for each new shape."""
        if self._model.dtype != torch.bfloat16:
            return length
        padded = length + -length % _SHAPE_STEP
        return max(length, min(padded, self.subject.context_length or padded))

    @cached_property
    def _can_pack(self) -> bool:
        """Whether packing gives the same states as padding, tested on a small batch.

        Recurrent layers ignore the packing mask, and the mask would override a short sliding
        window.
        """
        capacity = _PACK_TOKENS.get(self.device.type, _ACCELERATOR_PACK_TOKENS)
        config = self.subject.text_config
        windows = (value for key, value in config.items() if _LOCAL_ATTENTION.fullmatch(key))
        limits = (self.subject.context_length, *windows)
        if any(isinstance(limit, int) and 0 < limit < capacity for limit in limits):
            return False
        last = self.subject.rows // 2
        prefix = [last - 9, last - 8]
        group = [[last - 1, last - 2, last - 3], [last - 4, last - 5]]
        with torch.no_grad(), suppress(RuntimeError, ValueError, TypeError, IndexError):
            plain, packed = (
                self._run(*lay_out(prefix, list(group)), [FINAL], None, None)[0].float()
                for lay_out in (self._padded, self._packed)
            )
            tolerance = max(1e-4, 4 * torch.finfo(self._model.dtype).eps)
            return bool((plain - packed).norm() <= tolerance * plain.norm())
        return False

    def _run(
        self,
        arguments: Mapping[str, Tensor],
        indices: Tensor,
        layers: Sequence[int],
        patch: Patch | None,
        inputs: tuple[Tensor, Tensor] | None,
    ) -> list[Tensor]:
        """Runs the model up to the last of `layers`, and returns the states at `indices`."""
        indices = indices.to(self.device)
        found = dict[int, Tensor]()

        def hook(layer: int, _: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            states = args[0].flatten(0, -2)
            if patch and patch.layer == layer:
                at = indices[patch.at.to(self.device)].to(states.device)
                states = states.index_copy(0, at, patch.states.to(states))
            if layer in layers:
                found[layer] = states[indices.to(states.device)].to(self.device)
                if found.keys() == set(layers):
                    raise _EarlyExit
            return (states.view_as(args[0]), *args[1:])

        model = self._activate()
        with ExitStack() as hooks, suppress(_EarlyExit):
            for layer in {*layers, *([patch.layer] if patch else [])}:
                module = self.head if layer == FINAL else self._layers[layer]
                hooks.enter_context(module.register_forward_pre_hook(partial(hook, layer)))
            if inputs and len(inputs[0]):
                swap = partial(_swap_rows, *inputs)
                hooks.enter_context(model.get_input_embeddings().register_forward_hook(swap))
            model(**{key: a.to(self.device) for key, a in arguments.items()}, use_cache=False)
        return [found[layer] for layer in layers]


def _swap_rows(ids: Tensor, rows: Tensor, module: Any, args: tuple[Tensor], out: Tensor) -> Tensor:
    """Replaces the embeddings of `ids` by `rows`, as a forward hook. `[batch, tokens, hidden]`"""
    tokens = args[0].contiguous()
    index = torch.searchsorted(ids, tokens).clamp(max=len(ids) - 1)
    scale = out.norm() / module.weight[tokens].norm()  # Gemma's embedding scales its rows.
    return torch.where((ids[index] == tokens)[..., None], (rows[index] * scale).to(out), out)
