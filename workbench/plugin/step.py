"""Defines `Step`, the `Context` that it runs in, and the marker for a plugin's hooks."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pluggy
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from workbench.data.corpus import Corpus
from workbench.data.overlap import Overlap
from workbench.report.events import Event, Listing, Note, Point, Progress, Statistics

if TYPE_CHECKING:
    from workbench.model.subject import Subject
    from workbench.tokenizer.vocabulary import Vocabulary

hookimpl = pluggy.HookimplMarker("workbench")
IMPORTED_NS = time.time_ns()
"""When this module was imported. A plugin file that is newer may differ from the loaded code."""

CORE_STATISTICS = (
    *("vocab_size", "merges", "specials", "unreachable", "missing_bytes", "by_script", "by_length"),
    *("rows", "new_rows", "parameters", "vocabulary_share", "size_bytes"),
)
"""The names that `Subject.statistics` gives every stage."""

Explanation = dict[str, Any]
"""Lists of equal length: `pieces`, their `reasons`, and their `counts` or None."""


@dataclass
class Context:
    """What a run provides to a step: a seed, paths, corpus readers and ways to report."""

    seed: int
    stage: int
    emit: Callable[[Event], None]
    output: Callable[[str], Path]
    """Gives the path for a file of this name. It joins the run folder if the run succeeds."""
    scratch: Path
    """A folder for checkpoints. It is still there when the step reruns on the same inputs."""
    find_overlap: Callable[[Corpus], Overlap] | None = None
    """Finds the evaluation text in a corpus."""
    scored: "Subject | None" = None
    explanation: Explanation = field(default_factory=dict)

    def score(self, subject: "Subject") -> None:
        """Sets the model that is scored for this stage, instead of the one the step returns."""
        self.scored = subject

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Shows what the step is doing, and how much of it is done."""
        self.emit(Progress(stage=self.stage, label=label, done=done, total=total))

    def record(self, /, **stats: Any) -> None:
        """Adds values to the stage's statistics. A core name gets the prefix `step_`."""
        plain = _plain(stats)
        reserved = set(CORE_STATISTICS)
        if (
            "file" in plain and type(plain.get("size_bytes")) is int
        ):  # An export reports its file's size.
            reserved.remove("size_bytes")
        named = {f"step_{name}" if name in reserved else name: v for name, v in plain.items()}
        self.emit(Statistics(stage=self.stage, stats=named))

    def note(self, text: str) -> None:
        """Shows a message to the user, on screen and in the report."""
        self.emit(Note(stage=self.stage, text=text))

    def table(self, title: str, rows: list[dict[str, Any]]) -> None:
        """Shows a table in the app and the report. The keys of its rows are its columns."""
        self.emit(Listing(stage=self.stage, title=title, rows=_plain(rows)))

    def plot(self, curve: str, x: float, y: float) -> None:
        """Adds a point to a curve that is drawn live."""
        self.emit(Point(stage=self.stage, curve=curve, x=x, y=y))

    def explain(
        self, pieces: Sequence[str], reasons: Sequence[str], counts: Sequence[int] | None = None
    ) -> None:
        """Records why these tokens were kept, dropped or added, and their corpus counts."""
        self.explanation = {"pieces": pieces, "reasons": reasons, "counts": counts}

    def documents(self, corpus: Corpus) -> Iterator[str]:
        """Streams a corpus's documents, without evaluation text, and shows the progress."""
        return self._with_progress(corpus, corpus.excluding(self.find_overlap).documents())

    def read(self, corpus: Corpus) -> Iterator[str]:
        """Streams like `documents`, but plain text comes in large blocks with its white space."""
        return self._with_progress(corpus, corpus.excluding(self.find_overlap).running_text())

    def _with_progress(self, corpus: Corpus, texts: Iterator[str]) -> Iterator[str]:
        size = sum(file.stat().st_size for file in corpus.files())
        done = 0
        for text in texts:
            yield text
            before = done
            done += len(text.encode())
            if before >> 20 != done >> 20:  # Once per MiB.
                # The total is unknown for compressed or streamed text.
                total = size // 1000 if done <= size else None
                self.progress("reading the corpus, in kB", done // 1000, total)


def _plain(value: Any) -> Any:
    """Converts a value to JSON types, including numpy and torch scalars and arrays."""
    return to_jsonable_python(
        value, fallback=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    )


class Step(BaseModel):
    """The base class of steps. Its fields are its options in a recipe and its form in the app.

    Import heavy libraries inside `run`: every command imports every plugin.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ClassVar[str]
    cacheable: ClassVar[bool] = True
    """Set it to False if the result depends on more than the model, options and named files."""
    seeded: ClassVar[bool] = True
    """Set it to False if the step uses no seed. It then runs once for all seeds of a study."""
    uses_device: ClassVar[bool] = True
    """Set it to False if the result is the same on any device and in any dtype."""

    @property
    def runs_model(self) -> bool:
        """Whether it needs forward passes, for the estimate of memory."""
        return False

    def file_bytes(self, source: "Subject") -> int:
        """Returns a lower bound on the size of the step's files, for the disk space estimate."""
        return 0

    @classmethod
    def exported(cls, subject: "Subject", file: Path) -> "Subject":
        """Returns the model with the weights of the `file` that the step recorded, to try out."""
        return subject

    def check(self, source: "Subject", vocabulary: "Vocabulary") -> None:
        """Raises `WorkbenchError` if the step cannot finish. It is called before any step runs.

        `vocabulary` is the step's expected input, as the earlier steps' `foresee` predicts it.
        """

    def foresee(self, vocabulary: "Vocabulary") -> "Vocabulary":
        """Predicts the result's pipeline and special tokens, for the checks of later steps."""
        return vocabulary

    def rank_tokens(self, subject: "Subject", context: Context) -> tuple[list[int], int] | None:
        """Returns the token ids, best first, and the smallest valid `size`.

        Only a step whose `size` keeps a prefix of one ranking implements it. Others return None.
        """
        return None

    @abstractmethod
    def run(self, subject: "Subject", context: Context) -> "Subject":
        """Returns the changed model."""
