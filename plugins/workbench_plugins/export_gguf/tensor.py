"""Describes one tensor of a GGUF file, and how it is computed from one of the model's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench import Ids, Subject, Table

EMBEDDING = "token_embd.weight"
OUTPUT = "output.weight"


def head_name(tensors: "list[Tensor]") -> str:
    """Returns the name of the matrix that gives the logits: the embedding, in a tied model."""
    return OUTPUT if any(tensor.name == OUTPUT for tensor in tensors) else EMBEDDING


@dataclass(frozen=True)
class Tensor:
    """A GGUF tensor: its source, and the transforms that `read` applies to it."""

    name: str
    shape: tuple[int, ...]
    """In numpy's order, which is the reverse of ggml's: `[rows, columns]`."""
    source: str | Table
    """The name of the model's tensor, or the values of one that only GGUF has."""
    transposed: bool = False
    row_order: Ids | None = None
    column_order: Ids | None = None
    scale: float = 1
    change: Callable[[Table], Table] | None = None
    """An elementwise transform. `restore` cannot undo it, so the tensor must stay float32."""

    @property
    def part(self) -> str:
        """The tensor's role in its layer, such as `attn_q` for `blk.3.attn_q.weight`."""
        return self.name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]

    @property
    def is_matrix(self) -> bool:
        """Whether llama.cpp multiplies by it, and so can take it quantized."""
        return len(self.shape) == 2 and self.part not in ("position_embd", "ssm_conv1d")

    def read(self, subject: Subject, rows: slice) -> Table:
        """Returns some rows in GGUF's layout, in float32. No other rows stay in memory."""
        values = subject.weight(self.source) if isinstance(self.source, str) else self.source
        values = values.T if self.transposed else values.reshape(self.shape)
        values = values[rows if self.row_order is None else self.row_order[rows]]
        if self.column_order is not None:
            values = values[:, self.column_order]
        values = values.astype(np.float32, order="C")
        if self.change:
            values = self.change(values)
        return values if self.scale == 1 else values * np.float32(self.scale)

    def restore(self, values: Table) -> Table:
        """Converts a whole matrix from GGUF's layout back to the model's."""
        if self.row_order is not None:
            values = values[np.argsort(self.row_order)]
        if self.column_order is not None:
            values = values[:, np.argsort(self.column_order)]
        values = values / np.float32(self.scale)
        return values.T if self.transposed else values
