"""The stages of a run, as far as the cache or the run's folder still has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from workbench.common.errors import WorkbenchError
from workbench.common.source import Source
from workbench.model.subject import Subject
from workbench.run import stage_cache as cached
from workbench.tokenizer.load import load_vocabulary
from workbench.tokenizer.vocabulary import Vocabulary

_GONE = "This stage is no longer in the cache. Press r to run the recipe again."


@dataclass(frozen=True, eq=False)
class Stage:
    model: str
    name: str
    vocabulary: Vocabulary
    before: "Stage | None" = None
    keys: tuple[str, ...] = ()
    explanation: Any = None
    saved: str | None = None

    @property
    def base(self) -> "Stage":
        return self.before.base if self.before else self

    @cached_property
    def explained(self) -> dict[str, int]:
        """The place of each piece in the step's explanation."""
        return {
            piece: place for place, piece in enumerate((self.explanation or {}).get("pieces", ()))
        }

    @cached_property
    def subject(self) -> Subject:
        if not self.before:
            return Subject.load(self.model)
        if found := cached.load_last(self.keys, self.base.subject):
            return found
        if not self.saved:
            raise WorkbenchError(_GONE)
        return Subject.load(self.saved)


def find_stage(model: str, steps: Sequence[Sequence[str]], saved: str | None = None) -> Stage:
    """`steps` has the name and key of each step so far. `saved` is the model after the last."""
    try:
        return _from_cache(model, tuple((name, key) for name, key in steps))
    except WorkbenchError:
        if not (saved and Path(saved).is_dir()):
            raise
        return _from_folder(model, steps[-1][0], saved)


@cache
def _base(model: str) -> Stage:
    return Stage(model, "base", load_vocabulary(Source.model_validate(model).path))


@lru_cache(maxsize=8)
def _from_cache(model: str, steps: tuple[tuple[str, str], ...]) -> Stage:
    if not steps:
        return _base(model)
    before = _from_cache(model, steps[:-1])
    (name, key) = steps[-1]
    if (found := cached.load_tokens(key, before.vocabulary)) is None:
        raise WorkbenchError(_GONE)
    return Stage(model, name, found[0], before, (*before.keys, key), found[1])


@lru_cache(maxsize=2)
def _from_folder(model: str, name: str, saved: str) -> Stage:
    return Stage(model, name, load_vocabulary(Path(saved)), _base(model), ("",), saved=saved)


def spelt(data: bytes) -> str:
    """A byte that is no whole character travels as a surrogate."""
    return data.decode(errors="surrogateescape")
