"""Scoring stages on the same windows of text, round by round, and telling what is known so far."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

from workbench.common.cache import digest
from workbench.common.files import Json
from workbench.evaluation.bootstrap import compare, group_ratio
from workbench.evaluation.metrics import MetricScores
from workbench.evaluation.scored import Document, Scored
from workbench.evaluation.settings import EvalSettings, Ratio
from workbench.evaluation.texts import Texts, cut, halve_to_fit
from workbench.model.subject import Subject
from workbench.report.events import (
    DomainFigures,
    Event,
    Note,
    Progress,
    RatioFigures,
    WorstDocuments,
)
from workbench.runtime import distributed
from workbench.runtime.settings import active_runtime
from workbench.tokenizer.statistics import text_statistics

# Rounds start small, so that first figures come at once, and grow to fill batches.
_FIRST_ROUND = 1 << 9
_GROWTH = 4
_LARGEST_ROUND = {"cpu": 1 << 16}
_LARGEST_ACCELERATOR_ROUND = 1 << 18


class Comparison:
    def __init__(
        self, texts: Texts, settings: EvalSettings, seed: int, emit: Callable[[Event], None]
    ) -> None:
        self._texts = texts
        self._settings = settings
        self._seed = seed
        self._emit = emit
        window = settings.window
        self._windows = {name: [list(cut(d, window)) for d in docs] for name, docs in texts.items()}
        self._stages: list[Scored] = []
        self._parents: list[int] = []
        self._exports: set[int] = set()
        self._metrics = MetricScores(settings.metrics, texts, seed, emit)
        self._tokens: dict[str, int] = {}
        self._noted: set[tuple[int, str]] = set()
        self._told: set[int] = set()
        """The stages whose figures stand, on the windows as they are cut now."""

    def add(self, subject: Subject, key: str, parent: int, *, is_export: bool = False) -> None:
        """Add a stage. A window too long for its context is cut again, for every stage."""
        from workbench.runtime import device

        stage = len(self._stages)
        self._parents.append(parent)
        if is_export:
            self._exports.add(stage)
        key = digest(key, device.fingerprint(active_runtime()))
        self._stages.append(Scored(subject, key, self._stages[0].subject if stage else subject))
        fits = partial(_fits, subject)
        self._metrics.measure(stage, subject, key)
        for name, documents in self._windows.items():
            for windows in documents:
                parts = [part for window in windows for part in halve_to_fit(window, fits)]
                if parts != windows:
                    windows[:] = parts
                    self._told.clear()
            figures = text_statistics(subject.vocabulary, self._texts[name])
            before = self._tokens.setdefault(name, figures["tokens"])
            if stage:
                figures["tokens_saved"] = 1 - figures["tokens"] / max(before, 1)
            figures |= self._metrics.report(stage, parent, name)
            self._emit(DomainFigures(stage=stage, domain=name, figures=figures))

    def score(self, stages: Sequence[int]) -> None:
        """Score what these stages still lack.

        Those with the source's body advance together, so that deltas come early. One with
        other weights in its body goes alone, since they take a while to swap in.
        """
        behind = [stage for stage in stages if stage not in self._told]
        alone = [stage for stage in behind if not self._stages[stage].subject.has_source_body]
        together = [stage for stage in behind if stage not in alone]
        for group in filter(None, [together, *([stage] for stage in alone)]):
            try:
                self._predict(group)
            finally:  # What a stopped run has scored serves the next one.
                for stage in group:
                    self._stages[stage].save()
        for stage in behind:
            figures = {name: self._conclude(stage, name) for name in self._windows}
            if unmet := [name for name in figures if figures[name].get("new_tokens_seen") == 0]:
                text = (
                    f"No new token occurs in {', '.join(unmet)}, so those scores do not test any."
                )
                self._note_once(stage, text)
            for ratio in self._settings.ratios if stage else ():
                self._tell_ratio(stage, ratio)
        self._told.update(behind)

    def time_generation(self) -> None:
        """An exported file is left out, as its speed is that of the engine that runs it."""
        from workbench.evaluation.speed import generation_speeds

        subjects = {n: s.subject for n, s in enumerate(self._stages) if n not in self._exports}
        for name, documents in self._texts.items():

            def progress(done: int, total: int, name: str = name) -> None:
                self._emit(Progress(label=f"timing generation on {name}", done=done, total=total))

            timing = partial(generation_speeds, subjects, documents, self._seed, progress)
            for stage, figures in distributed.from_leader(timing).items():
                self._emit(DomainFigures(stage=stage, domain=name, figures=figures))

    def _predict(self, stages: list[int]) -> None:
        documents = [document for domain in self._windows.values() for document in domain]
        lacking = [n for n in stages if not all(map(self._stages[n].has, documents))]
        if not lacking:
            return
        last = stages[-1]
        self._emit(Progress(stage=last, label="loading the weights"))
        from workbench.evaluation.scoring import predict
        from workbench.model.forward.decoder import Decoder

        decoders = {stage: Decoder(self._stages[stage].subject) for stage in lacking}
        largest = _LARGEST_ROUND.get(decoders[lacking[0]].device.type, _LARGEST_ACCELERATOR_ROUND)
        done = 0
        total = len(documents)
        self._emit(Progress(stage=last, label="scoring documents", total=total))
        for turn in self._rounds(largest * distributed.world_size()):
            for stage, decoder in decoders.items():
                known = self._stages[stage].known
                new = list({w: None for _, windows in turn for w in windows if w not in known})
                for window, predictions in zip(new, predict(decoder, new), strict=True):
                    known[window] = predictions
            for stage in stages:
                for name in dict(turn):
                    self._publish(stage, name)
            done += len(turn)
            self._emit(Progress(stage=last, label="scoring documents", done=done, total=total))

    def _rounds(self, largest: int) -> Iterator[list[tuple[str, Document]]]:
        """Documents from each domain in turn, so that all domains fill in together."""
        named = ([(name, windows) for windows in docs] for name, docs in self._windows.items())
        documents = []
        size = 0
        limit = _FIRST_ROUND
        for document in (document for turn in zip_longest(*named) for document in turn if document):
            documents.append(document)
            size += sum(map(len, document[1]))
            if size >= limit:
                yield documents
                documents = []
                size = 0
                limit = min(_GROWTH * limit, largest)
        if documents:
            yield documents

    def _publish(self, stage: int, name: str) -> Json:
        own, base, previous = (self._stages[n] for n in (stage, 0, self._parents[stage]))
        ready = [d for d in self._windows[name] if own.has(d) and base.has(d)]
        figures = own.figures(ready)
        if stage:
            figures |= compare(*own.paired(base, ready), self._seed)
        if previous is not base and all(map(previous.has, ready)):
            change = compare(*own.paired(previous, ready), self._seed)
            figures |= {f"step_{key}": value for key, value in change.items()}
        self._emit(DomainFigures(stage=stage, domain=name, figures=figures))
        return figures

    def _note_once(self, stage: int, text: str) -> None:
        if (stage, text) not in self._noted:
            self._noted.add((stage, text))
            self._emit(Note(stage=stage, text=text))

    def _conclude(self, stage: int, name: str) -> Json:
        figures = self._publish(stage, name)
        if dropped := figures["dropped_bytes"]:
            text = f"The tokenizer drops {dropped:,} bytes of {name}. They earn it no credit."
            self._note_once(stage, text)
        for other in sorted({0, self._parents[stage]}) if stage else ():
            worst = self._stages[stage].worst(self._stages[other], self._windows[name])
            self._emit(WorstDocuments(stage=stage, domain=name, against=other, documents=worst))
        return figures

    def _tell_ratio(self, stage: int, ratio: Ratio) -> None:
        own = self._stages[stage]
        base = self._stages[0]
        domains = self._settings.domains.items()
        above, below = (
            [own.paired(base, self._windows[name]) for name, d in domains if d.group == group]
            for group in (ratio.of, ratio.over)
        )
        figures = group_ratio(above, below, ratio.threshold, self._seed)
        self._emit(RatioFigures(stage=stage, name=f"{ratio.of} / {ratio.over}", figures=figures))


def _fits(subject: Subject, window: str) -> bool:
    limit = subject.context_length
    return limit is None or len(subject.vocabulary.encode([window])[0]) <= limit
