"""One model's loss and accuracy on windows of text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from workbench.errors import WorkbenchError
from workbench.subject import Subject

# On a processor a larger batch gains nothing, so padding would only cost.
_BATCH_TOKENS = {"cpu": 1024}
_ACCELERATOR_BATCH_TOKENS = 8192
_LEAST_LENGTH_IN_BATCH = 0.85
_LOGITS_AT_ONCE = 1 << 24


class Score(NamedTuple):
    bits: float
    bytes: int
    """Only those that the tokenizer kept."""
    dropped_bytes: int
    tokens: int
    correct: int


@torch.inference_mode()
def score_windows(subject: Subject, windows: Sequence[str]) -> list[Score]:
    model = subject.torch_model()
    encoded = subject.vocabulary.encode(windows)
    if beyond := [id_ for ids in encoded for id_ in ids if id_ >= subject.rows]:
        piece = subject.vocabulary.pieces[beyond[0]]
        raise WorkbenchError(
            f"The evaluation text holds {piece!r}, for which the model has no row."
        )
    start = subject.start_id
    results = [(0.0, 0)] * len(windows)
    budget = _BATCH_TOKENS.get(model.device.type, _ACCELERATOR_BATCH_TOKENS)
    for batch in _batches(encoded, budget):
        scored = _score_batch(model, start, [encoded[place] for place in batch])
        for place, result in zip(batch, scored, strict=True):
            results[place] = result
    if not all(math.isfinite(bits) for bits, _ in results):
        raise WorkbenchError("The model's loss is not finite, so its weights are damaged.")

    # A tokenizer that drops text has less to predict, and must not look better for it.
    unknown = subject.vocabulary.ids.get(subject.vocabulary.pipeline.bpe["unk_token"])
    decoded = subject.vocabulary.decode([[i for i in ids if i != unknown] for ids in encoded])
    scores = []
    for window, back, ids, (bits, correct) in zip(windows, decoded, encoded, results, strict=True):
        size = len(window.encode())
        # What is left of a character that lost a byte decodes as U+FFFD.
        kept = min(size, len((back if "\ufffd" in window else back.replace("\ufffd", "")).encode()))
        scores.append(Score(bits, kept, size - kept, len(ids), correct))
    return scores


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


def _score_batch(model: Any, start: int, sequences: list[list[int]]) -> list[tuple[float, int]]:
    """Bits and top-1 hits for each sequence. Padding comes last, where no token attends to it."""
    lengths = list(map(len, sequences))
    padded = [[start, *ids] + [start] * (lengths[0] - len(ids)) for ids in sequences]
    ids = torch.tensor(padded, device=model.device)
    real = (torch.arange(lengths[0]) < torch.tensor(lengths)[:, None]).to(model.device)
    head = _Head(model, ids[:, :-1])
    step = max(1, _LOGITS_AT_ONCE // head.rows)
    losses, hits = [], []
    for hidden, targets in zip(
        head.hidden[real].split(step), ids[:, 1:][real].split(step), strict=True
    ):
        logits = head.logits(hidden).float()
        losses.append(torch.nn.functional.cross_entropy(logits, targets, reduction="none"))
        hits.append(logits.max(1).indices == targets)
    bits = torch.cat(losses).cpu().double().div(math.log(2)).split(lengths)
    correct = torch.cat(hits).cpu().split(lengths)
    return [(float(b.sum()), int(c.sum())) for b, c in zip(bits, correct, strict=True)]


class _Head:
    """A forward pass that stops before the head, as all logits at once can take gigabytes."""

    def __init__(self, model: Any, ids: torch.Tensor) -> None:
        self._model, self._module = model, model.get_output_embeddings()
        self._any_token = ids[:1, :1]
        self.rows = len(self._module.weight)

        def take_hidden(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
            self.hidden = inputs[0]
            return inputs[0][:1, :1]

        # Some models cap or scale what their head gives. Planted logits show whether this one does.
        planted = torch.linspace(-20, 20, self.rows).to(self._module.weight)[None, None]
        with (
            self._module.register_forward_pre_hook(take_hidden),
            self._module.register_forward_hook(lambda *_: planted.clone()),
        ):
            returned = model(input_ids=ids, use_cache=False).logits
        self._head_is_final = torch.equal(returned.float(), planted.float())

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        if self._head_is_final:
            return torch.as_tensor(self._module(hidden))
        # The model's own code finishes the logits, with our hidden states slipped into its head.
        with self._module.register_forward_pre_hook(lambda *_: hidden[None]):
            return torch.as_tensor(
                self._model(input_ids=self._any_token, use_cache=False).logits[0]
            )
