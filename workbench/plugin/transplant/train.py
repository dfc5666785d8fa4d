"""Trains a target tokenizer, with the model's pipeline and special tokens.

So it splits text as the model is used to, and exports to GGUF wherever the model does.
"""

import json
from collections import Counter
from dataclasses import replace

import regex
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from workbench.common.errors import WorkbenchError
from workbench.data.sampling import CHARACTERS_FOR_MERGES, draw_excerpts
from workbench.plugin.step import Context
from workbench.plugin.transplant.options import Training
from workbench.tokenizer.recurrence import with_recurring_merges
from workbench.tokenizer.spelling import WORD_MARKER
from workbench.tokenizer.vocabulary import Vocabulary

# Chosen by hand.
_MAX_TOKEN_LENGTH = 32
_MIN_COUNT = 2
_ALPHABET_SHARE = 0.5  # At most this share of the learned tokens are single characters.


def train_target(training: Training, source: Vocabulary, context: Context) -> Vocabulary:
    """Trains a BPE vocabulary of up to `training.size` tokens on the corpus."""
    pipeline = source.pipeline
    every_byte = list(map(source.byte_piece, range(256)))
    start = source.subset(map(source.ids.__getitem__, source.added_pieces)).appended(every_byte)
    if training.size <= len(start) + 1:
        raise WorkbenchError(f"size must be above {len(start) + 1}: the bytes and special tokens.")

    # A sample bounds the memory, as the trainer holds every distinct word. Its seed is fixed, since
    # `fvt-init` takes no seed.
    excerpts = draw_excerpts(context.documents(training.train), 0, CHARACTERS_FOR_MERGES)
    texts = [excerpt.text for excerpt in excerpts]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = source.tokenizer.normalizer
    if pipeline.byte_level:
        tokenizer.pre_tokenizer = source.tokenizer.pre_tokenizer
        alphabet = every_byte
    else:
        tokenizer.pre_tokenizer = _word_splitter(source)
        alphabet = _alphabet(texts, int(_ALPHABET_SHARE * (training.size - len(start))))
        start = replace(
            start, pipeline=replace(pipeline, bpe=pipeline.bpe | {"byte_fallback": True})
        )
    trainer = trainers.BpeTrainer(
        vocab_size=training.size * 5 // 4,  # Some of its merges may be skipped.
        min_frequency=_MIN_COUNT,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        max_token_length=_MAX_TOKEN_LENGTH,
        show_progress=False,
    )
    context.progress("training the tokenizer")
    tokenizer.train_from_iterator(texts, trainer)

    start = start.appended(alphabet)
    merges = [(left, right) for left, right in json.loads(tokenizer.to_str())["model"]["merges"]]
    room = training.size - len(start)
    target = with_recurring_merges(start, merges, room, excerpts, training.min_documents)
    if len(target) < training.size:
        context.note(f"The corpus is too small for more than {len(target):,} tokens.")
    return target


def _word_splitter(source: Vocabulary) -> pre_tokenizers.PreTokenizer:
    """Returns a pre-tokenizer that splits text into words, numbers, punctuation and spaces.

    As in SentencePiece, it is used only in training: no learned token spans two such parts, so the
    finished tokenizer needs no split. Digit runs are no longer than in the source's tokens.
    """
    runs = regex.findall(rb"\d+", b" ".join(source.token_bytes[i] for i in source.merges[:, 2]))
    digits = max(map(len, runs), default=1)
    word = rf"{WORD_MARKER}?[\p{{L}}\p{{M}}]+|\p{{N}}{{1,{digits}}}"
    punctuation = rf"{WORD_MARKER}?[^\p{{L}}\p{{M}}\p{{N}}\s{WORD_MARKER}]+"
    spaces = rf"{WORD_MARKER}+(?![^{WORD_MARKER}])|\s"
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(prepend_scheme="never", split=False),
            pre_tokenizers.Split(Regex(f"{word}|{punctuation}|{spaces}"), "isolated"),
        ]
    )


def _alphabet(texts: list[str], limit: int) -> list[str]:
    """Returns the word marker and up to `limit` frequent characters, which each get a token.

    Rarer characters, and line ends as in SentencePiece, fall back on their bytes.
    """
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    common = (c for c, n in counts.most_common(limit) if n >= _MIN_COUNT and not c.isspace())
    return sorted({WORD_MARKER, *common})
