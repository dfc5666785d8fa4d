"""Runs the recipe's metric plugins on each stage, caches their results, and compares stages."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from workbench.common import cache
from workbench.common.errors import WorkbenchError, describe
from workbench.common.files import Json
from workbench.evaluation.bootstrap import Floats, compare, ratio_of_sums
from workbench.evaluation.settings import MetricEntry
from workbench.evaluation.texts import Texts
from workbench.model.subject import Subject, isolated
from workbench.plugin.fingerprint import fingerprint, input_stamps
from workbench.plugin.metric import Metric, MetricContext, PerItem
from workbench.plugin.registry import credit
from workbench.report.events import Event, Progress
from workbench.runtime import distributed

Scores = dict[str, Floats]
"""By title: each item's value and weight, `[items, 2]`, or a single number, `[]`."""


class MetricScores:
    """Holds every stage's results, so that later stages can be paired with them."""

    def __init__(
        self, entries: Sequence[MetricEntry], texts: Texts, seed: int, emit: Callable[[Event], None]
    ) -> None:
        self._entries = entries
        self._texts = texts
        self._seed = seed
        self._emit = emit
        self._scores: dict[tuple[int, str, str], Scores] = {}
        """By stage, domain and metric."""

    def measure(self, stage: int, subject: Subject, key: str) -> None:
        """Runs every metric on every domain. `key` identifies the stage and the runtime."""
        for entry in self._entries:
            for domain in self._texts:
                work = partial(self._cached, entry, stage, domain, subject, key)
                self._scores[stage, domain, entry.metric.name] = distributed.from_leader(work)

    def report(self, stage: int, parent: int, domain: str) -> Json:
        """Returns a domain's `metrics` and `metric_changes`, in the format of `report.json`."""
        values: Json = {}
        changes: Json = {}
        for metric in (entry.metric for entry in self._entries):
            scores = self._scores[stage, domain, metric.name]
            values[metric.name] = {
                title: ratio_of_sums(items) if items.ndim else float(items)
                for title, items in scores.items()
            }
            for title in scores if stage else ():
                change = self._change(metric, domain, title, stage, 0)
                if parent:
                    stepwise = self._change(metric, domain, title, stage, parent)
                    change |= {f"step_{name}": value for name, value in stepwise.items()}
                if change:
                    changes.setdefault(metric.name, {})[title] = change
        parts = {"metrics": values, "metric_changes": changes}
        return {name: part for name, part in parts.items() if part}

    def _change(
        self, metric: type[Metric], domain: str, title: str, stage: int, other: int
    ) -> Json:
        """Compares one score between two stages. Returns {} unless both have per-item values."""
        after = self._scores[stage, domain, metric.name][title]
        before = self._scores[other, domain, metric.name].get(title)
        if before is None or not (after.ndim and before.ndim):
            return {}
        if len(after) != len(before):
            raise WorkbenchError(
                f"Metric {metric.name}{credit(metric)}: '{title}' has {len(before):,} items at one "
                f"stage and {len(after):,} at another, so they cannot be paired."
            )
        return compare(after, before, self._seed, metric.higher_is_better, metric.negligible)

    def _cached(
        self, entry: MetricEntry, stage: int, domain: str, subject: Subject, stage_key: str
    ) -> Scores:
        """Returns a metric's scores from the cache, or else computes them and caches them."""
        inputs = input_stamps(entry.options)
        plugin = fingerprint(entry.metric, entry.options, inputs)
        key = cache.digest("metric", stage_key, plugin, domain, self._texts[domain], self._seed)
        if entry.metric.cacheable and (arrays := cache.read(key)):
            return {title: arrays[str(i)] for i, title in enumerate(arrays["titles"].tolist())}
        scores = self._run(entry, stage, domain, subject)
        per_item = all(items.ndim for items in scores.values())
        if entry.metric.cacheable and per_item and inputs == input_stamps(entry.options):
            subject.checkpoint.check_unchanged()
            arrays = {str(i): items for i, items in enumerate(scores.values())}
            cache.write(key, arrays | {"titles": np.array(list(scores))})
        return scores

    def _run(self, entry: MetricEntry, stage: int, domain: str, subject: Subject) -> Scores:
        """Runs a metric on an isolated copy of the subject, and names the plugin in any error."""

        def progress(done: int, total: int) -> None:
            label = f"measuring {entry.metric.name} on {domain}"
            self._emit(Progress(stage=stage, label=label, done=done, total=total))

        progress(0, 0)
        try:
            metric = entry.metric()
            # A metric may already use these names for something else, so never overwrite them.
            given = {
                "options": entry.options,
                "context": MetricContext(domain, self._seed, progress),
            }
            for name, value in given.items():
                if not hasattr(metric, name):
                    setattr(metric, name, value)
            with isolated(subject) as copy:
                return _as_arrays(metric.measure(copy, tuple(self._texts[domain])))
        except Exception as error:
            where = f"Metric {entry.metric.name}{credit(entry.metric)}"
            raise WorkbenchError(f"{where}: {describe(error)}") from error


def _as_arrays(measured: Mapping[str, float | PerItem]) -> Scores:
    """Validates what a metric returned, and converts it to arrays."""
    scores: Scores = {}
    for title, score in measured.items():
        if not isinstance(score, PerItem):
            scores[str(title)] = np.array(float(score))
            continue
        values = np.array(list(map(float, score.values)))
        if score.weights is None:
            weights = np.ones(len(values))
        else:
            weights = np.array(list(map(float, score.weights)))
        if not len(values) or len(values) != len(weights):
            raise WorkbenchError(f"'{title}' has {len(values)} values and {len(weights)} weights.")
        items = np.stack([values, weights], axis=1)  # [items, 2]
        if not np.isfinite(items).all() or weights.min() < 0:
            raise WorkbenchError(
                f"'{title}' has a negative weight, or a number that is not finite."
            )
        scores[str(title)] = items
    return scores
