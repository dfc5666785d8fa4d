"""Updates the token ids in the configs after the vocabulary has changed."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from workbench.common.errors import WorkbenchError
from workbench.model.configs import (
    FILTERS,
    GENERATION,
    MODEL,
    Configs,
    IdSetting,
    id_settings,
    text_config,
)
from workbench.tokenizer.vocabulary import Vocabulary

ROLES = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token")


def renumbered(configs: Configs, old: Vocabulary, new: Vocabulary) -> Configs:
    """Returns a copy of the configs with each id mapped to the new vocabulary.

    An id follows its token. If the step gave the token's role, such as EOS, to another token, the
    id follows the role.
    """
    configs = deepcopy(configs)
    for setting in id_settings(configs):
        setting.renumber(partial(_new_id, setting, old, new))
    return configs


def _new_id(setting: IdSetting, old: Vocabulary, new: Vocabulary, id_: int) -> int | None:
    """Maps one id of a setting to the new vocabulary, or to None if it should be dropped."""
    same = same_token(old, new, id_)
    if setting.role in ROLES:
        unchanged = old.roles.get(setting.role) == new.roles.get(setting.role)
        # A list may hold other stop tokens beside the EOS, such as the end of a turn.
        is_extra = len(setting.ids) > 1 and id_ != old.role_id(setting.role)
        return same if (unchanged or is_extra) and same is not None else new.role_id(setting.role)
    if same is not None or setting.key in FILTERS:
        return same
    if id_ >= len(old):  # An id that was out of range must stay out of range.
        return max(id_, len(new))
    raise WorkbenchError(f"{setting} names {old.pieces[id_]!r}, which the new vocabulary lacks.")


def same_token(old: Vocabulary, new: Vocabulary, id_: int) -> int | None:
    """Returns the id of an old token in the new vocabulary, or None if it is not there."""
    if id_ >= len(old):
        return None
    piece = old.pieces[id_]
    if piece in old.added or old.pipeline.byte_level == new.pipeline.byte_level:
        return new.ids.get(piece)
    return new.ids_by_bytes.get(old.token_bytes[id_])


def stop_ids(configs: Configs, vocabulary: Vocabulary) -> set[int]:
    """Returns the ids at which `generate` stops. `generation_config.json` takes precedence."""
    settings = [setting for setting in id_settings(configs) if setting.key == "eos_token_id"]
    settings = [setting for setting in settings if setting.place[0] == GENERATION] or settings
    named: list[int | None] = [id_ for setting in settings for id_ in setting.ids]
    ids = named or [vocabulary.role_id("eos_token")]
    return {id_ for id_ in ids if id_ is not None and id_ < len(vocabulary)}


def suppress_stop_copies(
    configs: Configs, vocabulary: Vocabulary, sources: Sequence[Sequence[int]]
) -> None:
    """Suppresses each token that copies a stop token's row, and makes it a stop token too.

    Such a token has the same logit as the stop token, so it could be generated instead. Suppressing
    it makes transformers write the usual one. An engine that cannot suppress stops at either.
    """
    stops = stop_ids(configs, vocabulary)
    stop_rows = {sources[id_][0] for id_ in stops if len(sources[id_]) == 1}
    copies = {id_ for id_, rows in enumerate(sources) if len(rows) == 1 and rows[0] in stop_rows}
    copies -= stops
    add_stops(configs, vocabulary, copies)
    suppress(configs, vocabulary, copies)


def add_stops(configs: Configs, vocabulary: Vocabulary, added: set[int]) -> None:
    """Lists more stop tokens in both configs, since engines differ in which one they read."""
    if not added:
        return
    holders = [s.holder for s in id_settings(configs) if s.key == "eos_token_id"]
    current = sorted(stop_ids(configs, vocabulary))
    holders.append(text_config(configs[MODEL]))
    if configs.get(GENERATION):
        holders.append(configs[GENERATION])
    for holder in holders:
        listed = holder.get("eos_token_id")
        if listed is None:
            listed = current
        elif not isinstance(listed, list):
            listed = [listed]
        holder["eos_token_id"] = [*listed, *sorted(added.difference(listed))]


def suppress(configs: Configs, vocabulary: Vocabulary, token_ids: set[int]) -> None:
    """Adds these ids to `suppress_tokens` in place. The EOS is never suppressed."""
    if not token_ids and GENERATION not in configs:
        return
    # Once this file exists, generate takes no ids from config.json.
    model = configs[MODEL] | text_config(configs[MODEL])
    ids = {f"{role}_id": model[f"{role}_id"] for role in ROLES[:3] if f"{role}_id" in model}
    generation = configs.setdefault(GENERATION, deepcopy(ids))
    suppressed = token_ids | set(generation.pop("suppress_tokens", None) or ())
    suppressed.discard(vocabulary.role_id("eos_token"))
    stops = stop_ids(configs, vocabulary)
    if stops <= suppressed:
        suppressed -= stops
    if suppressed:
        generation["suppress_tokens"] = sorted(suppressed)
