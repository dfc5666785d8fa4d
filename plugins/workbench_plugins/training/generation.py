"""Generates training text with the model itself."""

from itertools import cycle, islice
from math import ceil

import torch

from workbench import Chat, Context, Random, SharedDecoder, Subject, chat_prompts
from workbench_plugins.training import hyperparameters as hp

_OPENING = "On"
_QUESTIONS = ("In one sentence, what does {} mean?", "Write a short sentence with the word {}.")
_BATCH_SIZE = 48


def generate_texts(subject: Subject, words: list[str], tokens: int, context: Context) -> list[str]:
    """Generates about `tokens` tokens of plain text.

    Each text opens with one of `words`, which the model then tends to use again.
    """
    vocabulary = subject.vocabulary
    openings = vocabulary.encode([f"{_OPENING} {word}" for word in words])
    prompts = list(islice(cycle(openings), max(ceil(tokens / hp.GENERATED_TOKENS), 2)))
    special = {vocabulary.ids[piece] for piece in vocabulary.added} | set(subject.stop_ids)
    suppressed = [id_ for id_ in range(subject.rows) if id_ in special or id_ >= len(vocabulary)]
    generated = _sample(subject, [[subject.start_id, *ids] for ids in prompts], suppressed, context)
    return vocabulary.decode([a + b for a, b in zip(prompts, generated, strict=True)])


def generate_chats(subject: Subject, words: list[str], context: Context) -> list[Chat]:
    """Asks the model a question about each word, and returns the chats whose answer ends."""
    questions = [
        {"role": "user", "content": template.format(word)}
        for template, word in zip(cycle(_QUESTIONS), words)
    ]
    vocabulary = subject.vocabulary
    stops = subject.stop_ids
    prompts = vocabulary.encode(chat_prompts(vocabulary, [Chat([turn]) for turn in questions]))
    longest = max(map(len, prompts)) + hp.GENERATED_TOKENS
    if subject.context_length and longest > subject.context_length:
        return []
    chats = []
    padding_ids = list(range(len(vocabulary), subject.rows))
    for turn, ids in zip(questions, _sample(subject, prompts, padding_ids, context), strict=True):
        if end := next((index for index, id_ in enumerate(ids) if id_ in stops), None):
            (answer,) = vocabulary.decode([ids[:end]])
            chats.append(Chat([turn, {"role": "assistant", "content": answer}]))
    return chats


def common_words(subject: Subject, count: int, random: Random) -> list[str]:
    """Samples `count` words that are common in the text that the tokenizer was trained on.

    They are taken from the earliest merges, since BPE merges frequent pairs first.
    """
    vocabulary = subject.vocabulary
    merged_ids = dict.fromkeys(vocabulary.merges[:, 2].tolist())
    early_ids = islice(merged_ids, hp.PROMPT_WORD_MERGES)
    texts = (vocabulary.token_bytes[id_].decode(errors="replace") for id_ in early_ids)
    words = [text.strip() for text in texts if text[0] == " " and text[1:].isalpha()]
    long_words = [word for word in words if len(word) >= hp.PROMPT_WORD_MIN_LETTERS]
    return list(map(str, random.choice(long_words or words or ["a"], count)))


def _sample(
    subject: Subject, prompts: list[list[int]], suppressed: list[int], context: Context
) -> list[list[int]]:
    """Samples a continuation of each prompt, and leaves torch's global random state as it was."""
    decoder = SharedDecoder(subject)
    generated = []
    with torch.random.fork_rng():
        torch.manual_seed(context.seed)
        for start in range(0, len(prompts), _BATCH_SIZE):
            context.progress("sampling training text", start, len(prompts))
            generated += decoder.generate(
                prompts[start : start + _BATCH_SIZE],
                do_sample=True,
                max_new_tokens=hp.GENERATED_TOKENS,
                suppress_tokens=suppressed or None,
                **hp.SAMPLING,
            )
    return generated
