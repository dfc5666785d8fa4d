"""Limits a recipe's size and depth, since a few YAML aliases can expand past any memory."""

from typing import Any

from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.events import AliasEvent

# Chosen by hand, far above what a real recipe needs.
MOST_CHARACTERS = 1_000_000
_MAX_LEVELS = 32
_MAX_EXPANDED = 4 * MOST_CHARACTERS


class BoundedComposer(Composer):
    """Rejects YAML that is too large or too deep, counting each alias at its expanded size."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = 0
        self._deepest = 0
        self._size = 0
        self._extents: dict[int, tuple[int, int]] = {}
        """The expanded size and the height of each finished node, by its `id`."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Composes one node, and updates the running size and depth."""
        event = self.parser.peek_event()
        size_before = self._size
        deepest_before = self._deepest
        self._level += 1
        self._deepest = self._level
        self._check(event)
        node = super().compose_node(parent, index)
        if isinstance(event, AliasEvent):
            # An alias to an unfinished node is recursive, so it counts as too deep.
            size, height = self._extents.get(id(node), (0, _MAX_LEVELS + 1))
            self._size += size
            self._deepest = self._level + height
        else:
            self._size += len(node.value) + 8 if isinstance(node.value, str) else 8
            self._extents[id(node)] = (self._size - size_before, self._deepest - self._level)
        self._check(event)
        self._level -= 1
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _check(self, event: Any) -> None:
        if self._deepest > _MAX_LEVELS:
            problem = f"it is nested too deeply, over {_MAX_LEVELS} levels"
        elif self._size > _MAX_EXPANDED:
            problem = f"with its aliases written out, it is over {_MAX_EXPANDED:,} characters"
        else:
            return
        raise ComposerError(problem=problem, problem_mark=event.start_mark)
