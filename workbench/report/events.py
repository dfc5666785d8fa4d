"""All that a run says, as typed events. Stage 0 is the base model, and each step adds one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Outcome = Literal["done", "failed", "cancelled"]


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


class Place(_Event):
    """Where a stage stands in a study."""

    parent: int = 0
    variant: str = ""
    """Empty for a step that all variants share."""
    last: bool = False
    seed: int | None = None
    """None unless there are several seeds, and the stage depends on which."""


class Started(_Event):
    kind: Literal["started"] = "started"
    model: str
    stages: list[str]
    notes: list[str] = []
    """The recipe's own note on each stage."""
    keys: list[str] = []
    """What names each stage in the cache."""
    places: list[Place] = []
    """With none, each stage follows the one before."""
    versions: dict[str, str] = {}
    runtime: dict[str, str] = {}
    """The `device` and `dtype` of forward passes, if there are any."""


class Rekeyed(_Event):
    """A stage's files changed after the run was planned, so another key names it in the cache."""

    kind: Literal["rekeyed"] = "rekeyed"
    stage: int
    key: str


class Progress(_Event):
    kind: Literal["progress"] = "progress"
    stage: int | None = None
    """None for work that belongs to no stage, such as saving."""
    label: str
    done: int = 0
    total: int | None = None

    @classmethod
    def of_download(cls, name: str, done: int, total: int) -> "Progress":
        return cls(label=f"downloading {name}, in MB", done=done, total=total)


class Statistics(_Event):
    kind: Literal["statistics"] = "statistics"
    stage: int
    stats: dict[str, Any]


class DomainFigures(_Event):
    """Figures for one domain. Later ones replace earlier ones of the same name."""

    kind: Literal["domain"] = "domain"
    stage: int
    domain: str
    figures: dict[str, Any]


class RatioFigures(_Event):
    kind: Literal["ratio"] = "ratio"
    stage: int
    name: str
    figures: dict[str, Any]


class HitDocument(_Event):
    number: int
    before: float
    after: float
    """Its bits per byte."""
    parts: list[tuple[str, float]]
    """Its text, with the bits that each part gained."""


class WorstDocuments(_Event):
    kind: Literal["worst"] = "worst"
    stage: int
    domain: str
    against: int
    documents: list[HitDocument]


class Note(_Event):
    kind: Literal["note"] = "note"
    stage: int
    text: str


class Listing(_Event):
    """A table of a step's own, such as the verdict on each word."""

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
    kind: Literal["stage_done"] = "stage_done"
    stage: int
    seconds: float
    cached: bool = False


class FileSaved(_Event):
    """A step's file is about to join the run folder. This marks it as the run's own."""

    kind: Literal["file"] = "file"
    name: str
    stage: int | None = None
    """For a variant's model, the stage that it is."""


class Finished(_Event):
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
    | DomainFigures
    | RatioFigures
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
    return _EVENT.validate_json(line)
