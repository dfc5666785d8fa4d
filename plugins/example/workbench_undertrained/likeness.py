"""Detects under-trained tokens from their output rows.

Training pushes the output rows of all tokens that it never sees in one direction. Control
characters, and bytes that UTF-8 never uses, show which direction that is.
"""

import numpy as np

from workbench import Subject, WorkbenchError, float_blocks, mean_row

_UNUSED_BYTES = [*range(1, 9), *range(14, 27), 0xC0, 0xC1, *range(0xF5, 0x100)]


def likeness_to_unused(subject: Subject) -> list[float]:
    """Returns the cosine between each token's centred output row and that of the unused bytes."""
    vocabulary = subject.vocabulary
    unused = [vocabulary.byte_ids[byte] for byte in _UNUSED_BYTES if byte in vocabulary.byte_ids]
    if not unused:
        raise WorkbenchError("The vocabulary has no unused byte tokens to compare with.")
    head = subject.weight(subject.head_name)[: len(vocabulary)]  # [tokens, hidden]
    centre = mean_row(head)
    direction = mean_row(head[unused]) - centre  # [hidden]
    likeness: list[float] = []
    for block in float_blocks(head):
        rows = block - centre  # [block, hidden]
        lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(direction)
        likeness += (rows @ direction / lengths.clip(min=1e-12)).tolist()
    return likeness + [0.0] * (len(vocabulary) - len(head))  # A token can lack a row.
