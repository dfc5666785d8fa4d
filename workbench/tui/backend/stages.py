"""Loads the stages of a run from the cache, or else from the run's saved model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from workbench.common.errors import WorkbenchError
from workbench.common.source import Source
from workbench.model.subject import Subject
from workbench.run import stage_cache
from workbench.tokenizer.load import load_vocabulary
from workbench.tokenizer.vocabulary import Vocabulary

_NOT_CACHED = "This stage is no longer in the cache. Press r to run the recipe again."


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage's vocabulary, linked to the stage before it. The weights load on first use."""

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
    def explanation_index(self) -> dict[str, int]:
        """Maps each piece to its index in the step's explanation."""
        pieces = (self.explanation or {}).get("pieces", ())
        return {piece: index for index, piece in enumerate(pieces)}

    @cached_property
    def subject(self) -> Subject:
        """The stage's model, from the cache or else from its saved folder."""
        if not self.before:
            return Subject.load(self.model)
        if found := stage_cache.load_last(self.keys, self.base.subject):
            return found
        if not self.saved:
            raise WorkbenchError(_NOT_CACHED)
        return Subject.load(self.saved)


def find_stage(model: str, steps: Sequence[Sequence[str]], saved: str | None = None) -> Stage:
    """Returns the stage after `steps`, which holds the name and cache key of each step.

    `saved` is the folder of that stage's saved model, which is used on a cache miss.
    """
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
    name, key = steps[-1]
    if (found := stage_cache.load_tokens(key, before.vocabulary)) is None:
        raise WorkbenchError(_NOT_CACHED)
    vocabulary, explanation = found
    return Stage(model, name, vocabulary, before, (*before.keys, key), explanation)


@lru_cache(maxsize=2)
def _from_folder(model: str, name: str, saved: str) -> Stage:
    return Stage(model, name, load_vocabulary(Path(saved)), _base(model), ("",), saved=saved)


def token_text(data: bytes) -> str:
    """Decodes a token's bytes for the app. Bytes of an incomplete character become surrogates."""
    return data.decode(errors="surrogateescape")
