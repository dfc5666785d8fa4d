"""Runs the model on calibration text, and collects the squared inputs of each weight matrix."""

import heapq
import random
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from workbench import Context, Corpus, Subject, Table
from workbench_plugins.export_gguf.tensor import EMBEDDING, OUTPUT, Tensor, head_name

# Chosen by hand.
_PASSAGE_CHARACTERS = 1024
_PASSAGE_TOKENS = 512
_ACCELERATOR_BATCH_SIZE = 16


@torch.inference_mode()
def measure_inputs(
    subject: Subject, tensors: list[Tensor], corpus: Corpus, tokens: int, context: Context
) -> dict[str, Table]:
    """Computes the sum of squares of each matrix's inputs, over `tokens` tokens of the corpus.

    Returns an `[in_features]` array for each GGUF tensor name.
    """
    passages = list(_sample_passages(subject, corpus, tokens, context))
    model = subject.torch_model()
    head = head_name(tensors)
    body = [t for t in tensors if t.is_matrix and t.name not in (EMBEDDING, OUTPUT)]
    modules = {t.name: subject.torch_module(str(t.source)) for t in body}
    squares: dict[str, torch.Tensor] = {}

    is_text = torch.ones(0)  # [passages, tokens, 1]: 0 for padding.

    def collect(name: str, _: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor | None:
        square = inputs[0].float().square()  # [passages, tokens, width]
        if len(is_text) != 1:  # A batch of one has no padding.
            square = square * is_text.to(square.device)
        squares[name] = squares.get(name, 0) + square.flatten(0, -2).sum(0)
        # The logits are not needed, so the head gets only one position.
        return inputs[0][:, :1] if name == head else None

    done = 0
    total = sum(map(len, passages))
    batch_size = 1 if model.device.type == "cpu" else _ACCELERATOR_BATCH_SIZE
    with ExitStack() as hooks:
        for name, module in (modules | {head: model.get_output_embeddings()}).items():
            hooks.enter_context(module.register_forward_pre_hook(partial(collect, name)))
        for first in range(0, len(passages), batch_size):
            context.progress("measuring importance, in tokens", done, total)
            batch = [torch.tensor(ids) for ids in passages[first : first + batch_size]]
            ids = pad_sequence(batch, batch_first=True, padding_value=-1).to(model.device)
            is_text = (ids >= 0)[..., None]
            # Attention is causal and the padding is on the right, so no mask is needed.
            model(input_ids=ids.clamp(min=0), use_cache=False)
            done += sum(map(len, batch))
    context.record(importance_tokens=total)

    return {name: total_square.cpu().numpy() for name, total_square in squares.items()}


def _sample_passages(
    subject: Subject, corpus: Corpus, tokens: int, context: Context
) -> Iterator[list[int]]:
    """Yields the ids of random passages, up to `tokens` tokens in all.

    They are drawn uniformly from the whole corpus, so that its last file counts like its first.
    """
    generator = random.Random(context.seed)
    passages = (
        text[start : start + _PASSAGE_CHARACTERS]
        for text in context.read(corpus)
        for start in range(0, len(text), _PASSAGE_CHARACTERS)
    )
    drawn = heapq.nsmallest(tokens // 8 + 1, passages, key=lambda _: generator.random())
    max_length = min(subject.context_length or _PASSAGE_TOKENS, _PASSAGE_TOKENS)
    start = subject.start_id
    rows = subject.rows
    for passage in drawn:
        ids = [start, *(id_ for id_ in subject.vocabulary.encode([passage])[0] if id_ < rows)]
        yield ids[: min(max_length, tokens)]
        tokens -= min(max_length, len(ids))
        if tokens <= 0:
            return
