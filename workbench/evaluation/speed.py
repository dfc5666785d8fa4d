"""Measures how fast each stage generates the same text, token by token."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from transformers import LogitsProcessorList

from workbench.common.files import Json
from workbench.evaluation.bootstrap import paired_interval
from workbench.evaluation.texts import cut
from workbench.model.forward.decoder import Decoder
from workbench.model.subject import Subject

# Chosen by hand.
PASSAGES = 16
PASSAGE_BYTES = 128


def generation_speeds(
    subjects: Mapping[int, Subject],
    documents: Sequence[str],
    seed: int,
    progress: Callable[[int, int], None],
) -> dict[int, Json]:
    """Returns each stage's generation speed in bytes per second, and its speedup over stage 0.

    Stages take turns on each passage, so that other load on the machine affects all alike.
    """
    limit = min(s.context_length or PASSAGE_BYTES for s in subjects.values())
    cuts = [part for document in documents for part in cut(document, min(limit, PASSAGE_BYTES))]
    # Take passages from all over the text, since documents open with titles and names.
    groups = np.array_split(range(len(cuts)), PASSAGES)
    passages = [cuts[group[len(group) // 2]] for group in groups if len(group)]
    timed: dict[int, list[tuple[float, int]]] = {stage: [] for stage in subjects}
    for subject in subjects.values():
        _decoding_seconds(subject, passages[0][:4])  # Warm-up: the first pass allocates memory.
    for done, passage in enumerate(passages):
        progress(done, len(passages))
        for stage in sorted(subjects, reverse=bool(done % 2)):
            seconds = _decoding_seconds(subjects[stage], passage)
            timed[stage].append((seconds, len(passage.encode())))

    timings = {stage: np.array(times) for stage, times in timed.items()}  # [passages, 2] each
    seconds_per_byte = {
        stage: float(rows[:, 0].sum() / rows[:, 1].sum()) for stage, rows in timings.items()
    }
    speeds: dict[int, Json] = {}
    for stage, rows in timings.items():
        spread = float(np.std(rows[:, 1] / rows[:, 0]))
        speeds[stage] = {"bytes_per_second": 1 / seconds_per_byte[stage], "speed_spread": spread}
        if stage:
            base = seconds_per_byte[0]
            slowdown = paired_interval(rows, timings[0], seed)
            speeds[stage]["speedup"] = base / seconds_per_byte[stage]
            speeds[stage]["speedup_interval"] = slowdown and [
                base / max(base + delta, 1e-12) for delta in reversed(slowdown)
            ]
    return speeds


def _decoding_seconds(subject: Subject, text: str) -> float:
    """Times greedy decoding with `generate`, forcing the next token of `text` at each step."""
    (ids,) = subject.vocabulary.encode([text])

    def force_text(written: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # `written` is [1, tokens], with the start token first. `scores` is [1, vocab].
        scores[0, ids[written.shape[1] - 1]] = torch.inf
        return scores

    decoder = Decoder(subject)
    began = time.perf_counter()
    if ids:
        settings = {"do_sample": False, "num_beams": 1, "eos_token_id": None}
        forced = LogitsProcessorList([force_text])
        decoder.generate(
            [[subject.start_id]], max_new_tokens=len(ids), logits_processor=forced, **settings
        )
    return max(time.perf_counter() - began, 1e-9)
