"""Scoring stages on the same windows of text, each against the first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from workbench.checkpoint.decoder import Decoder
from workbench.evaluation.bootstrap import paired_interval
from workbench.evaluation.scoring import Score, predict, summarize
from workbench.evaluation.speed import generation_speeds
from workbench.evaluation.texts import Texts, cut, halve_to_fit
from workbench.files import Json
from workbench.runs.events import DomainFigures, Event, Note, Progress
from workbench.subject import Subject
from workbench.vocab.statistics import text_statistics

# Rounds start small, so that first figures come at once, and grow to fill batches.
_FIRST_ROUND = 1 << 9
_LARGEST_ROUND = {"cpu": 1 << 13}
_LARGEST_ACCELERATOR_ROUND = 1 << 18


class Comparison:
    def __init__(self, texts: Texts, window: int, seed: int, emit: Callable[[Event], None]) -> None:
        self._texts, self._seed, self._emit = texts, seed, emit
        self._windows = {name: [list(cut(d, window)) for d in docs] for name, docs in texts.items()}
        self._subjects: list[Subject] = []
        self._scores: list[dict[str, Score]] = []
        """For each stage, the score of each window that it has seen."""
        self._is_new: list[NDArray[np.bool_]] = []
        """For each stage, which of its rows stand for a token that the first stage lacks."""
        self._tokens: dict[str, int] = {}
        self._noted: set[tuple[int, str]] = set()

    def add(self, subject: Subject) -> None:
        """Add a stage. A window too long for its context is cut again, for every stage."""
        stage = len(self._subjects)
        self._subjects.append(subject)
        self._scores.append({})
        self._is_new.append(_new_rows(subject, self._subjects[0]))
        fits = partial(_fits, subject)
        for name, documents in self._windows.items():
            for windows in documents:
                windows[:] = [part for window in windows for part in halve_to_fit(window, fits)]
            figures = text_statistics(subject.vocabulary, self._texts[name])
            before = self._tokens.setdefault(name, figures["tokens"])
            if stage:
                figures["tokens_saved"] = 1 - figures["tokens"] / max(before, 1)
            self._emit(DomainFigures(stage=stage, domain=name, figures=figures))

    def score(self, stages: Sequence[int]) -> None:
        """Score what these stages still lack.

        Those with the source's body advance together, so that deltas come early. One with
        other weights in its body goes alone, since they take a while to swap in.
        """
        windows = {w for documents in self._windows.values() for d in documents for w in d}
        behind = [stage for stage in stages if not windows <= self._scores[stage].keys()]
        alone = [stage for stage in behind if self._subjects[stage].stand_ins]
        together = [stage for stage in behind if stage not in alone]
        for group in filter(None, [together, *([stage] for stage in alone)]):
            self._score_together(group)

    def time_generation(self) -> None:
        """An exported file is left out, as its speed is that of the engine that runs it."""
        subjects = {stage: s for stage, s in enumerate(self._subjects) if not s.stand_ins}
        for name, documents in self._texts.items():

            def progress(done: int, total: int, name: str = name) -> None:
                self._emit(Progress(label=f"timing generation on {name}", done=done, total=total))

            speeds = generation_speeds(subjects, documents, self._seed, progress)
            for stage, figures in speeds.items():
                self._emit(DomainFigures(stage=stage, domain=name, figures=figures))

    def _score_together(self, stages: list[int]) -> None:
        last = stages[-1]
        self._emit(Progress(stage=last, label="loading the weights"))
        decoders = {stage: Decoder(self._subjects[stage]) for stage in stages}
        device = decoders[last].device.type
        done, total = 0, sum(map(len, self._windows.values()))
        self._emit(Progress(stage=last, label="scoring documents", total=total))
        for documents in self._rounds(_LARGEST_ROUND.get(device, _LARGEST_ACCELERATOR_ROUND)):
            for stage in stages:
                scores = self._scores[stage]
                new = {w: name for name, windows in documents for w in windows if w not in scores}
                vocabulary = self._subjects[stage].vocabulary
                for window, predicted in zip(new, predict(decoders[stage], list(new)), strict=True):
                    scores[window] = summarize(vocabulary, self._is_new[stage], window, predicted)
                for name in dict.fromkeys(new.values()):
                    self._publish(stage, name)
            done += len(documents)
            self._emit(Progress(stage=last, label="scoring documents", done=done, total=total))
        for stage in stages:
            for name in self._windows:
                self._note_dropped(stage, name, self._publish(stage, name)["dropped_bytes"])

    def _rounds(self, largest: int) -> Iterator[list[tuple[str, list[str]]]]:
        """Documents from each domain in turn, so that all domains fill in together."""
        named = ([(name, windows) for windows in docs] for name, docs in self._windows.items())
        documents, size, limit = [], 0, _FIRST_ROUND
        for document in (document for turn in zip_longest(*named) for document in turn if document):
            documents.append(document)
            size += sum(map(len, document[1]))
            if size >= limit:
                yield documents
                documents, size, limit = [], 0, min(2 * limit, largest)
        if documents:
            yield documents

    def _publish(self, stage: int, name: str) -> Json:
        scores = self._scores[stage]
        ready = [windows for windows in self._windows[name] if all(w in scores for w in windows)]
        own, base = (
            np.array([np.sum([known[w] for w in windows], axis=0) for windows in ready])
            for known in (scores, self._scores[0])
        )
        total, base_total = Score(*own.sum(axis=0).tolist()), Score(*base.sum(axis=0).tolist())
        figures: Json = {
            "scored": len(ready),
            "bits_per_byte": total.bits / max(total.bytes, 1),
            "top1": total.correct / max(total.tokens, 1),
            "dropped_bytes": int(total.dropped_bytes),
        }
        if self._is_new[stage].any():
            figures["false_new_rate"] = total.false_new / max(total.tokens, 1)
            if total.new_tokens:
                figures["new_top1"] = total.new_correct / total.new_tokens
        if stage:
            figures["delta"] = figures["bits_per_byte"] - base_total.bits / max(base_total.bytes, 1)
            figures["interval"] = paired_interval(own[:, :2], base[:, :2], self._seed)
        self._emit(DomainFigures(stage=stage, domain=name, figures=figures))
        return figures

    def _note_dropped(self, stage: int, name: str, dropped: int) -> None:
        if dropped and (stage, name) not in self._noted:
            self._noted.add((stage, name))
            text = (
                f"The tokenizer drops {dropped:,} bytes of {name}. They are not counted as scored."
            )
            self._emit(Note(stage=stage, text=text))


def _new_rows(subject: Subject, first: Subject) -> NDArray[np.bool_]:
    is_new = np.zeros(subject.rows, np.bool_)
    if subject.vocabulary is not first.vocabulary:
        known, own = first.vocabulary.ids_by_bytes, subject.vocabulary.token_bytes[: subject.rows]
        is_new[: len(own)] = [data not in known for data in own]
    return is_new


def _fits(subject: Subject, window: str) -> bool:
    limit = subject.context_length
    return limit is None or len(subject.vocabulary.encode([window])[0]) <= limit
