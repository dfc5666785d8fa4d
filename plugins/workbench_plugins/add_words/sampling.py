"""Training text for words that come without a corpus. The model writes it."""

from itertools import cycle, islice
from math import ceil
from typing import Any

import torch

from workbench import Context, Subject

_OPENING = "On"
_TOKENS = 64
_BATCH = 48


@torch.no_grad()
def write_about(subject: Subject, words: list[str], tokens: int, context: Context) -> list[str]:
    """Each text opens with a word, which the model then tends to use again by itself."""
    model: Any = subject.torch_model()
    vocabulary, start = subject.vocabulary, subject.start_id
    openings = vocabulary.encode([f"{_OPENING} {word}" for word in words])
    prompts = list(islice(cycle(openings), max(ceil(tokens / _TOKENS), 2)))
    texts: list[str] = []
    with torch.random.fork_rng():
        torch.manual_seed(context.seed)
        for first in range(0, len(prompts), _BATCH):
            context.progress("sampling training text", first, len(prompts))
            batch = [[start, *prompt] for prompt in prompts[first : first + _BATCH]]
            longest = max(map(len, batch))
            ids = [[start] * (longest - len(prompt)) + prompt for prompt in batch]
            mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in batch]
            written = model.generate(
                torch.tensor(ids, device=model.device),
                attention_mask=torch.tensor(mask, device=model.device),
                generation_config=_settings(subject, longest),
            )
            texts += vocabulary.decode([[i for i in row if i != start] for row in written.tolist()])
    return texts


def _settings(subject: Subject, used: int) -> Any:
    from transformers import GenerationConfig

    vocabulary = subject.vocabulary
    special = [
        id_ for id_ in map(vocabulary.ids.__getitem__, vocabulary.added) if id_ < subject.rows
    ]
    return GenerationConfig(
        do_sample=True,
        temperature=1.0,
        top_k=40,
        top_p=1.0,
        repetition_penalty=1.0,
        max_new_tokens=max(1, min(_TOKENS, (subject.context_length or 2 * _TOKENS) - used)),
        suppress_tokens=[*special, *range(len(vocabulary), subject.rows)],
        # The source's own ids would be stale after an earlier step.
        eos_token_id=subject.start_id,
        pad_token_id=subject.start_id,
    )
