"""How fast each stage writes the same text, a token at a time."""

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

PASSAGES = 16
PASSAGE_BYTES = 128


def generation_speeds(
    subjects: Mapping[int, Subject],
    documents: Sequence[str],
    seed: int,
    progress: Callable[[int, int], None],
) -> dict[int, Json]:
    """Stages take turns on each passage, so that a busy moment of the machine hits all alike."""
    limit = min(s.context_length or PASSAGE_BYTES for s in subjects.values())
    cuts = [part for document in documents for part in cut(document, min(limit, PASSAGE_BYTES))]
    # From all over the text, since documents open with titles and names.
    passages = [
        cuts[own[len(own) // 2]] for own in np.array_split(range(len(cuts)), PASSAGES) if len(own)
    ]
    timed: dict[int, list[tuple[float, int]]] = {stage: [] for stage in subjects}
    for subject in subjects.values():
        _decoding_seconds(subject, passages[0][:4])  # The first pass allocates.
    for done, passage in enumerate(passages):
        progress(done, len(passages))
        for stage in sorted(subjects, reverse=bool(done % 2)):
            seconds = _decoding_seconds(subjects[stage], passage)
            timed[stage].append((seconds, len(passage.encode())))

    rows = {stage: np.array(times) for stage, times in timed.items()}
    pace = {stage: float(own[:, 0].sum() / own[:, 1].sum()) for stage, own in rows.items()}
    figures: dict[int, Json] = {}
    for stage, own in rows.items():
        spread = float(np.std(own[:, 1] / own[:, 0]))
        figures[stage] = {"bytes_per_second": 1 / pace[stage], "speed_spread": spread}
        if stage:
            slower = paired_interval(own, rows[0], seed)
            figures[stage]["speedup"] = pace[0] / pace[stage]
            figures[stage]["speedup_interval"] = slower and [
                pace[0] / max(pace[0] + delta, 1e-12) for delta in reversed(slower)
            ]
    return figures


def _decoding_seconds(subject: Subject, text: str) -> float:
    """Greedy decoding by `generate`, except that the text's own token is chosen each time."""
    (ids,) = subject.vocabulary.encode([text])

    def force_text(written: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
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
