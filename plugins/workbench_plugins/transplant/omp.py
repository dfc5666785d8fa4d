"""`omp-init`: transplantation by orthogonal matching pursuit (Goddard and Fernandes Neto, 2025).

A new token is a sparse mix of shared tokens in the donor's embedding. The same mix of the model's
rows for those tokens gives its row.
"""

import numpy as np
import torch
from torch import Tensor

from workbench import Context, Source, Subject, Table, Target, WorkbenchError, read_embeddings
from workbench_plugins.transplant.pursuit import pursue


def omp(subject: Subject, target: Target, context: Context, donor: Source, k: int) -> Subject:
    """Returns the transplanted model, with a mix of `k` shared rows for each new token."""
    embedding, head = read_embeddings(donor)  # Each [donor tokens, donor hidden].
    donor_rows = min(target.given_size, len(embedding))
    shared = [id_ for id_ in target.shared if id_ < donor_rows]
    new = [id_ for id_ in target.new_ids if id_ < donor_rows]
    if not shared:
        raise WorkbenchError(f"{donor.root} shares no token with the model.")
    context.record(shared_tokens=len(shared), mixed_tokens=len(new))
    old_ids = [target.shared[id_] for id_ in shared]

    # An untied donor's head gives the mixes for the model's head and output bias.
    for_head = {name for name in subject.table_names if subject.weight(name).ndim == 1}
    for_head |= {subject.head_name} - {subject.embedding_name}
    if head is embedding:
        for_head = set()
    rows: dict[str, Table] = {}
    for table, names in ((embedding, set(subject.table_names) - for_head), (head, for_head)):
        if not (names and new):
            continue
        old_rows = {name: _rows(subject.weight(name), old_ids) for name in names}  # [shared, ...]
        batches: dict[str, list[Tensor]] = {name: [] for name in names}
        done = 0
        mixes = pursue(_rows(table, new), _rows(table, shared), k)
        for atoms, weights in mixes:  # Each [batch, k].
            for name in names:
                batches[name].append(torch.einsum("tk,tk...->t...", weights, old_rows[name][atoms]))
            done += len(atoms)
            context.progress("mixing rows", done, len(new))
        rows |= {name: torch.cat(parts).numpy() for name, parts in batches.items()}
    return target.with_new_rows(rows.__getitem__, new, how="a mix of shared tokens")


def _rows(table: Table, ids: list[int]) -> Tensor:
    return torch.from_numpy(table[ids].astype(np.float32))
