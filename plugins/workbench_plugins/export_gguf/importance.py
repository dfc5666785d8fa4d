"""How much an error in each column of a matrix matters: as much as the square of its input."""

import numpy as np

from workbench import Context, Subject, Table
from workbench_plugins.export_gguf import ExportGguf
from workbench_plugins.export_gguf.tensor import Tensor, head_name

# Every column keeps this share of a typical one's weight, for the text that the corpus lacks.
_FLOOR = 0.05
_CEILING = 1e5


def column_importance(
    step: ExportGguf, subject: Subject, tensors: list[Tensor], context: Context
) -> dict[str, Table]:
    by_name = {tensor.name: tensor for tensor in tensors}
    squares = {}
    if step.corpus:
        from workbench_plugins.export_gguf.activations import measure_inputs

        squares = measure_inputs(subject, tensors, step.corpus, step.tokens, context)
    # The head's input follows the gain of the last norm, which needs no text.
    # In GPT-2, a few of those gains dwarf the rest.
    gain = by_name["output_norm.weight"].read(subject, slice(None))
    squares.setdefault(head_name(tensors), np.square(gain))

    importance = {}
    for name, square in squares.items():
        order = by_name[name].column_order
        relative = square / max(float(np.median(square)), 1e-12)
        importance[name] = (
            relative[slice(None) if order is None else order].clip(max=_CEILING) + _FLOOR
        )
    return importance
