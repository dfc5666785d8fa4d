"""Formats a report as rows of text, with a cell for each stage. Every table is drawn from these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from rich.text import Text

from workbench.common.files import Json
from workbench.report.display.text import megabytes, plain
from workbench.report.report import Report, verdict_of

VERDICT_STYLES = {
    "better": "green",
    "WORSE": "bold red",
    "same": "dim",
    "unclear": "yellow",
    "": "",
}
LEGENDS = {
    "bits per byte": "Lower is better. After each score stand its delta against the base, "
    "and half the width of that delta's 95% interval. A delta is unclear where that "
    "interval shows neither a change nor that there is none: score more documents.",
    "mean delta over seeds": "With the standard deviation between the seeds.",
    "group ratios": "One group's mean delta over another's, its 95% interval, and on which side of "
    "the threshold that lies. It is undefined where the divisor's interval holds zero.",
}
_MAX_SCRIPTS = 10

Baselines = list[int] | None
"""For each stage, the stage that it is compared with. None hides the changes."""
Format = Callable[[Any], str]
_count: Format = "{:,}".format
_percent: Format = "{:.1%}".format
_ratio: Format = "{:.2f}".format

_HEADLINE: dict[str, tuple[str, Format]] = {
    "vocab_size": ("tokens", _count),
    "size_bytes": ("size", megabytes),
}
_VOCABULARY: dict[str, tuple[str, Format]] = {
    "rows": ("rows", _count),
    "new_rows": ("new rows", _count),
    "merges": ("merges", _count),
    "specials": ("special tokens", _count),
    "unreachable": ("unreachable", _count),
    "missing_bytes": ("missing bytes", _count),
    "parameters": ("parameters", _count),
    "vocabulary_share": ("vocabulary share", _percent),
}
_BY_DOMAIN: dict[str, tuple[str, Format]] = {
    "fertility": ("tokens per word", _ratio),
    "top1": ("top-1 accuracy", _percent),
    "new_top1": ("top-1 on new tokens", _percent),
    "false_new_rate": ("false new tokens", "{:.2%}".format),
}
_MORE_BY_DOMAIN: dict[str, tuple[str, Format]] = {
    "tokens_saved": ("tokens saved", "{:z.1%}".format),
    "bytes_per_token": ("bytes per token", _ratio),
    "byte_fallback_rate": ("byte fallback", _percent),
    "vocabulary_used": ("vocabulary used", _percent),
}
_HISTOGRAMS = {"by_script": "tokens by script", "by_length": "tokens by bytes"}


@dataclass(frozen=True)
class Section:
    """A titled group of rows. Each row has a label, and a cell for each stage."""

    title: str
    rows: list[tuple[str, list[Text]]]
    by_domain: bool = False


def sections(
    report: Report, *, full: bool, stepwise: bool = False, changes: bool = True
) -> list[Section]:
    """Returns the sections that have results so far. Without `full`, only the main ones.

    Changes are relative to the base, or with `stepwise` to each stage's parent.
    """
    baselines = [stage.parent * stepwise for stage in report.stages] if changes else None
    return [section for section in _sections(report, full, baselines) if section.rows]


def _sections(report: Report, full: bool, baselines: Baselines) -> Iterator[Section]:
    stats = [stage.stats for stage in report.stages]
    names = dict.fromkeys(name for stage in report.stages for name in stage.domains)
    domains = {name: [stage.domains.get(name, {}) for stage in report.stages] for name in names}

    yield _section(
        "",
        [(label, _cells(stats, key, show, baselines)) for key, (label, show) in _HEADLINE.items()],
    )
    running = report.outcome == "running"
    scores = [
        (name, [score_cell(stage, running, any(baselines or ())) for stage in per_stage])
        for name, per_stage in domains.items()
    ]
    yield _section("bits per byte", scores, by_domain=True)
    if baselines:
        yield _section(
            "mean delta over seeds", [(name, _over_seeds(report, name)) for name in domains]
        )
    ratios = dict.fromkeys(name for stage in report.stages for name in stage.ratios)
    yield _section(
        "group ratios",
        [(name, [ratio_cell(s.ratios.get(name)) for s in report.stages]) for name in ratios],
    )
    yield from _metric_sections(domains, baselines)
    known = _HEADLINE | _VOCABULARY | _HISTOGRAMS
    step_keys = dict.fromkeys(key for stage in stats for key in stage if key not in known)
    yield _section(
        "step figures",
        [(key.replace("_", " "), _cells(stats, key, any_value)) for key in step_keys],
    )
    for key, (title, show) in (_BY_DOMAIN | (_MORE_BY_DOMAIN if full else {})).items():
        against = baselines if key == "fertility" else None
        rows = [(name, _cells(stages, key, show, against)) for name, stages in domains.items()]
        yield _section(title, rows, by_domain=True)
    yield _section(
        "bytes a second",
        [(name, list(map(speed_cell, per_stage))) for name, per_stage in domains.items()],
    )
    if full:
        yield _section(
            "vocabulary",
            [(label, _cells(stats, key, show)) for key, (label, show) in _VOCABULARY.items()],
        )
        for key, title in _HISTOGRAMS.items():
            counts = [stage.get(key, {}) for stage in stats]
            limit = _MAX_SCRIPTS if key == "by_script" else None
            bins = dict.fromkeys(name for stage in counts for name in list(stage)[:limit])
            yield _section(title, [(name, _cells(counts, name, _count)) for name in bins])


def _metric_sections(domains: dict[str, list[Json]], baselines: Baselines) -> Iterator[Section]:
    """Yields a section for each score of each metric plugin."""
    scores = dict.fromkeys(
        (metric, title)
        for stages in domains.values()
        for stage in stages
        for metric, values in stage.get("metrics", {}).items()
        for title in values
    )
    for metric, title in scores:
        rows = []
        for name, stages in domains.items():
            values = [stage.get("metrics", {}).get(metric, {}) for stage in stages]
            cells = _cells(values, title, any_value, baselines)
            for index, stage in enumerate(stages):
                if changes := stage.get("metric_changes", {}).get(metric, {}).get(title):
                    prefix = "step_" if any(baselines or ()) and "step_delta" in changes else ""
                    change = (changes[prefix + key] for key in ("delta", "interval", "verdict"))
                    cells[index] = _with_change(Text(f"{values[index][title]:,.3f}"), *change)
            rows.append((name, cells))
        yield _section(f"{metric}: {title}", rows, by_domain=True)


def _with_change(cell: Text, delta: float, interval: Sequence[float] | None, word: str) -> Text:
    """Appends a delta, its interval's half width and its verdict: ` +0.065 ±0.010 WORSE`."""
    word = _emphasized(word)
    cell.append(f" {delta:+z.3f}", VERDICT_STYLES[word])
    if interval:
        low, high = interval
        cell.append(f" ±{(high - low) / 2:.3f}", "dim")
    return cell.append(f" {word}", VERDICT_STYLES[word])


def _section(title: str, rows: list[tuple[str, list[Text]]], *, by_domain: bool = False) -> Section:
    """Builds a section from the rows that are not empty."""
    return Section(title, [(label, cells) for label, cells in rows if any(cells)], by_domain)


def _cells(stages: list[Json], key: str, show: Format, baselines: Baselines = None) -> list[Text]:
    """Formats `key` for each stage, with its relative change if `baselines` is given."""
    cells = [plain(show(stage[key]) if key in stage else "") for stage in stages]
    for cell, stage, other in list(zip(cells, stages, baselines or (), strict=False))[1:]:
        if key in stage and (before := stages[other].get(key)):
            cell.append(f" {stage[key] / before - 1:+z.1%}", "dim")
    return cells


def _over_seeds(report: Report, domain: str) -> list[Text]:
    """Returns the delta's mean and standard deviation over seeds, in the first seed's column."""
    series: dict[object, dict[int, float]] = {}
    for number, stage in enumerate(report.stages):
        metrics = stage.domains.get(domain, {})
        if stage.seed is not None and "delta" in metrics:
            position = (stage.variant, len(report.lineage(number)))
            series.setdefault(position, {})[number] = metrics["delta"]
    cells = [Text() for _ in report.stages]
    for deltas in series.values():
        if len(deltas) < 2:
            continue
        mean = fmean(deltas.values())
        spread = stdev(deltas.values())
        cells[min(deltas)].append(f"{mean:+z.3f}").append(f" ±{spread:.3f}", "dim")
    return cells


def ratio_cell(metrics: Json | None) -> Text:
    """Formats a group ratio, such as `1.43 (1.38 to 1.49) above 1.15`."""
    if not metrics or metrics["ratio"] is None:
        return Text("undefined" if metrics else "", "dim")
    cell = Text(f"{metrics['ratio']:.2f}")
    if metrics["interval"]:
        cell.append(" ({:.2f} to {:.2f})".format(*metrics["interval"]), "dim")
    side = metrics["verdict"].replace("unclear", "unclear against")
    return cell.append(f" {side} {metrics['threshold']:g}")


def any_value(value: object) -> str:
    """Formats a value of any type for a table cell."""
    if value is None:
        return ""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {any_value(member)}" for key, member in value.items())
    if isinstance(value, float):
        return f"{value:,.4f}"
    if type(value) is int:  # Not a bool.
        return f"{value:,}"
    return str(value)


def change_of(metrics: Json, stepwise: bool) -> tuple[float, tuple[float, float] | None] | None:
    """Returns the delta and its interval, if any. With `stepwise`, they are against the parent.

    A stage whose parent is the base has no separate `step_delta`.
    """
    prefix = "step_" if stepwise and "step_delta" in metrics else ""
    if "delta" not in metrics:
        return None
    return metrics[f"{prefix}delta"], metrics[f"{prefix}interval"]


def score_cell(metrics: Json, running: bool, stepwise: bool = False) -> Text:
    """Formats bits per byte, such as `1.071 +0.065 ±0.010 WORSE`. A partial score ends in `…`."""
    if "bits_per_byte" not in metrics:
        return Text("…" if metrics and running else "", "dim")
    cell = Text(f"{metrics['bits_per_byte']:.3f}")
    if change := change_of(metrics, stepwise):
        _with_change(cell, *change, verdict_of(*change))
    return cell.append("…" * (metrics["scored"] < metrics["documents"]), "dim")


def speed_cell(metrics: Json) -> Text:
    """Formats generation speed, such as `104 ±9 1.08x (1.05 to 1.11)`."""
    if "bytes_per_second" not in metrics:
        return Text()
    cell = Text(f"{metrics['bytes_per_second']:,.0f}")
    cell.append(f" ±{metrics['speed_spread']:,.0f}", "dim")
    if "speedup" in metrics:
        cell.append(f" {metrics['speedup']:.2f}x")
    if interval := metrics.get("speedup_interval"):
        cell.append(" ({:.2f} to {:.2f})".format(*interval), "dim")
    return cell


def verdict(delta: float, interval: tuple[float, float] | None) -> str:
    """Returns the verdict for display, with `WORSE` in capitals so that it stands out."""
    return _emphasized(verdict_of(delta, interval))


def _emphasized(word: str) -> str:
    """Capitalizes the one verdict that needs attention."""
    return word.replace("worse", "WORSE")


def columns(rows: list[Json]) -> list[str]:
    """Returns the column names of a step's table, in order of first appearance."""
    return list(dict.fromkeys(key for row in rows for key in row))


def remarks(report: Report) -> list[str]:
    """Returns the recipe's notes, the steps' messages, and the run's provenance."""
    notes = [f"{stage.label}: {stage.note}" for stage in report.stages if stage.note]
    return notes + messages(report) + provenance(report)


def provenance(report: Report) -> list[str]:
    """Returns lines on what the run saved, its software versions, and its device and dtype."""
    facts = {
        "Saved": report.outputs,
        "Made with": [f"{name} {version}" for name, version in report.versions.items()],
        "Computed on": list(report.runtime.values()),
    }
    return [f"{label}: {', '.join(names)}" for label, names in facts.items() if names]


def messages(report: Report) -> list[str]:
    """Returns every stage's messages, each prefixed with the stage's label."""
    return [f"{stage.label}: {message}" for stage in report.stages for message in stage.messages]
