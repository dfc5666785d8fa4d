"""Finds token ids in the configs that name the wrong token or none, and repairs what it can."""

import re
from collections.abc import Iterator
from functools import partial

from workbench.common.finding import Finding
from workbench.model.configs import (
    FILTERS,
    MODEL,
    Configs,
    IdSetting,
    id_settings,
    text_config,
)
from workbench.model.renumber import ROLES, add_stops, stop_ids
from workbench.tokenizer.vocabulary import Vocabulary

_MEDIA_MARKER = re.compile(r"image|video|vision|audio")


def in_configs(configs: Configs, vocabulary: Vocabulary) -> Iterator[Finding]:
    stale_stop = False
    for setting in id_settings(configs):
        findings = (_in_id(id_, setting, configs, vocabulary) for id_ in setting.ids)
        if finding := min(filter(None, findings), key=lambda f: f.level, default=None):
            yield finding
            stale_stop |= setting.role == "eos_token" and finding.level == "error"
    if not stale_stop and (finding := _unheeded_eos(configs, vocabulary)):
        yield finding


def repair_ids(configs: Configs, vocabulary: Vocabulary) -> list[str]:
    """Fixes each error in place, and says what it did."""
    notes = []

    def repaired(setting: IdSetting, id_: int) -> int | None:
        finding = _in_id(id_, setting, configs, vocabulary)
        right = _right_id(setting, vocabulary)
        if not (finding and finding.level == "error"):
            return id_
        notes.append(
            f"{finding.fault} The saved model has {'none' if right is None else right} there."
        )
        return right

    for setting in id_settings(configs):
        setting.renumber(partial(repaired, setting))
    if (finding := _unheeded_eos(configs, vocabulary)) and finding.level == "error":
        add_stops(configs, vocabulary, {vocabulary.ids[vocabulary.roles["eos_token"]]})
        notes.append(f"{finding.fault} The saved model stops there too.")
    return notes


def _in_id(
    id_: int, setting: IdSetting, configs: Configs, vocabulary: Vocabulary
) -> Finding | None:
    rows = text_config(configs[MODEL]).get("vocab_size") or len(vocabulary)
    right = _right_id(setting, vocabulary)
    mend = "Set it to its token's present id" + (
        ", or remove it." if right is None else f", {right}."
    )
    is_filter = setting.key in FILTERS
    if id_ >= (max(rows, len(vocabulary)) if is_filter else len(vocabulary)):
        fault = f"{setting} has {id_}, beyond the {len(vocabulary):,} tokens."
        used = setting.role in ROLES or is_filter or right is not None
        return Finding("error" if used else "warning", "id-out-of-range", fault, mend)
    if is_filter or id_ == right or vocabulary.pieces[id_] in vocabulary.added:
        return None
    fault = f"{setting} has {id_}, the ordinary token {vocabulary.pieces[id_]!r}."
    # A list of stops may hold a line end on purpose, and padding is never read.
    harmless = right is None or right in setting.ids or setting.role == "pad_token"
    return Finding("warning" if harmless else "error", "stale-id", fault, mend)


def _right_id(setting: IdSetting, vocabulary: Vocabulary) -> int | None:
    """The token with the setting's role, or the only one so named, as `<|image_pad|>` is."""
    role = setting.role.removesuffix("_index")
    if role in vocabulary.roles or not _MEDIA_MARKER.match(role):
        return vocabulary.role_id(role)
    namesakes = [piece for piece in vocabulary.added if role.removesuffix("_token") in piece]
    return vocabulary.ids[namesakes[0]] if len(namesakes) == 1 else None


def _unheeded_eos(configs: Configs, vocabulary: Vocabulary) -> Finding | None:
    stops = stop_ids(configs, vocabulary)
    end = vocabulary.role_id("eos_token")
    if end is None or end in stops:
        return None
    named = [vocabulary.pieces[id_] for id_ in sorted(stops)]
    template = vocabulary.chat_templates.get("default", "")
    writes_end = vocabulary.pieces[end] in template or "eos_token" in template
    endless = writes_end and not any(piece in template for piece in named)
    fault = f"Generation stops at {named}, and not at the EOS, {vocabulary.pieces[end]!r}."
    mend = f"Add {end} to eos_token_id in generation_config.json."
    return Finding("error" if endless else "warning", "never-stops", fault, mend)
