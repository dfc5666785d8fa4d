"""Scores stages on the same windows of text in rounds, and emits the results after each round."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest

from workbench.common.cache import digest
from workbench.common.files import Json
from workbench.evaluation.bootstrap import compare, group_ratio
from workbench.evaluation.metrics import MetricScores
from workbench.evaluation.scored import Document, StageScores
from workbench.evaluation.settings import EvalSettings, Ratio
from workbench.evaluation.texts import Texts, cut, halve_to_fit
from workbench.model.subject import Subject
from workbench.report.events import (
    DomainScores,
    Event,
    Note,
    Progress,
    RatioScores,
    WorstDocuments,
)
from workbench.runtime import distributed
from workbench.runtime.settings import active_runtime
from workbench.tokenizer.statistics import text_statistics

# Round sizes in characters, chosen by hand. Rounds start small, so that the first results come at
# once, and grow to fill batches.
_FIRST_ROUND = 1 << 9
_GROWTH = 4
_LARGEST_ROUND = {"cpu": 1 << 16}
_LARGEST_ACCELERATOR_ROUND = 1 << 18


class Comparison:
    """Scores the stages of a run and compares each with the base and with its parent."""

    def __init__(
        self, texts: Texts, settings: EvalSettings, seed: int, emit: Callable[[Event], None]
    ) -> None:
        self._texts = texts
        self._settings = settings
        self._seed = seed
        self._emit = emit
        window = settings.window
        self._windows = {name: [list(cut(d, window)) for d in docs] for name, docs in texts.items()}
        self._stages: list[StageScores] = []
        self._parents: list[int] = []
        self._exports: set[int] = set()
        self._metrics = MetricScores(settings.metrics, texts, seed, emit)
        self._tokens: dict[str, int] = {}
        self._noted: set[tuple[int, str]] = set()
        self._finished: set[int] = set()
        """The stages whose final metrics were emitted, for the windows as they are now cut."""

    def add(self, subject: Subject, key: str, parent: int, *, is_export: bool = False) -> None:
        """Adds a stage, and emits its tokenizer statistics and plugin metrics.

        A window that exceeds this stage's context length is split, for every stage.
        """
        from workbench.runtime import device

        stage = len(self._stages)
        self._parents.append(parent)
        if is_export:
            self._exports.add(stage)
        key = digest(key, device.fingerprint(active_runtime()))
        base = self._stages[0].subject if stage else subject
        self._stages.append(StageScores(subject, key, base))
        fits = partial(_fits, subject)
        self._metrics.measure(stage, subject, key)
        for name, documents in self._windows.items():
            for windows in documents:
                parts = [part for window in windows for part in halve_to_fit(window, fits)]
                if parts != windows:
                    windows[:] = parts
                    self._finished.clear()
            metrics = text_statistics(subject.vocabulary, self._texts[name])
            before = self._tokens.setdefault(name, metrics["tokens"])
            if stage:
                metrics["tokens_saved"] = 1 - metrics["tokens"] / max(before, 1)
            metrics |= self._metrics.report(stage, parent, name)
            self._emit(DomainScores(stage=stage, domain=name, figures=metrics))

    def score(self, stages: Sequence[int]) -> None:
        """Scores the documents that these stages have not scored yet.

        Stages that share the source's transformer body advance together, so that deltas come early.
        A stage with other body weights is scored alone, since swapping them in is slow.
        """
        pending = [stage for stage in stages if stage not in self._finished]
        alone = [stage for stage in pending if not self._stages[stage].subject.has_source_body]
        together = [stage for stage in pending if stage not in alone]
        for group in filter(None, [together, *([stage] for stage in alone)]):
            try:
                self._predict(group)
            finally:  # The next run reuses what an interrupted one has scored.
                for stage in group:
                    self._stages[stage].save()
        for stage in pending:
            metrics = {name: self._finish_domain(stage, name) for name in self._windows}
            untested = [name for name in metrics if metrics[name].get("new_tokens_seen") == 0]
            if untested:
                names = ", ".join(untested)
                text = f"No new token occurs in {names}, so those scores do not test any."
                self._note_once(stage, text)
            for ratio in self._settings.ratios if stage else ():
                self._emit_ratio(stage, ratio)
        self._finished.update(pending)

    def time_generation(self) -> None:
        """Measures generation speed. Skips exports, whose speed depends on the inference engine."""
        from workbench.evaluation.speed import generation_speeds

        subjects = {n: s.subject for n, s in enumerate(self._stages) if n not in self._exports}
        for name, documents in self._texts.items():

            def progress(done: int, total: int, name: str = name) -> None:
                self._emit(Progress(label=f"timing generation on {name}", done=done, total=total))

            timing = partial(generation_speeds, subjects, documents, self._seed, progress)
            for stage, metrics in distributed.from_leader(timing).items():
                self._emit(DomainScores(stage=stage, domain=name, figures=metrics))

    def _predict(self, stages: list[int]) -> None:
        """Predicts the missing windows round by round, and emits running metrics after each."""
        documents = [document for domain in self._windows.values() for document in domain]
        incomplete = [n for n in stages if not all(map(self._stages[n].has, documents))]
        if not incomplete:
            return
        last = stages[-1]
        self._emit(Progress(stage=last, label="loading the weights"))
        from workbench.evaluation.scoring import predict
        from workbench.model.forward.decoder import Decoder

        decoders = {stage: Decoder(self._stages[stage].subject) for stage in incomplete}
        device_type = decoders[incomplete[0]].device.type
        largest = _LARGEST_ROUND.get(device_type, _LARGEST_ACCELERATOR_ROUND)
        done = 0
        total = len(documents)
        self._emit(Progress(stage=last, label="scoring documents", total=total))
        for documents_in_round in self._rounds(largest * distributed.world_size()):
            windows = dict.fromkeys(w for _, document in documents_in_round for w in document)
            for stage, decoder in decoders.items():
                predictions = self._stages[stage].predictions
                new = [window for window in windows if window not in predictions]
                for window, predicted in zip(new, predict(decoder, new), strict=True):
                    predictions[window] = predicted
            for stage in stages:
                for name in dict(documents_in_round):
                    self._emit_metrics(stage, name)
            done += len(documents_in_round)
            self._emit(Progress(stage=last, label="scoring documents", done=done, total=total))

    def _rounds(self, largest: int) -> Iterator[list[tuple[str, Document]]]:
        """Yields growing rounds of (domain, document), interleaved so domains advance together."""
        named = ([(name, windows) for windows in docs] for name, docs in self._windows.items())
        documents = []
        size = 0
        limit = _FIRST_ROUND
        interleaved = chain.from_iterable(zip_longest(*named))
        for document in filter(None, interleaved):
            documents.append(document)
            size += sum(map(len, document[1]))
            if size >= limit:
                yield documents
                documents = []
                size = 0
                limit = min(_GROWTH * limit, largest)
        if documents:
            yield documents

    def _emit_metrics(self, stage: int, name: str) -> Json:
        """Emits and returns a domain's metrics, over the documents that are scored so far."""
        current = self._stages[stage]
        base = self._stages[0]
        previous = self._stages[self._parents[stage]]
        ready = [d for d in self._windows[name] if current.has(d) and base.has(d)]
        metrics = current.metrics(ready)
        if stage:
            metrics |= compare(*current.paired(base, ready), self._seed)
        if previous is not base and all(map(previous.has, ready)):
            change = compare(*current.paired(previous, ready), self._seed)
            metrics |= {f"step_{key}": value for key, value in change.items()}
        self._emit(DomainScores(stage=stage, domain=name, figures=metrics))
        return metrics

    def _note_once(self, stage: int, text: str) -> None:
        if (stage, text) not in self._noted:
            self._noted.add((stage, text))
            self._emit(Note(stage=stage, text=text))

    def _finish_domain(self, stage: int, name: str) -> Json:
        """Emits a domain's final metrics and its worst documents, and returns the metrics."""
        metrics = self._emit_metrics(stage, name)
        if dropped := metrics["dropped_bytes"]:
            text = f"The tokenizer drops {dropped:,} bytes of {name}. They earn it no credit."
            self._note_once(stage, text)
        for other in sorted({0, self._parents[stage]}) if stage else ():
            worst = self._stages[stage].worst(self._stages[other], self._windows[name])
            self._emit(WorstDocuments(stage=stage, domain=name, against=other, documents=worst))
        return metrics

    def _emit_ratio(self, stage: int, ratio: Ratio) -> None:
        current = self._stages[stage]
        base = self._stages[0]
        domains = self._settings.domains.items()
        above, below = (
            [current.paired(base, self._windows[name]) for name, d in domains if d.group == group]
            for group in (ratio.of, ratio.over)
        )
        metrics = group_ratio(above, below, ratio.threshold, self._seed)
        self._emit(RatioScores(stage=stage, name=f"{ratio.of} / {ratio.over}", figures=metrics))


def _fits(subject: Subject, window: str) -> bool:
    """Returns whether the window fits the model's context length."""
    limit = subject.context_length
    return limit is None or len(subject.vocabulary.encode([window])[0]) <= limit
