"""The recipe that is being edited in the app, with its history."""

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
    """Its options may be wrong, since they can be mended here. Its outline may not."""

    def __init__(self, document: RecipeDocument, registry: Registry) -> None:
        self.registry = registry
        self.document = self._outlined(document)
        self.saved_text = document.text()
        self._past: list[str] = []
        self._undone: list[str] = []

    @classmethod
    def open(cls, target: str, registry: Registry) -> Self:
        """A recipe file, or a new recipe for a model."""
        if target.lower().endswith(RECIPE_SUFFIXES):
            return cls(RecipeDocument.read(Path(target).expanduser().absolute()), registry)
        return cls(RecipeDocument({"version": 1, "model": _model(target).root}), registry)

    def as_copy(self) -> Self:
        """The same recipe without its file, so that saving leaves that alone."""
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
        """The names of each one's steps."""
        written = self.document.data.get("variants")
        return {
            name: [str(step["use"]) for step in own if _is_step(step)]
            if isinstance(own, list)
            else []
            for name, own in (written.items() if isinstance(written, dict) else ())
        }

    @property
    def evaluation(self) -> Json:
        return self.document.data.get("eval") or {}

    @property
    def domains(self) -> dict[Any, Json]:
        written = self.evaluation.get("domains") or {}
        return {name: d if isinstance(d, dict) else {"text": d} for name, d in written.items()}

    @property
    def unsaved(self) -> bool:
        return self.document.text() != self.saved_text

    def source(self) -> Source:
        return _model(self.model, self.document.base)

    def validate(self) -> Recipe:
        # Read afresh, so that line numbers are those of the recipe as it would be saved.
        return self._parse(self.document.text()).validate(self.registry)

    def up_to(self, index: int, options: Json) -> Recipe:
        """The recipe that ends with this step, switched on and with these options."""
        step = self.steps[index]
        last = {"use": step["use"], "with": dict(step.get("with") or {}) | options}
        data = dict(self.document.data) | {"steps": [*self.steps[:index], last]}
        data |= dict.fromkeys(("variants", "seeds", "limits"))
        return RecipeDocument(data, self.document.path).validate(self.registry)

    def was_read_from(self, path: Path) -> bool:
        """Whether this is the draft's own file, and nobody else has changed it."""
        own = self.document.path
        with suppress(UsageError):
            same = own is not None and own.resolve() == path.resolve()
            return same and RecipeDocument.read(path).text() == self.saved_text
        return False

    def save(self, path: Path) -> None:
        base = self.document.base.resolve()
        self.document.save(path.absolute(), self.registry)
        self.saved_text = self.document.text()
        if self.document.base.resolve() != base:  # Their paths would name other files here.
            self._past = []
            self._undone = []

    # Each change is one step of the history.

    def undo(self) -> None:
        self._travel(self._past, self._undone, "undo")

    def redo(self) -> None:
        self._travel(self._undone, self._past, "redo")

    def replace_text(self, text: str) -> None:
        with self._change():
            self.document = self._outlined(self._parse(text))

    def set_model(self, typed: str) -> None:
        with self._change():
            self.document.data["model"] = _model(typed, self.document.base).root

    def set_step(self, index: int, options: Json, note: str, use: str | None = None) -> None:
        """With `use`, a new step is put at `index`."""
        with self._change():
            if use:
                self.document.data["steps"] = self.steps or CommentedSeq()
                self.document.data["steps"].insert(index, {"use": use})
            entry = self._own_entry(index)
            written = entry.get("with") or {}
            entry["with"] = dict(written) if _is_shared(written) else written
            _assign(entry["with"], options)
            entry["note"] = note
            for key in [key for key in ("with", "note") if not entry[key]]:
                del entry[key]

    def toggle_step(self, index: int) -> None:
        with self._change():
            entry = self._own_entry(index)
            if is_enabled(entry):
                entry["enabled"] = False
            else:
                del entry["enabled"]

    def delete_step(self, index: int) -> None:
        self._reorder([place for place in range(len(self.steps)) if place != index])

    def move_step(self, index: int, to: int) -> None:
        self._reorder([{index: to, to: index}.get(p, p) for p in range(len(self.steps))])

    def set_evaluation(self, options: Json) -> None:
        with self._change():
            section = self._section(self.document.data, "eval")
            _assign(section, options | {key: section[key] for key in section.keys() & OUTSIDE_FORM})

    def set_domain(self, old: Any, name: str | None, options: Json) -> None:
        """Without `old` the domain is new, and without `name` it is deleted."""
        with self._change():
            evaluation = self._section(self.document.data, "eval")
            domains = self._section(evaluation, "domains")
            place = list(domains).index(old) if old is not None else len(domains)
            written = domains.get(old) if isinstance(domains.get(old), dict) else None
            if written is not None:
                _assign(written, options)
            value = written or (options if len(options) > 1 else options.get("text"))
            if name == old:
                domains[name] = value
                return
            domains.pop(old, None)
            if name:
                domains.insert(place, name, value)
            elif not domains:
                del evaluation["domains"]

    @contextmanager
    def _change(self) -> Iterator[None]:
        before = self.document.text()
        try:
            yield
            if "eval" in self.document.data and not self.document.data["eval"]:
                del self.document.data["eval"]
            # Read afresh, so that no comment stays attached to what is gone.
            self.document = self._parse(self.document.text())
        except UsageError:
            self.document = self._parse(before)
            raise
        if self.document.text() != before:
            self._past.append(before)
            self._undone.clear()

    def _travel(self, source: list[str], other: list[str], verb: str) -> None:
        if not source:
            raise UsageError(f"There is nothing to {verb}.")
        other.append(self.document.text())
        self.document = self._parse(source.pop())

    def _reorder(self, order: Sequence[int]) -> None:
        with self._change():
            if text := with_steps_in_order(self.document.text(), order):
                self.document = self._parse(text)
            else:
                self.document.data["steps"] = [self.steps[index] for index in order] or None

    def _own_entry(self, index: int) -> Json:
        """The steps that share its content must not change with it."""
        if _is_shared(entry := self.steps[index]):
            self.steps[index] = dict(entry) | {"with": dict(entry.get("with") or {})}
        return self.steps[index]

    def _section(self, holder: Json, key: str) -> Any:
        holder[key] = holder.get(key) or CommentedMap()
        return holder[key]

    def _parse(self, text: str) -> RecipeDocument:
        return RecipeDocument.parse(text, self.document.path)

    def _outlined(self, document: RecipeDocument) -> RecipeDocument:
        steps = document.data.get("steps") or []
        evaluation = document.data.get("eval") or {}
        listed = isinstance(steps, list) and all(map(_is_step, steps))
        if not (listed and isinstance(evaluation, dict) and _maps(evaluation, "domains")):
            document.validate(self.registry)
            raise UsageError(f"{document.name}: each step needs `use:`, also a disabled one.")
        return document


def _assign(written: Json, options: Json) -> None:
    """Only what differs is rewritten, so the rest keeps its comments."""
    for key in written.keys() - options.keys():
        del written[key]
    written.update({key: new for key, new in options.items() if written.get(key, ...) != new})


def _is_shared(mapping: Json) -> bool:
    """Whether it shares its content with another mapping, by an anchor or by `<<`."""
    return has_anchor(mapping) or bool(getattr(mapping, "merge", None))


def _is_step(entry: object) -> bool:
    return isinstance(entry, dict) and "use" in entry and _maps(entry, "with")


def _maps(holder: Json, key: str) -> bool:
    return isinstance(holder.get(key) or {}, dict)


def _model(typed: str, base: Path | None = None) -> Source:
    try:
        return Source.model_validate(typed, context={"base": base or Path.cwd()})
    except ValidationError as error:
        raise UsageError(explain(error.errors()[0])) from None
