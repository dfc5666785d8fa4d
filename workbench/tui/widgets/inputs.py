"""Lines of input: one that keeps still while idle, and one that completes paths with tab."""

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
    def __init__(self, value: str = "", **options: Any) -> None:
        super().__init__(visible(value), compact=True, **options)
        self.cursor_blink = False  # A blinking cursor would send bytes over SSH all day.

    def replace(self, text: str, start: int, end: int) -> None:
        """Pasted text can hold controls, which the terminal would obey."""
        super().replace(visible(text), start, end)


class Completer(Suggester):
    """Completes the last item of a list, from the files under `base` and from `names`."""

    def __init__(self, base: Path, names: Sequence[str] = ()) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._base = base
        self._names = names

    def candidates(self, value: str) -> list[str]:
        earlier, comma, typed = value.rpartition(", ")
        folder, slash, start = typed.rpartition("/")
        found = [name for name in self._names if name.startswith(typed)]
        place = self._base / os.path.expanduser(folder + slash)  # noqa: PTH111
        with suppress(OSError, ValueError), os.scandir(place) as entries:
            found += sorted(
                folder + slash + entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
        return [earlier + comma + one for one in found if typed and one.isprintable()]

    def completion(self, value: str) -> str:
        return os.path.commonprefix(self.candidates(value)) or value  # noqa: RUF071

    async def get_suggestion(self, value: str) -> str | None:
        return self.completion(value)


class PathLine(Line):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", "complete or next")]

    def __init__(self, value: str, completer: Completer, **options: Any) -> None:
        super().__init__(value, suggester=completer, **options)
        self.completer = completer
        self._settled = self.value

    def action_complete(self) -> None:
        """A value that was not typed here, such as a folder, is not completed further."""
        longer = self.completer.completion(self.value)
        if longer == self.value or self.value == self._settled:
            self.screen.focus_next()
        else:
            self.value = self._settled = longer
            self.cursor_position = len(longer)

    def choices(self) -> str:
        """What the text could go on to, where that is open."""
        found = self.completer.candidates(self.value)
        return "  ".join(Path(one).name + "/" * one.endswith("/") for one in found[:12]) * (
            len(found) > 1
        )
