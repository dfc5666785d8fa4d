"""Defines the events that a run emits. Stage 0 is the base model, and each step adds a stage.

Events are stored in the run folder, so their field names and `kind` values must not change.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Outcome = Literal["done", "failed", "cancelled"]


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class StagePosition(_Event):
    """A stage's position in the tree of a study."""

    parent: int = 0
    variant: str = ""
    """Empty for a step that all variants share."""
    last: bool = False
    """Whether the stage ends its chain of steps."""
    seed: int | None = None
    """None unless there are several seeds and the stage depends on the seed."""


class Started(_Event):
    """The first event of a run, which lists its stages."""

    kind: Literal["started"] = "started"
    model: str
    stages: list[str]
    notes: list[str] = []
    """The recipe's note on each stage."""
    keys: list[str] = []
    """Each stage's cache key."""
    places: list[StagePosition] = []
    """If empty, each stage's parent is the stage before it."""
    versions: dict[str, str] = {}
    runtime: dict[str, str] = {}
    """The `device` and `dtype` of forward passes, if there are any."""


class Rekeyed(_Event):
    """A stage has a new cache key, because its input files changed after the run was planned."""

    kind: Literal["rekeyed"] = "rekeyed"
    stage: int
    key: str


class Progress(_Event):
    """How far the current task is."""

    kind: Literal["progress"] = "progress"
    stage: int | None = None
    """None for work that belongs to no stage, such as saving."""
    label: str
    done: int = 0
    total: int | None = None

    @classmethod
    def of_download(cls, name: str, done: int, total: int) -> "Progress":
        """Returns the progress of a download. `done` and `total` are in megabytes."""
        return cls(label=f"downloading {name}, in MB", done=done, total=total)


class Statistics(_Event):
    """Statistics of a stage. Later values replace earlier ones of the same name."""

    kind: Literal["statistics"] = "statistics"
    stage: int
    stats: dict[str, Any]


class DomainScores(_Event):
    """A stage's metrics on one domain. Later values replace earlier ones of the same name."""

    kind: Literal["domain"] = "domain"
    stage: int
    domain: str
    figures: dict[str, Any]


class RatioScores(_Event):
    """A stage's ratio between the mean deltas of two groups of domains."""

    kind: Literal["ratio"] = "ratio"
    stage: int
    name: str
    figures: dict[str, Any]


class RegressedDocument(_Event):
    """One of the documents whose loss rose most."""

    number: int
    before: float
    after: float
    """`before` and `after` are its bits per byte."""
    parts: list[tuple[str, float]]
    """Its text in parts, each with its increase in loss in bits."""


class WorstDocuments(_Event):
    """The documents of a domain whose loss rose most, compared with the stage `against`."""

    kind: Literal["worst"] = "worst"
    stage: int
    domain: str
    against: int
    documents: list[RegressedDocument]


class Note(_Event):
    """A message for the user about a stage."""

    kind: Literal["note"] = "note"
    stage: int
    text: str


class Listing(_Event):
    """A table that a step reports, such as the verdict on each word."""

    kind: Literal["listing"] = "listing"
    stage: int
    title: str
    rows: list[dict[str, Any]]


class Point(_Event):
    """One more point of a curve, such as the loss while training."""

    kind: Literal["point"] = "point"
    stage: int
    curve: str
    x: float
    y: float


class StageDone(_Event):
    """A stage was computed, or loaded from the cache."""

    kind: Literal["stage_done"] = "stage_done"
    stage: int
    seconds: float
    cached: bool = False


class FileSaved(_Event):
    """A step's file is about to be moved into the run folder. This records that the run made it."""

    kind: Literal["file"] = "file"
    name: str
    stage: int | None = None
    """For a variant's model, the stage that was saved."""


class Finished(_Event):
    """The last event of a run."""

    kind: Literal["finished"] = "finished"
    outcome: Outcome
    error: str | None = None
    saved: str | None = None
    """The folder of the saved model."""


Event = (
    Started
    | Rekeyed
    | Progress
    | Statistics
    | DomainScores
    | RatioScores
    | WorstDocuments
    | Note
    | Listing
    | Point
    | StageDone
    | FileSaved
    | Finished
)
_EVENT: TypeAdapter[Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="kind")], config=ConfigDict(defer_build=True)
)


def parse_event(line: bytes) -> Event:
    """Parses one line of JSON into the event that its `kind` names."""
    return _EVENT.validate_json(line)
