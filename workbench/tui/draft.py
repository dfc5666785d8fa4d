"""The recipe that is being edited in the app."""

from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml.comments import CommentedSeq

from workbench.errors import UsageError
from workbench.recipe.document import RecipeDocument
from workbench.recipe.problems import explain
from workbench.recipe.schema import Recipe
from workbench.registry import Registry
from workbench.source import Source

RECIPE_SUFFIXES = (".yaml", ".yml")


class Draft:
    """Its options may be wrong, since they can be mended here. Its outline may not."""

    def __init__(self, document: RecipeDocument, registry: Registry) -> None:
        self.document, self._registry = document, registry
        steps = document.data.get("steps") or []
        if not (isinstance(steps, list) and all(map(_is_step, steps))):
            document.validate(registry)
        self._saved_text = document.text()

    @classmethod
    def open(cls, target: str, registry: Registry) -> Self:
        """A recipe file, or a new recipe for a model."""
        if target.lower().endswith(RECIPE_SUFFIXES):
            return cls(RecipeDocument.read(Path(target).expanduser()), registry)
        return cls(RecipeDocument({"version": 1, "model": _model(target).root}), registry)

    @property
    def model(self) -> str:
        return str(self.document.data.get("model") or "")

    @property
    def steps(self) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = self.document.data.get("steps") or []
        return steps

    @property
    def unsaved(self) -> bool:
        return self.document.text() != self._saved_text

    def set_model(self, typed: str) -> None:
        self.document.data["model"] = _model(typed, self.document.base).root

    def source(self) -> Source:
        return _model(self.model, self.document.base)

    def set_step(self, index: int, options: dict[str, Any], note: str) -> None:
        """Only what differs is rewritten, so the rest keeps its comments."""
        shared = _has_anchor(self.steps[index])
        entry = self.steps[index] = dict(self.steps[index]) if shared else self.steps[index]
        written = entry.get("with") or {}
        written = entry["with"] = dict(written) if shared or _has_anchor(written) else written
        for key in written.keys() - options.keys():
            del written[key]
        written.update({key: new for key, new in options.items() if written.get(key, ...) != new})
        entry["note"] = note
        for key in ("with", "note"):
            if not entry[key]:
                del entry[key]

    def add_step(self, name: str) -> None:
        if not self.steps:
            self.document.data["steps"] = CommentedSeq()
        self.document.data["steps"].append({"use": name})

    def delete_step(self, index: int) -> None:
        del self.steps[index]
        if not self.steps:  # ruamel writes an empty list after a comment as invalid YAML.
            self.document.data["steps"] = None
        # Read afresh, so that no comment stays attached to what is gone.
        self.document = RecipeDocument.parse(self.document.text(), self.document.path)

    def move_step(self, index: int, to: int) -> None:
        self.steps[index], self.steps[to] = self.steps[to], self.steps[index]

    def validate(self) -> Recipe:
        # Read afresh, so that line numbers are those of the recipe as it would be saved.
        return RecipeDocument.parse(self.document.text(), self.document.path).validate(
            self._registry
        )

    def save(self, path: Path) -> None:
        self.document.save(path, self._registry)
        self._saved_text = self.document.text()


def _has_anchor(mapping: dict[str, Any]) -> bool:
    """Such a mapping also stands for other steps, which must not change with it."""
    return bool(getattr(getattr(mapping, "anchor", None), "value", None))


def _is_step(entry: object) -> bool:
    return isinstance(entry, dict) and "use" in entry and isinstance(entry.get("with") or {}, dict)


def _model(typed: str, base: Path | None = None) -> Source:
    try:
        return Source.model_validate(typed, context={"base": base or Path.cwd()})
    except ValidationError as error:
        raise UsageError(explain(error.errors()[0])) from None
