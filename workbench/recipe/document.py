"""Reads, edits and saves a recipe's YAML with its comments and line numbers, valid or not."""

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
from workbench.recipe.problems import KeyPath, Problem, recipe_problems
from workbench.recipe.schema import Recipe, StepEntry


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Composer = BoundedComposer
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def to_yaml(data: Any) -> str:
    """Returns the data as YAML, keeping any comments and quotes that it was read with."""
    text = io.StringIO()
    _yaml().dump(data, text)
    return text.getvalue()


def from_yaml(text: str, name: str) -> Any:
    """Parses YAML within the size limits. `name` labels the text in error messages."""
    if len(text) > MOST_CHARACTERS:
        raise UsageError(
            f"{name}: a recipe has at most {MOST_CHARACTERS:,} characters. Put long lists in files."
        )
    try:
        return _yaml().load(text)
    except (YAMLError, ValueError) as error:  # ValueError is for dates such as 2027-13-45.
        mark = getattr(error, "problem_mark", None)
        where = f"{name}:{mark.line + 1}" if mark else name
        raise UsageError(f"{where}: not valid YAML: {getattr(error, 'problem', error)}.") from None


@dataclass
class RecipeDocument:
    """A recipe as it was written, before validation."""

    data: dict[str, Any]
    path: Path | None = None
    _overrides: dict[KeyPath, str] = field(default_factory=dict)
    """The option that set each value which came from the command line."""

    @classmethod
    def parse(cls, text: str, path: Path | None = None) -> Self:
        """Parses a recipe's text. Its relative paths start from the folder of `path`."""
        document = cls({}, path)
        document.data = from_yaml(text, document.name)
        if not isinstance(document.data, dict):
            raise UsageError(f"{document.name}:1: a recipe has the keys `model:` and `steps:`.")
        return document

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a recipe file. Any failure is a `UsageError`."""
        if not path.exists():
            raise UsageError(no_such_path(absolute(path, Path.cwd())))
        try:
            with open_text(path) as file:
                return cls.parse(file.read(MOST_CHARACTERS + 1), path)
        except WorkbenchError as error:
            raise UsageError(str(error)) from None

    @property
    def name(self) -> str:
        """The label of this recipe in error messages."""
        return str(self.path or "recipe")

    @property
    def base(self) -> Path:
        """The folder that paths are relative to."""
        return self.path.absolute().parent if self.path else Path.cwd()

    def text(self) -> str:
        """Returns the document as YAML."""
        return to_yaml(self.data)

    def override(self, dotted: str, value: Any, option: str) -> None:
        """Sets a value by its dotted path, such as `steps.0.with.size`.

        `option` is the command-line option that error messages name for this value.
        """
        keys = dotted.split(".")
        container: Any = self.data
        key_path: list[str | int] = []
        for depth, key in enumerate(keys, 1):
            inside = ".".join(keys[: depth - 1])
            if isinstance(container, list):
                if not (key.isdecimal() and int(key) < len(container)):
                    raise UsageError(
                        f"{option}: {inside} is a list of {len(container)}, counted from 0."
                    )
                key_path.append(int(key))
            elif isinstance(container, dict):
                key = next((name for name in container if str(name) == key), key)
                key_path.append(key)
                if container.get(key) is None:
                    container[key] = {}
                    self._overrides[tuple(key_path)] = option
            else:
                raise UsageError(f"{option}: {inside} is a single value, with no '{key}' in it.")
            if depth < len(keys):
                container = container[key_path[-1]]
        uses = list(_anchor_uses(self.data, container[key_path[-1]]))
        # Overriding a value at its YAML anchor changes its aliases too.
        at_anchor = uses and uses[0][0] is container and uses[0][1] == key_path[-1]
        targets = uses if at_anchor else [(container, key_path[-1])]
        for target, target_key in targets:
            target[target_key] = value
        self._overrides[tuple(key_path)] = option

    def validate(self, registry: Registry) -> Recipe:
        """Returns the validated recipe, or raises a `UsageError` that lists every problem."""
        # `<<` copies values while the text is read, so it must be read again after a change.
        data = from_yaml(self.text(), self.name) if self._overrides else self.data
        try:
            return Recipe.model_validate(data, context=self._context(registry))
        except ValidationError as error:
            problems = recipe_problems(error, data, registry)
            ordered = sorted(problems, key=lambda problem: self._line(problem.key_path))
            raise UsageError("\n".join(map(self._format_problem, ordered))) from None

    def _format_problem(self, problem: Problem) -> str:
        where = self.locate(problem.key_path)
        dotted = ".".join(map(str, problem.key_path))
        if where == f"--set {dotted}":  # The option already shows the key path.
            return f"{where}: {problem.message}"
        return f"{where}: {problem}"

    def locate(self, key_path: KeyPath) -> str:
        """Returns the `file:line` of a value, or the command-line option that set it."""
        for length in range(len(key_path), 0, -1):
            if key_path[:length] in self._overrides:
                return self._overrides[key_path[:length]]
        return f"{self.name}:{self._line(key_path)}"

    def _line(self, key_path: KeyPath) -> int:
        node: Any = self.data
        line = 0
        with suppress(AttributeError, LookupError, TypeError):  # Go as deep as the text does.
            for key in key_path:
                line = node.lc.data[key][0]
                node = node[key]
        return line + 1

    def make_paths_absolute(self, registry: Registry) -> None:
        """Rewrites the document's relative paths as absolute ones, in place."""
        resolved = self.validate(registry).to_data()
        del resolved["steps"], resolved["variants"]
        _copy_absolute_paths(self.data, resolved)
        chains = [self.data.get("steps"), *(self.data.get("variants") or {}).values()]
        for written in (entry for entries in chains for entry in entries or ()):
            with suppress(ValidationError):  # Only a disabled step can be invalid here.
                entry = StepEntry.model_validate(written, context=self._context(registry))
                _copy_absolute_paths(written, entry.model_dump(mode="json", by_alias=True))

    def _context(self, registry: Registry) -> dict[str, Any]:
        return {"base": self.base, "registry": registry}

    def save(self, path: Path, registry: Registry) -> None:
        """Writes the recipe. In another folder, its paths are rewritten to name the same files."""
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
    """Returns whether a parsed value has a YAML anchor (`&name`)."""
    return bool(getattr(getattr(value, "anchor", None), "value", None))


def _anchor_uses(node: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the container and key of each occurrence of an anchored value, in document order."""
    if has_anchor(value) and isinstance(node, dict | list):
        keyed = enumerate(node) if isinstance(node, list) else node.items()
        if isinstance(node, CommentedMap):
            keyed = node.non_merged_items()
        for key, member in keyed:
            if member is value:
                yield node, key
            else:
                yield from _anchor_uses(member, value)


def _copy_absolute_paths(written: Any, resolved: Any) -> Any:
    """Updates `written` with each value that validation made absolute, and returns it."""
    if isinstance(written, dict) and isinstance(resolved, dict):
        for key in [key for key in written if str(key) in resolved]:
            written[key] = _copy_absolute_paths(written[key], resolved[str(key)])
    elif isinstance(written, list) and isinstance(resolved, list):
        for index, pair in enumerate(zip(list(written), resolved, strict=True)):
            written[index] = _copy_absolute_paths(*pair)
    elif written is not None and written != resolved:
        return resolved[0] if isinstance(resolved, list) and len(resolved) == 1 else resolved
    return written
