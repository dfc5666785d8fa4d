"""Limits on a recipe's YAML. A few lines of aliases can stand for more than any memory holds."""

from typing import Any

from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.events import AliasEvent

MOST_CHARACTERS = 1_000_000
MOST_LEVELS = 32
_MOST_EXPANDED = 4 * MOST_CHARACTERS


class BoundedComposer(Composer):
    """It counts each alias as what it stands for."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = self._deepest = self._size = 0
        self._extents: dict[int, tuple[int, int]] = {}
        """The size and the height of each finished node."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        size_before = self._size
        deepest_before = self._deepest
        self._deepest = self._level = self._level + 1
        self._check(event)
        node = super().compose_node(parent, index)
        if isinstance(event, AliasEvent):
            # An alias within its own node is not finished, and has no end.
            size, height = self._extents.get(id(node), (0, MOST_LEVELS + 1))
            self._size = self._size + size
            self._deepest = self._level + height
        else:
            self._size += len(node.value) + 8 if isinstance(node.value, str) else 8
            self._extents[id(node)] = (self._size - size_before, self._deepest - self._level)
        self._check(event)
        self._level = self._level - 1
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _check(self, event: Any) -> None:
        if self._deepest > MOST_LEVELS:
            problem = f"it is nested too deeply, over {MOST_LEVELS} levels"
        elif self._size > _MOST_EXPANDED:
            problem = f"with its aliases written out, it is over {_MOST_EXPANDED:,} characters"
        else:
            return
        raise ComposerError(problem=problem, problem_mark=event.start_mark)
