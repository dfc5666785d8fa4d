"""Holds the recipe that is being edited in the app, with its undo history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from workbench.common.errors import UsageError
from workbench.common.files import Json
from workbench.common.source import Source
from workbench.plugin.registry import Registry
from workbench.recipe.document import RecipeDocument, has_anchor
from workbench.recipe.problems import explain
from workbench.recipe.schema import Recipe, is_enabled
from workbench.tui.step_blocks import with_steps_in_order

RECIPE_SUFFIXES = (".yaml", ".yml")
OUTSIDE_FORM = {"domains", "ratios"}
"""The parts of `eval` that its form leaves alone."""


class Draft:
    """An editable recipe.

    Its options may be invalid, since the app can fix them. Its structure must be valid, so that the
    app can list its steps and domains.
    """

    def __init__(self, document: RecipeDocument, registry: Registry) -> None:
        self.registry = registry
        self.document = self._check_structure(document)
        self.saved_text = document.text()
        self._undo_stack: list[str] = []
        self._redo_stack: list[str] = []

    @classmethod
    def open(cls, target: str, registry: Registry) -> Self:
        """Opens a recipe file, or creates an empty recipe for a model."""
        if target.lower().endswith(RECIPE_SUFFIXES):
            return cls(RecipeDocument.read(Path(target).expanduser().absolute()), registry)
        return cls(RecipeDocument({"version": 1, "model": _model(target).root}), registry)

    def as_copy(self) -> Self:
        """Returns the same recipe detached from its file, so that saving leaves the file alone."""
        self.document.make_paths_absolute(self.registry)
        return type(self)(RecipeDocument.parse(self.document.text()), self.registry)

    @property
    def model(self) -> str:
        return str(self.document.data.get("model") or "")

    @property
    def steps(self) -> list[Json]:
        steps: list[Json] = self.document.data.get("steps") or []
        return steps

    @property
    def variants(self) -> dict[Any, list[str]]:
        """Maps each variant to the names of its steps."""
        written = self.document.data.get("variants")
        if not isinstance(written, dict):
            return {}
        names = {}
        for variant, steps in written.items():
            entries = steps if isinstance(steps, list) else []
            names[variant] = [str(entry["use"]) for entry in entries if _is_step(entry)]
        return names

    @property
    def evaluation(self) -> Json:
        return self.document.data.get("eval") or {}

    @property
    def domains(self) -> dict[Any, Json]:
        """Maps each evaluation domain to its options, with the short form expanded."""
        written = self.evaluation.get("domains") or {}
        return {name: d if isinstance(d, dict) else {"text": d} for name, d in written.items()}

    @property
    def unsaved(self) -> bool:
        return self.document.text() != self.saved_text

    def source(self) -> Source:
        """Returns the recipe's model as a validated source."""
        return _model(self.model, self.document.base)

    def validate(self) -> Recipe:
        """Returns the validated recipe, or raises `UsageError`."""
        # Reparse, so that line numbers are those of the recipe as it would be saved.
        return self._parse(self.document.text()).validate(self.registry)

    def up_to(self, index: int, options: Json) -> Recipe:
        """Returns the recipe that ends with this step, enabled and with `options` applied."""
        step = self.steps[index]
        last = {"use": step["use"], "with": dict(step.get("with") or {}) | options}
        data = dict(self.document.data) | {"steps": [*self.steps[:index], last]}
        data |= dict.fromkeys(("variants", "seeds", "limits"))
        return RecipeDocument(data, self.document.path).validate(self.registry)

    def was_read_from(self, path: Path) -> bool:
        """Returns whether `path` is the draft's file, unchanged since it was read or saved."""
        current_path = self.document.path
        with suppress(UsageError):
            same = current_path is not None and current_path.resolve() == path.resolve()
            return same and RecipeDocument.read(path).text() == self.saved_text
        return False

    def save(self, path: Path) -> None:
        """Writes the recipe to `path`. Saving into another folder clears the undo history."""
        base = self.document.base.resolve()
        self.document.save(path.absolute(), self.registry)
        self.saved_text = self.document.text()
        if self.document.base.resolve() != base:  # The history's relative paths no longer hold.
            self._undo_stack = []
            self._redo_stack = []

    # Each method below adds at most one entry to the undo history, or moves through it.

    def undo(self) -> None:
        self._move_in_history(self._undo_stack, self._redo_stack, "undo")

    def redo(self) -> None:
        self._move_in_history(self._redo_stack, self._undo_stack, "redo")

    def replace_text(self, text: str) -> None:
        with self._change():
            self.document = self._check_structure(self._parse(text))

    def set_model(self, typed: str) -> None:
        with self._change():
            self.document.data["model"] = _model(typed, self.document.base).root

    def set_step(self, index: int, options: Json, note: str, use: str | None = None) -> None:
        """Sets a step's options and note. With `use`, it first inserts that step at `index`."""
        with self._change():
            if use:
                self.document.data["steps"] = self.steps or CommentedSeq()
                self.document.data["steps"].insert(index, {"use": use})
            entry = self._unshared_entry(index)
            written = entry.get("with") or {}
            entry["with"] = dict(written) if _is_shared(written) else written
            _assign(entry["with"], options)
            entry["note"] = note
            for key in [key for key in ("with", "note") if not entry[key]]:
                del entry[key]

    def toggle_step(self, index: int) -> None:
        with self._change():
            entry = self._unshared_entry(index)
            if is_enabled(entry):
                entry["enabled"] = False
            else:
                del entry["enabled"]

    def delete_step(self, index: int) -> None:
        self._reorder([position for position in range(len(self.steps)) if position != index])

    def move_step(self, index: int, to: int) -> None:
        """Swaps the steps at `index` and `to`."""
        swapped = {index: to, to: index}
        self._reorder([swapped.get(position, position) for position in range(len(self.steps))])

    def set_evaluation(self, options: Json) -> None:
        """Replaces the `eval` options, except those in `OUTSIDE_FORM`."""
        with self._change():
            section = self._section(self.document.data, "eval")
            _assign(section, options | {key: section[key] for key in section.keys() & OUTSIDE_FORM})

    def set_domain(self, old: Any, name: str | None, options: Json) -> None:
        """Updates or renames the domain `old`. Adds one if `old` is None; deletes if `name` is."""
        with self._change():
            evaluation = self._section(self.document.data, "eval")
            domains = self._section(evaluation, "domains")
            position = list(domains).index(old) if old is not None else len(domains)
            written = domains.get(old) if isinstance(domains.get(old), dict) else None
            if written is not None:
                _assign(written, options)
            value = written or (options if len(options) > 1 else options.get("text"))
            if name == old:
                domains[name] = value
                return
            domains.pop(old, None)
            if name:
                domains.insert(position, name, value)
            elif not domains:
                del evaluation["domains"]

    @contextmanager
    def _change(self) -> Iterator[None]:
        """Records the enclosed edit for undo, or rolls it back on a `UsageError`."""
        before = self.document.text()
        try:
            yield
            if "eval" in self.document.data and not self.document.data["eval"]:
                del self.document.data["eval"]
            # Reparse, so that no comment stays attached to a deleted node.
            self.document = self._parse(self.document.text())
        except UsageError:
            self.document = self._parse(before)
            raise
        if self.document.text() != before:
            self._undo_stack.append(before)
            self._redo_stack.clear()

    def _move_in_history(self, source: list[str], other: list[str], verb: str) -> None:
        """Restores the text on top of `source`, and pushes the current text onto `other`."""
        if not source:
            raise UsageError(f"There is nothing to {verb}.")
        other.append(self.document.text())
        self.document = self._parse(source.pop())

    def _reorder(self, order: Sequence[int]) -> None:
        """Keeps the steps at these indices in this order, with their comments where possible."""
        with self._change():
            if text := with_steps_in_order(self.document.text(), order):
                self.document = self._parse(text)
            else:
                self.document.data["steps"] = [self.steps[index] for index in order] or None

    def _unshared_entry(self, index: int) -> Json:
        """Returns a step's entry, copied first if YAML anchors share it with other steps."""
        if _is_shared(entry := self.steps[index]):
            self.steps[index] = dict(entry) | {"with": dict(entry.get("with") or {})}
        return self.steps[index]

    def _section(self, parent: Json, key: str) -> Any:
        parent[key] = parent.get(key) or CommentedMap()
        return parent[key]

    def _parse(self, text: str) -> RecipeDocument:
        return RecipeDocument.parse(text, self.document.path)

    def _check_structure(self, document: RecipeDocument) -> RecipeDocument:
        """Returns the document, or raises if the app cannot list its steps and domains."""
        steps = document.data.get("steps") or []
        evaluation = document.data.get("eval") or {}
        listed = isinstance(steps, list) and all(map(_is_step, steps))
        if not (
            listed and isinstance(evaluation, dict) and _is_mapping_or_empty(evaluation, "domains")
        ):
            document.validate(self.registry)
            raise UsageError(f"{document.name}: each step needs `use:`, also a disabled one.")
        return document


def _assign(written: Json, options: Json) -> None:
    """Makes `written` equal to `options`. Unchanged keys are left alone to keep their comments."""
    for key in written.keys() - options.keys():
        del written[key]
    written.update({key: new for key, new in options.items() if written.get(key, ...) != new})


def _is_shared(mapping: Json) -> bool:
    """Returns whether a mapping shares its content with another, by an anchor or by `<<`."""
    return has_anchor(mapping) or bool(getattr(mapping, "merge", None))


def _is_step(entry: object) -> bool:
    return isinstance(entry, dict) and "use" in entry and _is_mapping_or_empty(entry, "with")


def _is_mapping_or_empty(parent: Json, key: str) -> bool:
    return isinstance(parent.get(key) or {}, dict)


def _model(typed: str, base: Path | None = None) -> Source:
    try:
        return Source.model_validate(typed, context={"base": base or Path.cwd()})
    except ValidationError as error:
        raise UsageError(explain(error.errors()[0])) from None
