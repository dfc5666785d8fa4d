"""A report as rows of text, with a cell for each stage. Every table is drawn from these."""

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
_MOST_SCRIPTS = 10

Since = list[int] | None
"""For each stage, the one that its changes count from."""
Format = Callable[[Any], str]
_count: Format = "{:,}".format
_share: Format = "{:.1%}".format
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
    "vocabulary_share": ("vocabulary share", _share),
}
_BY_DOMAIN: dict[str, tuple[str, Format]] = {
    "fertility": ("tokens per word", _ratio),
    "top1": ("top-1 accuracy", _share),
    "new_top1": ("top-1 on new tokens", _share),
    "false_new_rate": ("false new tokens", "{:.2%}".format),
}
_MORE_BY_DOMAIN: dict[str, tuple[str, Format]] = {
    "tokens_saved": ("tokens saved", "{:z.1%}".format),
    "bytes_per_token": ("bytes per token", _ratio),
    "byte_fallback_rate": ("byte fallback", _share),
    "vocabulary_used": ("vocabulary used", _share),
}
_HISTOGRAMS = {"by_script": "tokens by script", "by_length": "tokens by bytes"}


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[tuple[str, list[Text]]]
    by_domain: bool = False


def sections(
    report: Report, *, full: bool, stepwise: bool = False, changes: bool = True
) -> list[Section]:
    """The figures that are known so far. Without `full`, only those that guide a decision.

    Changes count from the base, or with `stepwise` from the stage before.
    """
    since = [stage.parent * stepwise for stage in report.stages] if changes else None
    return [section for section in _sections(report, full, since) if section.rows]


def _sections(report: Report, full: bool, since: Since) -> Iterator[Section]:
    stats = [stage.stats for stage in report.stages]
    names = dict.fromkeys(name for stage in report.stages for name in stage.domains)
    domains = {name: [stage.domains.get(name, {}) for stage in report.stages] for name in names}

    yield _section(
        "", [(label, _cells(stats, k, show, since)) for k, (label, show) in _HEADLINE.items()]
    )
    running = report.outcome == "running"
    scores = [
        (name, [score_cell(stage, running, any(since or ())) for stage in d])
        for name, d in domains.items()
    ]
    yield _section("bits per byte", scores, by_domain=True)
    if since:
        yield _section("mean delta over seeds", [(n, _over_seeds(report, n)) for n in domains])
    ratios = dict.fromkeys(name for stage in report.stages for name in stage.ratios)
    yield _section(
        "group ratios", [(n, [ratio_cell(s.ratios.get(n)) for s in report.stages]) for n in ratios]
    )
    yield from _metrics(domains, since)
    known = _HEADLINE | _VOCABULARY | _HISTOGRAMS
    own = dict.fromkeys(key for stage in stats for key in stage if key not in known)
    yield _section(
        "step figures", [(key.replace("_", " "), _cells(stats, key, any_value)) for key in own]
    )
    for key, (title, show) in (_BY_DOMAIN | (_MORE_BY_DOMAIN if full else {})).items():
        yield _section(
            title,
            [
                (n, _cells(d, key, show, since if key == "fertility" else None))
                for n, d in domains.items()
            ],
            by_domain=True,
        )
    yield _section("bytes a second", [(n, list(map(speed_cell, d))) for n, d in domains.items()])
    if full:
        yield _section(
            "vocabulary", [(label, _cells(stats, k, f)) for k, (label, f) in _VOCABULARY.items()]
        )
        for key, title in _HISTOGRAMS.items():
            counts = [stage.get(key, {}) for stage in stats]
            most = _MOST_SCRIPTS if key == "by_script" else None
            bins = dict.fromkeys(name for stage in counts for name in list(stage)[:most])
            yield _section(title, [(name, _cells(counts, name, _count)) for name in bins])


def _metrics(domains: dict[str, list[Json]], since: Since) -> Iterator[Section]:
    """A section for each score of each metric plugin."""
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
            cells = _cells(values, title, any_value, since)
            for index, stage in enumerate(stages):
                if changes := stage.get("metric_changes", {}).get(metric, {}).get(title):
                    prefix = "step_" if any(since or ()) and "step_delta" in changes else ""
                    change = (changes[prefix + key] for key in ("delta", "interval", "verdict"))
                    cells[index] = _with_change(Text(f"{values[index][title]:,.3f}"), *change)
            rows.append((name, cells))
        yield _section(f"{metric}: {title}", rows, by_domain=True)


def _with_change(cell: Text, delta: float, interval: Sequence[float] | None, word: str) -> Text:
    """Appends a delta, its interval's half width and its verdict: ` +0.065 ±0.010 WORSE`."""
    word = word.replace("worse", "WORSE")
    cell.append(f" {delta:+z.3f}", VERDICT_STYLES[word])
    if interval:
        low, high = interval
        cell.append(f" ±{(high - low) / 2:.3f}", "dim")
    return cell.append(f" {word}", VERDICT_STYLES[word])


def _section(title: str, rows: list[tuple[str, list[Text]]], *, by_domain: bool = False) -> Section:
    return Section(title, [(label, cells) for label, cells in rows if any(cells)], by_domain)


def _cells(stages: list[Json], key: str, show: Format, since: Since = None) -> list[Text]:
    cells = [plain(show(stage[key]) if key in stage else "") for stage in stages]
    for cell, stage, other in list(zip(cells, stages, since or (), strict=False))[1:]:
        if key in stage and (before := stages[other].get(key)):
            cell.append(f" {stage[key] / before - 1:+z.1%}", "dim")
    return cells


def _over_seeds(report: Report, domain: str) -> list[Text]:
    """Each figure stands in the column of its first seed."""
    series: dict[object, dict[int, float]] = {}
    for number, stage in enumerate(report.stages):
        if stage.seed is not None and "delta" in (figures := stage.domains.get(domain, {})):
            same = (stage.variant, len(report.lineage(number)))
            series.setdefault(same, {})[number] = figures["delta"]
    cells = [Text() for _ in report.stages]
    for deltas in (deltas for deltas in series.values() if len(deltas) > 1):
        mean = fmean(deltas.values())
        spread = stdev(deltas.values())
        cells[min(deltas)].append(f"{mean:+z.3f}").append(f" ±{spread:.3f}", "dim")
    return cells


def ratio_cell(figures: Json | None) -> Text:
    """Such as `1.43 (1.38 to 1.49) above 1.15`."""
    if not figures or figures["ratio"] is None:
        return Text("undefined" if figures else "", "dim")
    cell = Text(f"{figures['ratio']:.2f}")
    if figures["interval"]:
        cell.append(" ({:.2f} to {:.2f})".format(*figures["interval"]), "dim")
    side = figures["verdict"].replace("unclear", "unclear against")
    return cell.append(f" {side} {figures['threshold']:g}")


def any_value(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {any_value(member)}" for key, member in value.items())
    return (
        f"{value:,.4f}"
        if isinstance(value, float)
        else f"{value:,}"
        if type(value) is int
        else str(value)
    )


def change_of(figures: Json, stepwise: bool) -> tuple[float, tuple[float, float] | None] | None:
    """The delta and its interval. For the first step, the stage before is the base."""
    prefix = "step_" if stepwise and "step_delta" in figures else ""
    return (figures[f"{prefix}delta"], figures[f"{prefix}interval"]) if "delta" in figures else None


def score_cell(figures: Json, running: bool, stepwise: bool = False) -> Text:
    """Such as `1.071 +0.065 ±0.010 WORSE`. It ends in `…` while documents are still to come."""
    if "bits_per_byte" not in figures:
        return Text("…" if figures and running else "", "dim")
    cell = Text(f"{figures['bits_per_byte']:.3f}")
    if change := change_of(figures, stepwise):
        _with_change(cell, *change, verdict_of(*change))
    return cell.append("…" * (figures["scored"] < figures["documents"]), "dim")


def speed_cell(figures: Json) -> Text:
    """Such as `104 ±9 1.08x (1.05 to 1.11)`."""
    if "bytes_per_second" not in figures:
        return Text()
    cell = Text(f"{figures['bytes_per_second']:,.0f}")
    cell.append(f" ±{figures['speed_spread']:,.0f}", "dim")
    if "speedup" in figures:
        cell.append(f" {figures['speedup']:.2f}x")
    if interval := figures.get("speedup_interval"):
        cell.append(" ({:.2f} to {:.2f})".format(*interval), "dim")
    return cell


def verdict(delta: float, interval: tuple[float, float] | None) -> str:
    """The verdict as it is shown, with the one that needs attention in capitals."""
    return verdict_of(delta, interval).replace("worse", "WORSE")


def columns(rows: list[Json]) -> list[str]:
    """The columns of a step's own table."""
    return list(dict.fromkeys(key for row in rows for key in row))


def remarks(report: Report) -> list[str]:
    """The recipe's notes, what the steps said, and the run's provenance."""
    notes = [f"{stage.label}: {stage.note}" for stage in report.stages if stage.note]
    return notes + messages(report) + provenance(report)


def provenance(report: Report) -> list[str]:
    """What the run saved, and what it was made with."""
    facts = {
        "Saved": report.outputs,
        "Made with": [f"{name} {version}" for name, version in report.versions.items()],
        "Computed on": list(report.runtime.values()),
    }
    return [f"{label}: {', '.join(names)}" for label, names in facts.items() if names]


def messages(report: Report) -> list[str]:
    return [f"{stage.label}: {message}" for stage in report.stages for message in stage.messages]
