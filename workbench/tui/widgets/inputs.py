"""Single-line inputs: a plain one, and one that completes paths with tab."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from textual.binding import Binding, BindingType
from textual.suggester import Suggester
from textual.widgets import Input

from workbench.report.display.text import visible


class Line(Input):
    """A compact input whose cursor does not blink."""

    def __init__(self, value: str = "", **options: Any) -> None:
        super().__init__(visible(value), compact=True, **options)
        self.cursor_blink = False  # A blinking cursor would send bytes over SSH all day.

    def replace(self, text: str, start: int, end: int) -> None:
        """Escapes control characters in pasted text, which the terminal would interpret."""
        super().replace(visible(text), start, end)


class Completer(Suggester):
    """Completes the last item of a list, from the files under `base` and from `names`."""

    def __init__(self, base: Path, names: Sequence[str] = ()) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._base = base
        self._names = names

    def candidates(self, value: str) -> list[str]:
        """Returns every full value that `value` could be completed to."""
        earlier, comma, typed = value.rpartition(", ")
        folder, slash, start = typed.rpartition("/")
        found = [name for name in self._names if name.startswith(typed)]
        directory = self._base / os.path.expanduser(folder + slash)  # noqa: PTH111
        with suppress(OSError, ValueError), os.scandir(directory) as entries:
            found += sorted(
                folder + slash + entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
        return [earlier + comma + path for path in found if typed and path.isprintable()]

    def completion(self, value: str) -> str:
        """Returns the longest common prefix of the candidates, or `value` if there is none."""
        return os.path.commonprefix(self.candidates(value)) or value  # noqa: RUF071

    async def get_suggestion(self, value: str) -> str | None:
        return self.completion(value)


class PathLine(Line):
    """An input in which tab completes a path or a model name."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", "complete or next")]

    def __init__(self, value: str, completer: Completer, **options: Any) -> None:
        super().__init__(value, suggester=completer, **options)
        self.completer = completer
        self._last_completed = self.value

    def action_complete(self) -> None:
        """Completes the value, or moves on if nothing was typed since the last completion."""
        completed = self.completer.completion(self.value)
        if completed == self.value or self.value == self._last_completed:
            self.screen.focus_next()
        else:
            self.value = completed
            self._last_completed = completed
            self.cursor_position = len(completed)

    def choices(self) -> str:
        """Returns the possible completions as one line, if there is more than one."""
        found = self.completer.candidates(self.value)
        if len(found) < 2:
            return ""
        return "  ".join(Path(path).name + "/" * path.endswith("/") for path in found[:12])
