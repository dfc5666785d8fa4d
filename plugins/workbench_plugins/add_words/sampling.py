"""Training text for words that come without a corpus. The model writes it."""

from itertools import cycle, islice
from math import ceil

import torch

from workbench import Context, Decoder, Subject

_OPENING = "On"
_TOKENS = 64
_BATCH = 48
_PLAIN_SAMPLING = {"temperature": 1.0, "top_k": 40, "top_p": 1.0, "repetition_penalty": 1.0}


def write_about(subject: Subject, words: list[str], tokens: int, context: Context) -> list[str]:
    """Each text opens with a word, which the model then tends to use again by itself."""
    decoder, vocabulary = Decoder(subject), subject.vocabulary
    openings = vocabulary.encode([f"{_OPENING} {word}" for word in words])
    prompts = list(islice(cycle(openings), max(ceil(tokens / _TOKENS), 2)))
    special = {*map(vocabulary.ids.__getitem__, vocabulary.added), *subject.stop_ids}
    barred = [id_ for id_ in range(subject.rows) if id_ in special or id_ >= len(vocabulary)]
    texts: list[str] = []
    with torch.random.fork_rng():
        torch.manual_seed(context.seed)
        for first in range(0, len(prompts), _BATCH):
            context.progress("sampling training text", first, len(prompts))
            batch = prompts[first : first + _BATCH]
            written = decoder.generate(
                [[subject.start_id, *prompt] for prompt in batch],
                do_sample=True,
                max_new_tokens=_TOKENS,
                suppress_tokens=barred,
                **_PLAIN_SAMPLING,
            )
            texts += vocabulary.decode([a + b for a, b in zip(batch, written, strict=True)])
    return texts
