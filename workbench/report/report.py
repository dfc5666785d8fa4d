"""Builds a report from a run's events. The app, the progress display and report files show it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from workbench.report import events

NEGLIGIBLE_DELTA = 0.001
"""The smallest change in bits per byte that counts as better or worse. Chosen by hand."""


def verdict_of(
    delta: float,
    interval: Sequence[float] | None,
    higher_is_better: bool = False,
    negligible: float = NEGLIGIBLE_DELTA,
) -> str:
    """Classifies a delta by its interval as `better`, `worse`, `same` or `unclear`.

    It is `same` if the whole interval is negligible.
    """
    if interval is None:
        return "unclear"
    low, high = interval
    if max(-low, high) < negligible:
        return "same"
    if low <= 0 <= high or abs(delta) < negligible:
        return "unclear"
    return "better" if (delta > 0) == higher_is_better else "worse"


class Stage(BaseModel):
    """All that is known about one stage: the base model, or the result of a step."""

    model_config = ConfigDict(frozen=True)

    step: str
    parent: int = 0
    variant: str = ""
    last: bool = Field(default=False, exclude=True)
    seed: int | None = None
    """See `events.StagePosition`."""
    saved: str | None = None
    """In a study with variants, the name of the folder that holds this stage's model."""
    note: str = ""
    seconds: float | None = None
    """None until the stage is done."""
    cached: bool = False
    stats: dict[str, Any] = {}
    domains: dict[str, dict[str, Any]] = {}
    ratios: dict[str, dict[str, Any]] = {}
    messages: list[str] = []
    tables: dict[str, list[dict[str, Any]]] = {}
    curves: dict[str, list[tuple[float, float]]] = {}
    worst: dict[tuple[str, int], list[events.RegressedDocument]] = Field(default={}, exclude=True)
    """By domain, and the stage that they are compared with."""

    @property
    def label(self) -> str:
        """The name to display. A variant's last stage is shown under the variant's name."""
        step = "" if self.variant and self.last else self.step
        seed = "" if self.seed is None else f"seed {self.seed}"
        return " ".join(filter(None, (self.variant, step, seed)))


class Report(BaseModel):
    """The state of a run. Its JSON form is `report.json`."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    model: str = ""
    versions: dict[str, str] = {}
    """Of the workbench, its libraries, and each plugin that the run used."""
    runtime: dict[str, str] = {}
    """The `device` and `dtype` of forward passes, if there were any."""
    outcome: events.Outcome | Literal["running", "died"] = "running"
    error: str | None = None
    saved: str | None = None
    files: list[str] = []
    """What the steps wrote into the run folder."""
    stages: list[Stage] = []
    keys: list[str] = Field(default=[], exclude=True)
    progress: events.Progress | None = Field(default=None, exclude=True)

    def lineage(self, number: int) -> list[int]:
        """Returns the numbers of the stages from the base to this one."""
        return [*self.lineage(self.stages[number].parent), number] if number else [0]

    def chain(self, number: int) -> list[Stage]:
        """Returns the stages from the base to this one."""
        return [self.stages[index] for index in self.lineage(number)]

    @property
    def result(self) -> int | None:
        """The stage that is saved as `model/`, or None if variants are saved under their names."""
        if any(stage.saved for stage in self.stages):
            return None
        return next((n for n, stage in enumerate(self.stages) if stage.last), len(self.stages) - 1)

    @property
    def outputs(self) -> list[str]:
        """The names of the saved models and files."""
        model = [Path(self.saved).name] if self.saved else []
        return list(dict.fromkeys([*model, *self.files]))


def fold(report: Report, event: events.Event) -> Report:
    """Returns a new report that includes one more event."""
    match event:
        case events.Started():
            notes = dict(enumerate(event.notes))
            linear = [events.StagePosition(parent=max(i - 1, 0)) for i in range(len(event.stages))]
            positions = event.places or linear
            stages = [
                Stage(step=step, note=notes.get(i, ""), **dict(positions[i]))
                for i, step in enumerate(event.stages)
            ]
            return Report(
                model=event.model,
                versions=event.versions,
                runtime=event.runtime,
                stages=stages,
                keys=event.keys,
            )
        case events.Rekeyed():
            keys = [event.key if n == event.stage else key for n, key in enumerate(report.keys)]
            return report.model_copy(update={"keys": keys})
        case events.Progress():
            return report.model_copy(update={"progress": event})
        case events.FileSaved():
            stages = [
                stage.model_copy(update={"saved": event.name}) if number == event.stage else stage
                for number, stage in enumerate(report.stages)
            ]
            return report.model_copy(
                update={"files": [*report.files, event.name], "stages": stages}
            )
        case events.Finished():
            return report.model_copy(update=event.model_dump(exclude={"kind"}) | {"progress": None})
    # Every other event updates a single stage.
    stages = list(report.stages)
    stage = stages[event.stage]
    change: dict[str, Any]
    match event:
        case events.Statistics():
            change = {"stats": stage.stats | event.stats}
        case events.DomainScores():
            metrics = stage.domains.get(event.domain, {}) | event.figures
            change = {"domains": stage.domains | {event.domain: metrics}}
        case events.RatioScores():
            change = {"ratios": stage.ratios | {event.name: event.figures}}
        case events.Note():
            change = {"messages": [*stage.messages, event.text]}
        case events.Listing():
            change = {"tables": stage.tables | {event.title: event.rows}}
        case events.Point():
            points = [*stage.curves.get(event.curve, ()), (event.x, event.y)]
            change = {"curves": stage.curves | {event.curve: points}}
        case events.StageDone():
            change = {"seconds": event.seconds, "cached": event.cached}
        case events.WorstDocuments():
            change = {"worst": stage.worst | {(event.domain, event.against): event.documents}}
    stages[event.stage] = stage.model_copy(update=change)
    return report.model_copy(update={"stages": stages})
