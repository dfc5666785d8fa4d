"""Where each row of a transplanted vocabulary comes from."""

from collections.abc import Container

import numpy as np

from workbench import Context, Subject, Table, Vocabulary, float_blocks, mean_row
from workbench_plugins.transplant import FvtInit, RandomInit, Transplant
from workbench_plugins.transplant.target import fit_target


def fvt(step: FvtInit, subject: Subject, context: Context) -> Subject:
    context.progress("re-encoding the target's pieces")
    own = step.read_target(subject.vocabulary, context)
    target = fit_target(step, own, subject.vocabulary, context.note)
    sources = subject.vocabulary.encode_bytes(target.token_bytes)
    specials = special_sources(step, subject, own, target)
    raw_bytes = target.fallback_ids - specials.keys()
    pieces = [ids for i, ids in enumerate(sources) if i not in specials and i not in raw_bytes]
    encoded = [len(ids) for ids in pieces if ids]
    own_specials = sum(id_ < len(own) for id_ in specials)
    context.record(
        fvt_pieces=len(encoded),
        mean_source_pieces=sum(encoded) / max(len(encoded), 1),
        byte_pieces=len(raw_bytes),
        special_pieces=own_specials,
        empty_pieces=len(pieces) - len(encoded),
        carried_specials=len(specials) - own_specials,
    )
    if step.bytes == "mean":
        specials |= {id_: [] for id_ in raw_bytes}
    sources = [specials.get(i, ids) for i, ids in enumerate(sources)]
    explain_rows(context, target, sources, "the mean of all rows")
    return subject.replace_vocabulary(target, sources)


def random(step: RandomInit, subject: Subject, context: Context) -> Subject:
    context.progress("drawing rows")
    own = step.read_target(subject.vocabulary, context)
    target = fit_target(step, own, subject.vocabulary, context.note)
    shared = subject.vocabulary.ids_by_bytes if step.keep_shared else {}
    specials = special_sources(step, subject, own, target)
    sources = [
        specials.get(id_, [shared[data]] if data in shared else [])
        for id_, data in enumerate(target.token_bytes)
    ]
    context.record(random_rows=sources.count([]))
    explain_rows(context, target, sources, "random")
    generator = np.random.default_rng([context.seed, context.stage])

    def draw(table: Table, count: int) -> Table:
        mean = mean_row(table)
        squares = sum(np.square(block - mean).sum(axis=0) for block in float_blocks(table))
        rows = np.empty((count, *table.shape[1:]), table.dtype)
        deviation = np.sqrt(squares / len(table))
        for block in np.array_split(rows, count // 1024 + 1):
            block[:] = generator.standard_normal(block.shape, np.float32) * deviation + mean
        return rows

    return subject.replace_vocabulary(target, sources, fill=draw)


def explain_rows(
    context: Context,
    target: Vocabulary,
    sources: list[list[int]],
    fill: str,
    mixed: Container[int] = (),
) -> None:
    rows = (fill, "copied", "the mean of its old pieces", "a mix of shared tokens")
    reasons = [f"in the new tokenizer; its row is {row}" for row in rows]
    context.explain(
        target.pieces,
        [reasons[3 if i in mixed else min(len(ids), 2)] for i, ids in enumerate(sources)],
    )


def special_sources(
    step: Transplant, subject: Subject, own: Vocabulary, target: Vocabulary
) -> dict[int, list[int]]:
    """A special token takes the row of its namesake, or else of the source's token in its role."""
    source = subject.vocabulary
    sources = {
        target.ids[piece]: [source.ids[piece]] if piece in source.added else []
        for piece, flags in target.added.items()
        if flags["special"] or piece in source.added
    }
    stops = subject.stop_ids
    end = source.role_id("eos_token")
    end = end if end in stops else min(stops, default=None)
    begin = source.role_id("bos_token")
    begin = end if begin is None else begin
    if step.specials == "target" and target.chat_templates:
        # In a chat, the model stops with the token that ends a turn in its own template.
        template = source.chat_templates.get("default", "")
        turn_ends = [id_ for id_ in sorted(stops) if source.pieces[id_] in template]
        end = end if end in turn_ends else next(iter(turn_ends), end)
    for role, row in (("eos_token", end), ("bos_token", begin)):
        id_ = own.role_id(role)
        if id_ is None or row is None:
            continue
        # Generation will stop at the target's EOS, so it needs a row that the model stops with.
        must_stop = (step.specials, role) == ("target", "eos_token")
        if not sources.get(id_) or (must_stop and sources[id_][0] not in stops):
            sources[id_] = [row]
    for piece, text in step.special_text.items():
        sources[target.ids[piece]] = (
            [source.ids[text]] if text in source.added else source.encode_inside([text])[0]
        )
    return sources
