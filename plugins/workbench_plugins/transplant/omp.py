"""`omp-init`: a new token is the mix of shared tokens that it is in the donor's embedding."""

import numpy as np
import torch
from torch import Tensor

from workbench import Context, Subject, Table, WorkbenchError, read_embeddings
from workbench_plugins.transplant import OmpInit
from workbench_plugins.transplant.pursuit import pursue
from workbench_plugins.transplant.rows import explain_rows, special_sources
from workbench_plugins.transplant.target import fit_target


def omp(step: OmpInit, subject: Subject, context: Context) -> Subject:
    own, old = step.read_target(subject.vocabulary, context), subject.vocabulary
    target = fit_target(step, own, old, context.note)
    embedding, head = read_embeddings(step.donor)
    specials = special_sources(step, subject, own, target)
    sources = [specials.get(i, ids) for i, ids in enumerate(old.encode_bytes(target.token_bytes))]
    shared, new = [], []
    for id_, data in enumerate(target.token_bytes[: min(len(own), len(embedding))]):
        if id_ in specials:
            continue
        if old.ids_by_bytes.get(data, subject.rows) < subject.rows:
            sources[id_] = [old.ids_by_bytes[data]]
            shared.append(id_)
        else:
            new.append(id_)
    if not shared:
        raise WorkbenchError(f"{step.donor.root} shares no token with the model.")
    context.record(shared_tokens=len(shared), mixed_tokens=len(new))
    explain_rows(context, target, sources, "the mean of all rows", set(new))
    result = subject.replace_vocabulary(target, sources)
    if not new:
        return result

    for_head = {name for name in result.table_names if result.weight(name).ndim == 1}
    for_head |= {result.head_name} - {result.embedding_name}
    for_head = set() if head is embedding else for_head
    rows: dict[str, Table] = {}
    for donor, names in ((embedding, set(result.table_names) - for_head), (head, for_head)):
        if names:
            tables = {name: _tensor(result.weight(name), shared) for name in names}
            parts: dict[str, list[Tensor]] = {name: [] for name in names}
            done = 0
            for atoms, weights in pursue(_tensor(donor, new), _tensor(donor, shared), step.k):
                for name, table in tables.items():
                    parts[name].append(torch.einsum("tk,tk...->t...", weights, table[atoms]))
                context.progress("mixing rows", done := done + len(atoms), len(new))
            rows |= {name: torch.cat(own_parts).numpy() for name, own_parts in parts.items()}
    return result.with_rows(np.array(new), rows)


def _tensor(table: Table, ids: list[int]) -> Tensor:
    return torch.from_numpy(table[ids].astype(np.float32))
