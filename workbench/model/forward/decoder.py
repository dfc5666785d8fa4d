"""Forward passes that read, patch or stop at a layer, on any decoder that transformers loads."""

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
"""The place of the head's input. Layer `n` is the state after `n` layers."""

# Sequences in one pack attend to each other's masked tokens, which costs with the square.
_PACK_TOKENS = {"cpu": 256}
_ACCELERATOR_PACK_TOKENS = 2048
_SHAPE_STEP = 32
_BLOCK_VALUES = {"cpu": 1 << 19}
_ACCELERATOR_BLOCK_VALUES = 1 << 28
_BYTES_A_LOGIT = 40
"""A logit is held in several copies, of 10 bytes in all, and may take a quarter of what is free."""
_LOCAL_ATTENTION = re.compile(
    r"sliding_window(_size)?|(attention_)?window(_size)?|attention_chunk_size"
)

Tokens = Sequence[int]


@dataclass(frozen=True)
class Patch:
    """States that replace those at one layer. `at` counts through all tokens of the sequences."""

    layer: int
    at: Tensor
    states: Tensor


class _Reached(Exception):
    """Ends a pass at the last state that is wanted."""


class Decoder:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._present: Callable[[], Any] = subject.torch_model
        """Stages share one model, which this makes the subject's."""
        self._model = self._present()
        self.device: torch.device = self._model.device

    @cached_property
    def twin(self) -> "Decoder":
        """One for another thread. It shares the weights, but no hook and no module's state."""
        twin = Decoder(self.subject)
        model = self._present()
        own = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        twin._model = own
        twin._present = lambda: own
        if not isinstance(self._logit_transform, partial):  # That one would run this model.
            twin._logit_transform = self._logit_transform
        return twin

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._model.dtype
        return dtype

    @property
    def depth(self) -> int:
        return len(self._layers)

    @property
    def head(self) -> torch.nn.Linear:
        head: torch.nn.Linear = self._present().get_output_embeddings()
        return head

    @property
    def embedding(self) -> Tensor:
        return torch.as_tensor(self._present().get_input_embeddings().weight)

    def states(
        self,
        prefix: Tokens,
        sequences: Sequence[Tokens],
        layers: Sequence[int] = (FINAL,),
        *,
        patch: Patch | None = None,
        inputs: tuple[Tensor, Tensor] | None = None,
    ) -> list[Tensor]:
        """For each of `layers`, a row for every token of the sequences, which each follow `prefix`.

        `inputs` gives sorted token ids with other input rows for them, which may need gradients.
        """
        parts = []
        done = 0
        for group in self._groups(prefix, sequences):
            size = sum(map(len, group))
            own = None
            if patch:
                inside = (patch.at >= done) & (patch.at < done + size)
                own = Patch(patch.layer, patch.at[inside] - done, patch.states[inside])
            layout = (self._packed if self._can_pack else self._padded)(prefix, group)
            parts.append(self._run(*layout, layers, own, inputs))
            done += size
        return [torch.cat(part) for part in zip(*parts, strict=True)]

    def batch_states(
        self, sequences: Sequence[Tokens], inputs: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """The final state at every token of long sequences, run as one plain batch."""
        return self._run(*self._padded([], list(sequences)), [FINAL], None, inputs)[0]

    def last_states(self, prefix: Tokens, words: Sequence[Tokens], layers: Sequence[int]) -> Tensor:
        """The state at each word's last token, by layer and then by word."""
        parts = []
        for group in self._groups(prefix, words):
            ends = [end - 1 for end in accumulate(map(len, group))]
            parts.append(torch.stack([s[ends] for s in self.states(prefix, group, layers)]))
        return torch.cat(parts, dim=1).float()

    def generate(self, prompts: Sequence[Tokens], streamer: Any = None, **settings: Any) -> Any:
        """Each prompt's new tokens, from `generate` under this stage's own generation config."""
        model = self._present()
        configs = self.subject.configs
        pad = self.subject.start_id
        stops = {"eos_token_id": sorted(self.subject.stop_ids) or None, "pad_token_id": pad}
        model.generation_config = GenerationConfig.from_dict(configs.get(GENERATION, {}) | stops)
        longest = max(map(len, prompts))
        ids = [[pad] * (longest - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        room = (self.subject.context_length or math.inf) - longest
        if room < 1:
            raise WorkbenchError("The prompt fills the model's whole context.")
        settings["max_new_tokens"] = min(settings["max_new_tokens"], room)
        written = model.generate(
            torch.tensor(ids, device=self.device),
            attention_mask=torch.tensor(mask, device=self.device),
            streamer=streamer,
            **settings,
        )
        return written[:, longest:].tolist()

    def logits(self, states: Tensor) -> Tensor:
        head = self.head
        return self.finish(head(states.to(head.weight.dtype)).float())

    def logit_blocks(self, states: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The logits of a few tokens at a time. All at once would not fit the processor's cache."""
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
        """Applies the cap or scale that some models put on what their head gives."""
        return self._logit_transform(products)

    @cached_property
    def _logit_transform(self) -> Transform:
        return logit_transform(self._present())

    def _block_values(self) -> int:
        """How many logits to hold at once."""
        if self.device.type in _BLOCK_VALUES:
            return _BLOCK_VALUES[self.device.type]
        free = free_bytes(self.device)
        return min(_ACCELERATOR_BLOCK_VALUES, max(1, free // _BYTES_A_LOGIT) if free else 1 << 24)

    @cached_property
    def _layers(self) -> torch.nn.ModuleList:
        stacks = (m for m in self._model.get_decoder().modules() if type(m) is torch.nn.ModuleList)
        if (layers := next(stacks, None)) is None:
            raise WorkbenchError(f"{self.subject.name} has no list of layers to read states from.")
        return layers

    def _groups(self, prefix: Tokens, sequences: Sequence[Tokens]) -> Iterator[list[Tokens]]:
        room = _PACK_TOKENS.get(self.device.type, _ACCELERATOR_PACK_TOKENS)
        group: list[Tokens] = []
        size = len(prefix)
        for sequence in sequences:
            if group and size + len(sequence) > room:
                yield group
                group = []
                size = len(prefix)
            group.append(sequence)
            size += len(sequence)
        yield group

    def _padded(self, prefix: Tokens, group: list[Tokens]) -> tuple[dict[str, Tensor], Tensor]:
        """A batch, and the places of the sequences' tokens in it. No token attends to padding."""
        width = self._rounded(len(prefix) + max(map(len, group)))
        ids = [[*prefix, *tokens, *[0] * (width - len(prefix) - len(tokens))] for tokens in group]
        starts = (row * width + len(prefix) for row in range(len(group)))
        places = [
            s + i for s, tokens in zip(starts, group, strict=True) for i in range(len(tokens))
        ]
        return {"input_ids": torch.tensor(ids)}, torch.tensor(places)

    def _packed(self, prefix: Tokens, group: list[Tokens]) -> tuple[dict[str, Tensor], Tensor]:
        """One row, in which the prefix stands once, and a mask keeps the sequences apart."""
        if len(group) == 1:
            return self._padded(prefix, group)
        start = len(prefix)
        end = len(prefix) + sum(map(len, group))
        group = [*group, *[[0]] * (self._rounded(end) - end)]
        positions = chain(range(start), *(range(start, start + len(tokens)) for tokens in group))
        lengths = torch.tensor([start, *map(len, group)])
        owner = torch.arange(len(lengths)).repeat_interleave(lengths)
        seen = ((owner[:, None] == owner) | (owner == 0)).tril()
        dtype = self._model.dtype
        mask = torch.zeros(seen.shape, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)
        arguments = {
            "input_ids": torch.tensor([[*prefix, *chain(*group)]]),
            "position_ids": torch.tensor([list(positions)]),
            "attention_mask": mask[None, None],
        }
        return arguments, torch.arange(start, end)

    def _rounded(self, length: int) -> int:
        """In bfloat16, each new shape has kernels compiled for it, so shapes should recur."""
        padded = length + -length % _SHAPE_STEP * (self._model.dtype == torch.bfloat16)
        return max(length, min(padded, self.subject.context_length or padded))

    @cached_property
    def _can_pack(self) -> bool:
        """Recurrent layers ignore the mask, and it would override a short sliding window."""
        room = _PACK_TOKENS.get(self.device.type, _ACCELERATOR_PACK_TOKENS)
        config = self.subject.text_config
        windows = (value for key, value in config.items() if _LOCAL_ATTENTION.fullmatch(key))
        limits = (self.subject.context_length, *windows)
        if any(isinstance(limit, int) and 0 < limit < room for limit in limits):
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
        places: Tensor,
        layers: Sequence[int],
        patch: Patch | None,
        inputs: tuple[Tensor, Tensor] | None,
    ) -> list[Tensor]:
        places = places.to(self.device)
        found = dict[int, Tensor]()

        def visit(layer: int, _: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            states = given[0].flatten(0, -2)
            if patch and patch.layer == layer:
                at = places[patch.at.to(self.device)].to(states.device)
                states = states.index_copy(0, at, patch.states.to(states))
            if layer in layers:
                found[layer] = states[places.to(states.device)].to(self.device)
                if found.keys() == set(layers):
                    raise _Reached
            return (states.view_as(given[0]), *given[1:])

        model = self._present()
        with ExitStack() as hooks, suppress(_Reached):
            for layer in {*layers, *([patch.layer] if patch else [])}:
                module = self.head if layer == FINAL else self._layers[layer]
                hooks.enter_context(module.register_forward_pre_hook(partial(visit, layer)))
            if inputs and len(inputs[0]):
                swap = partial(_swap_rows, *inputs)
                hooks.enter_context(model.get_input_embeddings().register_forward_hook(swap))
            model(**{key: a.to(self.device) for key, a in arguments.items()}, use_cache=False)
        return [found[layer] for layer in layers]


def _swap_rows(ids: Tensor, rows: Tensor, module: Any, given: tuple[Tensor], out: Tensor) -> Tensor:
    tokens = given[0].contiguous()
    place = torch.searchsorted(ids, tokens).clamp(max=len(ids) - 1)
    scale = out.norm() / module.weight[tokens].norm()  # Gemma's embedding scales its rows.
    return torch.where((ids[place] == tokens)[..., None], (rows[place] * scale).to(out), out)
