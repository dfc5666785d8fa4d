"""Chooses the rows of a target tokenizer's special tokens, so that the model still stops."""

from collections.abc import Mapping

from workbench.model.subject import Subject
from workbench.tokenizer.vocabulary import Vocabulary


def special_sources(
    subject: Subject,
    given: Vocabulary,
    target: Vocabulary,
    specials: str,
    special_text: Mapping[str, str],
) -> dict[int, list[int]]:
    """Maps each special token's id to the old ids whose mean row it gets.

    That is the old token of the same name, or else the one with the same role.
    """
    source = subject.vocabulary
    sources = {
        target.ids[piece]: [source.ids[piece]] if piece in source.added else []
        for piece, flags in target.added.items()
        if flags["special"] or piece in source.added
    }
    stops = subject.stop_ids
    end = source.role_id("eos_token")
    if end not in stops:
        end = min(stops, default=None)
    begin = source.role_id("bos_token")
    if begin is None:
        begin = end
    if specials == "target" and target.chat_templates:
        # In a chat, the model stops with the token that ends a turn in its chat template.
        template = source.chat_templates.get("default", "")
        turn_ends = [id_ for id_ in sorted(stops) if source.pieces[id_] in template]
        if turn_ends and end not in turn_ends:
            end = turn_ends[0]
    for role, row in (("eos_token", end), ("bos_token", begin)):
        id_ = given.role_id(role)
        if id_ is None or row is None:
            continue
        # Generation will stop at the target's EOS, so it needs a row that the model stops with.
        must_stop = (specials, role) == ("target", "eos_token")
        if not sources.get(id_) or (must_stop and sources[id_][0] not in stops):
            sources[id_] = [row]
    for piece, text in special_text.items():
        if text in source.added:
            sources[target.ids[piece]] = [source.ids[text]]
        else:
            sources[target.ids[piece]] = source.encode_inside([text])[0]
    return sources
