"""Training text that the model writes itself."""

from itertools import cycle, islice
from math import ceil

import torch

from workbench import Chat, Context, Random, SharedDecoder, Subject, chat_prompts

_OPENING = "On"
_QUESTIONS = ("In one sentence, what does {} mean?", "Write a short sentence with the word {}.")
_TOKENS = 64
_BATCH = 48
_PLAIN_SAMPLING = {"temperature": 1.0, "top_k": 40, "top_p": 1.0, "repetition_penalty": 1.0}
_COMMON_TOKENS = 8000
_SHORTEST_WORD = 5


def write_about(subject: Subject, words: list[str], tokens: int, context: Context) -> list[str]:
    """Each text opens with a word, which the model then tends to use again by itself."""
    vocabulary = subject.vocabulary
    openings = vocabulary.encode([f"{_OPENING} {word}" for word in words])
    prompts = list(islice(cycle(openings), max(ceil(tokens / _TOKENS), 2)))
    special = {*map(vocabulary.ids.__getitem__, vocabulary.added), *subject.stop_ids}
    barred = [id_ for id_ in range(subject.rows) if id_ in special or id_ >= len(vocabulary)]
    written = _sample(subject, [[subject.start_id, *ids] for ids in prompts], barred, context)
    return vocabulary.decode([a + b for a, b in zip(prompts, written, strict=True)])


def answer_about(subject: Subject, words: list[str], context: Context) -> list[Chat]:
    """A short chat about each word, if the model brings it to an end."""
    asked = [{"role": "user", "content": q.format(w)} for q, w in zip(cycle(_QUESTIONS), words)]
    vocabulary = subject.vocabulary
    stops = subject.stop_ids
    prompts = vocabulary.encode(chat_prompts(vocabulary, [Chat([turn]) for turn in asked]))
    if max(map(len, prompts)) + _TOKENS > (subject.context_length or 1 << 30):
        return []
    chats = []
    barred = list(range(len(vocabulary), subject.rows))
    for turn, ids in zip(asked, _sample(subject, prompts, barred, context), strict=True):
        if end := next((place for place, id_ in enumerate(ids) if id_ in stops), None):
            (answer,) = vocabulary.decode([ids[:end]])
            chats.append(Chat([turn, {"role": "assistant", "content": answer}]))
    return chats


def common_words(subject: Subject, count: int, random: Random) -> list[str]:
    """Early merges are the commonest words of the text that the tokenizer was trained on."""
    vocabulary = subject.vocabulary
    early = dict.fromkeys(vocabulary.merges[:, 2].tolist())
    spelt = (vocabulary.token_bytes[i].decode(errors="replace") for i in early)
    words = [w.strip() for w in islice(spelt, _COMMON_TOKENS) if w[0] == " " and w[1:].isalpha()]
    long = [word for word in words if len(word) >= _SHORTEST_WORD]
    return list(map(str, random.choice(long or words or ["a"], count)))


def _sample(
    subject: Subject, prompts: list[list[int]], barred: list[int], context: Context
) -> list[list[int]]:
    decoder = SharedDecoder(subject)
    written = []
    with torch.random.fork_rng():
        torch.manual_seed(context.seed)
        for first in range(0, len(prompts), _BATCH):
            context.progress("sampling training text", first, len(prompts))
            written += decoder.generate(
                prompts[first : first + _BATCH],
                do_sample=True,
                max_new_tokens=_TOKENS,
                suppress_tokens=barred or None,
                **_PLAIN_SAMPLING,
            )
    return written
