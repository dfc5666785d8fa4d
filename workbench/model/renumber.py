"""Keeping the configs in step with a new vocabulary."""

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
    """Each id follows its token, or its role where the step gave that to another token."""
    configs = deepcopy(configs)
    for setting in id_settings(configs):
        setting.renumber(partial(_follow, setting, old, new))
    return configs


def _follow(setting: IdSetting, old: Vocabulary, new: Vocabulary, id_: int) -> int | None:
    same = same_token(old, new, id_)
    if setting.role in ROLES:
        unchanged = old.roles.get(setting.role) == new.roles.get(setting.role)
        # A list holds further stops beside the role's own, such as the end of a turn.
        further = len(setting.ids) > 1 and id_ != old.role_id(setting.role)
        return same if (unchanged or further) and same is not None else new.role_id(setting.role)
    if same is not None or setting.key in FILTERS:
        return same
    if id_ >= len(old):  # It named no token, and must still name none.
        return max(id_, len(new))
    raise WorkbenchError(f"{setting} names {old.pieces[id_]!r}, which the new vocabulary lacks.")


def same_token(old: Vocabulary, new: Vocabulary, id_: int) -> int | None:
    if id_ >= len(old):
        return None
    piece = old.pieces[id_]
    if piece in old.added or old.pipeline.byte_level == new.pipeline.byte_level:
        return new.ids.get(piece)
    return new.ids_by_bytes.get(old.token_bytes[id_])


def stop_ids(configs: Configs, vocabulary: Vocabulary) -> set[int]:
    """The tokens at which `generate` stops. `generation_config.json` has the last word."""
    settings = [setting for setting in id_settings(configs) if setting.key == "eos_token_id"]
    settings = [setting for setting in settings if setting.place[0] == GENERATION] or settings
    named: list[int | None] = [id_ for setting in settings for id_ in setting.ids]
    ids = named or [vocabulary.role_id("eos_token")]
    return {id_ for id_ in ids if id_ is not None and id_ < len(vocabulary)}


def stop_twins(
    configs: Configs, vocabulary: Vocabulary, sources: Sequence[Sequence[int]]
) -> set[int]:
    """A token with a copy of a stop token's row ties with it, and may be generated instead."""
    stops = stop_ids(configs, vocabulary)
    stop_rows = {sources[id_][0] for id_ in stops if len(sources[id_]) == 1}
    return {i for i, rows in enumerate(sources) if len(rows) == 1 and rows[0] in stop_rows} - stops


def add_stops(configs: Configs, vocabulary: Vocabulary, added: set[int]) -> None:
    """Lists more stop tokens in both configs, since engines differ in which one they read."""
    if not added:
        return
    holders = [s.holder for s in id_settings(configs) if s.key == "eos_token_id"]
    present = sorted(stop_ids(configs, vocabulary))
    for holder in (*holders, text_config(configs[MODEL]), *filter(None, [configs.get(GENERATION)])):
        listed = holder.get("eos_token_id")
        listed = present if listed is None else listed if isinstance(listed, list) else [listed]
        holder["eos_token_id"] = [*listed, *sorted(added.difference(listed))]


def suppress(configs: Configs, vocabulary: Vocabulary, barred: set[int]) -> None:
    """Has `generate` never write these tokens, and always be free to write the EOS."""
    if not barred and GENERATION not in configs:
        return
    # Once this file exists, generate takes no ids from config.json.
    model = configs[MODEL] | text_config(configs[MODEL])
    ids = {f"{role}_id": model[f"{role}_id"] for role in ROLES[:3] if f"{role}_id" in model}
    generation = configs.setdefault(GENERATION, deepcopy(ids))
    suppressed = barred | set(generation.pop("suppress_tokens", None) or ())
    suppressed.discard(vocabulary.role_id("eos_token"))
    if (stops := stop_ids(configs, vocabulary)) <= suppressed:
        suppressed -= stops
    if suppressed:
        generation["suppress_tokens"] = sorted(suppressed)
