"""`fvt-init`: Fast Vocabulary Transfer (Gee et al., 2022)."""

from workbench import Context, Subject, Target


def fvt(target: Target, context: Context, *, exact_bytes: bool) -> Subject:
    """Returns the transplanted model, with the mean row of its old subwords for each token.

    Without `exact_bytes`, a byte piece gets the mean of all rows and not the old row of its byte.
    """
    raw_bytes = target.vocabulary.fallback_ids - target.specials.keys()
    not_text = raw_bytes | target.specials.keys()
    lengths = [len(ids) for id_, ids in enumerate(target.subwords) if id_ not in not_text]
    encoded = len(lengths) - lengths.count(0)
    # The target came with these. The others are carried over from the model.
    given_specials = sum(id_ < target.given_size for id_ in target.specials)
    context.record(
        fvt_pieces=encoded,
        mean_source_pieces=sum(lengths) / max(encoded, 1),
        byte_pieces=len(raw_bytes),
        special_pieces=given_specials,
        empty_pieces=lengths.count(0),
        carried_specials=len(target.specials) - given_specials,
    )
    # A token with no old ids gets the mean of all rows.
    unsourced = set() if exact_bytes else raw_bytes
    return target.with_means(
        [[] if i in unsourced else ids for i, ids in enumerate(target.subwords)]
    )
