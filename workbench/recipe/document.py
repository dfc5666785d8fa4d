"""A recipe as its author wrote it: YAML with comments and line numbers, valid or not."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from workbench.common.errors import UsageError, WorkbenchError
from workbench.common.files import open_text, write_text
from workbench.common.paths import absolute, no_such_path
from workbench.plugin.registry import Registry
from workbench.recipe.bounds import MOST_CHARACTERS, BoundedComposer
from workbench.recipe.problems import Place, Problem, recipe_problems
from workbench.recipe.schema import Recipe, StepEntry


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Composer = BoundedComposer
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def to_yaml(data: Any) -> str:
    text = io.StringIO()
    _yaml().dump(data, text)
    return text.getvalue()


def from_yaml(text: str, name: str) -> Any:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(
            f"{name}: a recipe has at most {MOST_CHARACTERS:,} characters. Put long lists in files."
        )
    try:
        return _yaml().load(text)
    except (YAMLError, ValueError) as error:  # The latter is for dates such as 2027-13-45.
        mark = getattr(error, "problem_mark", None)
        place = f"{name}:{mark.line + 1}" if mark else name
        raise UsageError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.") from None


@dataclass
class RecipeDocument:
    data: dict[str, Any]
    path: Path | None = None
    _overrides: dict[Place, str] = field(default_factory=dict)
    """Places that the command line set, and with which option."""

    @classmethod
    def parse(cls, text: str, path: Path | None = None) -> Self:
        document = cls({}, path)
        document.data = from_yaml(text, document.name)
        if not isinstance(document.data, dict):
            raise UsageError(f"{document.name}:1: a recipe has the keys `model:` and `steps:`.")
        return document

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise UsageError(no_such_path(absolute(path, Path.cwd())))
        try:
            with open_text(path) as file:
                return cls.parse(file.read(MOST_CHARACTERS + 1), path)
        except WorkbenchError as error:
            raise UsageError(str(error)) from None

    @property
    def name(self) -> str:
        return str(self.path or "recipe")

    @property
    def base(self) -> Path:
        """The folder that paths are relative to."""
        return self.path.absolute().parent if self.path else Path.cwd()

    def text(self) -> str:
        return to_yaml(self.data)

    def override(self, dotted: str, value: Any, option: str) -> None:
        """Set a value by its path, such as `steps.0.with.size`."""
        keys = dotted.split(".")
        holder: Any = self.data
        place: list[str | int] = []
        for depth, key in enumerate(keys, 1):
            inside = ".".join(keys[: depth - 1])
            if isinstance(holder, list):
                if not (key.isdecimal() and int(key) < len(holder)):
                    raise UsageError(
                        f"{option}: {inside} is a list of {len(holder)}, counted from 0."
                    )
                place.append(int(key))
            elif isinstance(holder, dict):
                key = next((own for own in holder if str(own) == key), key)
                place.append(key)
                if holder.get(key) is None:
                    holder[key] = {}
                    self._overrides[tuple(place)] = option
            else:
                raise UsageError(f"{option}: {inside} is a single value, with no '{key}' in it.")
            if depth < len(keys):
                holder = holder[place[-1]]
        uses = list(_uses(self.data, holder[place[-1]]))
        # A value that stands at its anchor changes for its aliases too.
        at_anchor = uses and uses[0][0] is holder and uses[0][1] == place[-1]
        for own, own_key in uses if at_anchor else [(holder, place[-1])]:
            own[own_key] = value
        self._overrides[tuple(place)] = option

    def validate(self, registry: Registry) -> Recipe:
        """The recipe, or an error that lists all that is wrong with it."""
        # `<<` copies values while the text is read, so it must be read again after a change.
        data = from_yaml(self.text(), self.name) if self._overrides else self.data
        try:
            return Recipe.model_validate(data, context=self._context(registry))
        except ValidationError as error:
            problems = recipe_problems(error, data, registry)
            ordered = sorted(problems, key=lambda problem: self._line(problem.place))
            raise UsageError("\n".join(map(self._told, ordered))) from None

    def _told(self, problem: Problem) -> str:
        where = self.locate(problem.place)
        dotted = ".".join(map(str, problem.place))
        return f"{where}: {problem.message if where == f'--set {dotted}' else problem}"

    def locate(self, place: Place) -> str:
        """`file:line`, or the command-line option that set this place."""
        for length in range(len(place), 0, -1):
            if place[:length] in self._overrides:
                return self._overrides[place[:length]]
        return f"{self.name}:{self._line(place)}"

    def _line(self, place: Place) -> int:
        node: Any = self.data
        line = 0
        with suppress(AttributeError, LookupError, TypeError):  # Go as deep as the text does.
            for key in place:
                line = node.lc.data[key][0]
                node = node[key]
        return line + 1

    def make_paths_absolute(self, registry: Registry) -> None:
        resolved = self.validate(registry).to_data()
        del resolved["steps"], resolved["variants"]
        _take_paths(self.data, resolved)
        chains = [self.data.get("steps"), *(self.data.get("variants") or {}).values()]
        for written in (entry for entries in chains for entry in entries or ()):
            with suppress(ValidationError):  # Only a disabled step can be wrong here.
                entry = StepEntry.model_validate(written, context=self._context(registry))
                _take_paths(written, entry.model_dump(mode="json", by_alias=True))

    def _context(self, registry: Registry) -> dict[str, Any]:
        return {"base": self.base, "registry": registry}

    def save(self, path: Path, registry: Registry) -> None:
        """In another folder, the paths in the recipe are rewritten to name the same files."""
        if path.absolute().parent.resolve() != self.base.resolve():
            self.make_paths_absolute(registry)
        if from_yaml(self.text(), "The recipe as it would be saved") != self.data:
            raise WorkbenchError(
                f"{path} was left as it is: the edited YAML would read differently."
            )
        try:
            write_text(path.resolve(), self.text())
        except OSError as error:
            raise WorkbenchError(f"Cannot save {path}: {error.strerror}.") from None
        self.path = path


def has_anchor(value: object) -> bool:
    return bool(getattr(getattr(value, "anchor", None), "value", None))


def _uses(node: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each holder and key of a value that has an anchor, in the order of the text."""
    if has_anchor(value) and isinstance(node, dict | list):
        keyed = enumerate(node) if isinstance(node, list) else node.items()
        for key, member in node.non_merged_items() if isinstance(node, CommentedMap) else keyed:
            yield from [(node, key)] if member is value else _uses(member, value)


def _take_paths(written: Any, resolved: Any) -> Any:
    """What was written, with each value that validation made absolute in its new form."""
    if isinstance(written, dict) and isinstance(resolved, dict):
        for key in [key for key in written if str(key) in resolved]:
            written[key] = _take_paths(written[key], resolved[str(key)])
    elif isinstance(written, list) and isinstance(resolved, list):
        for place, pair in enumerate(zip(list(written), resolved, strict=True)):
            written[place] = _take_paths(*pair)
    elif written is not None and written != resolved:
        return resolved[0] if isinstance(resolved, list) and len(resolved) == 1 else resolved
    return written
