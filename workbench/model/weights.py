"""Defines `Weights`, the view of a stage that the shard writer and the torch loader take."""

from dataclasses import dataclass
from functools import cached_property

from workbench.common.files import Json
from workbench.model.tensors import LazyTensor, Tensors, short_name


@dataclass(frozen=True, eq=False)
class Weights:
    """A stage's tensors and architecture, without its tokenizer."""

    tensors: Tensors
    embedding: str
    head: str
    """The name of the table that gives the logits. In a tied model, that is the embedding."""
    tables: list[str]
    """The names of all tensors with a row for each token."""
    unused: set[str]
    """The names of the tensors that text does not pass through, such as a vision tower's."""
    source_dtype: str
    config: Json | None = None
    """`config.json`, or None while the source's file still applies."""
    changed_settings: Json | None = None
    """The settings of the architecture that differ from the source's."""

    @cached_property
    def body(self) -> dict[str, LazyTensor]:
        """The tensors between the embedding and the head, by short name."""
        others = {*self.tables, *self.unused}
        return {short_name(name): t for name, t in self.tensors.items() if name not in others}

    def same_architecture(self, other: "Weights") -> bool:
        """Returns whether one torch model can hold either: only values and row counts differ."""
        same_settings = (self.changed_settings or {}) == (other.changed_settings or {})
        return self is other or (same_settings and self._shapes == other._shapes)

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        widths = {"embedding": self.tensors[self.embedding].shape[1:]}
        return widths | {name: tensor.shape for name, tensor in self.body.items()}
