"""Weights each column's quantization error by its squared input, like llama.cpp's imatrix."""

import numpy as np

from workbench import Context, Corpus, Subject, Table
from workbench_plugins.export_gguf.tensor import Tensor, head_name

# Both are relative to the median column, and were chosen by hand. The floor protects the columns
# that only text unlike the corpus uses.
_FLOOR = 0.05
_CEILING = 1e5


def column_importance(
    subject: Subject, tensors: list[Tensor], corpus: Corpus | None, tokens: int, context: Context
) -> dict[str, Table]:
    """Returns a `[columns]` array of error weights for each GGUF tensor name.

    Without a corpus, only the head has one.
    """
    by_name = {tensor.name: tensor for tensor in tensors}
    squares = {}
    if corpus:
        from workbench_plugins.export_gguf.activations import measure_inputs

        squares = measure_inputs(subject, tensors, corpus, tokens, context)
    # Without a corpus, the final norm's gain estimates the size of the head's inputs.
    # In GPT-2, a few of those gains dwarf the rest.
    gain = by_name["output_norm.weight"].read(subject, slice(None))
    squares.setdefault(head_name(tensors), np.square(gain))

    importance = {}
    for name, square in squares.items():
        order = by_name[name].column_order
        relative = square / max(float(np.median(square)), 1e-12)
        if order is not None:
            relative = relative[order]
        importance[name] = relative.clip(max=_CEILING) + _FLOOR
    return importance
