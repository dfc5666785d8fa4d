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
    """Yields the worst finding of each id setting, and one if generation ignores the EOS."""
    stale_stop = False
    for setting in id_settings(configs):
        findings = (_check_id(id_, setting, configs, vocabulary) for id_ in setting.ids)
        finding = min(filter(None, findings), key=lambda f: f.level, default=None)
        if finding:
            yield finding
            stale_stop |= setting.role == "eos_token" and finding.level == "error"
    if not stale_stop and (finding := _check_eos_stops(configs, vocabulary)):
        yield finding


def repair_ids(configs: Configs, vocabulary: Vocabulary) -> list[str]:
    """Fixes each error in place, and returns a note for each fix."""
    notes = []

    def repaired(setting: IdSetting, id_: int) -> int | None:
        finding = _check_id(id_, setting, configs, vocabulary)
        expected = _expected_id(setting, vocabulary)
        if not (finding and finding.level == "error"):
            return id_
        notes.append(
            f"{finding.fault} The saved model has {'none' if expected is None else expected} there."
        )
        return expected

    for setting in id_settings(configs):
        setting.renumber(partial(repaired, setting))
    finding = _check_eos_stops(configs, vocabulary)
    if finding and finding.level == "error":
        add_stops(configs, vocabulary, {vocabulary.ids[vocabulary.roles["eos_token"]]})
        notes.append(f"{finding.fault} The saved model stops there too.")
    return notes


def _check_id(
    id_: int, setting: IdSetting, configs: Configs, vocabulary: Vocabulary
) -> Finding | None:
    """Returns a finding if the id is out of range or points at an ordinary token."""
    rows = text_config(configs[MODEL]).get("vocab_size") or len(vocabulary)
    expected = _expected_id(setting, vocabulary)
    if expected is None:
        fix = "Set it to its token's current id, or remove it."
    else:
        fix = f"Set it to its token's current id, {expected}."
    is_filter = setting.key in FILTERS
    if id_ >= (max(rows, len(vocabulary)) if is_filter else len(vocabulary)):
        fault = f"{setting} has {id_}, beyond the {len(vocabulary):,} tokens."
        used = setting.role in ROLES or is_filter or expected is not None
        return Finding("error" if used else "warning", "id-out-of-range", fault, fix)
    if is_filter or id_ == expected or vocabulary.pieces[id_] in vocabulary.added:
        return None
    fault = f"{setting} has {id_}, the ordinary token {vocabulary.pieces[id_]!r}."
    # A list of stops may hold a newline on purpose, and padding is never read.
    harmless = expected is None or expected in setting.ids or setting.role == "pad_token"
    return Finding("warning" if harmless else "error", "stale-id", fault, fix)


def _expected_id(setting: IdSetting, vocabulary: Vocabulary) -> int | None:
    """Returns the token with the setting's role, or the only added token named after it."""
    role = setting.role.removesuffix("_index")
    if role in vocabulary.roles or not _MEDIA_MARKER.match(role):
        return vocabulary.role_id(role)
    matches = [piece for piece in vocabulary.added if role.removesuffix("_token") in piece]
    return vocabulary.ids[matches[0]] if len(matches) == 1 else None


def _check_eos_stops(configs: Configs, vocabulary: Vocabulary) -> Finding | None:
    """Returns a finding if the tokenizer's EOS is not among the stop ids."""
    stops = stop_ids(configs, vocabulary)
    eos = vocabulary.role_id("eos_token")
    if eos is None or eos in stops:
        return None
    named = [vocabulary.pieces[id_] for id_ in sorted(stops)]
    template = vocabulary.chat_templates.get("default", "")
    writes_eos = vocabulary.pieces[eos] in template or "eos_token" in template
    endless = writes_eos and not any(piece in template for piece in named)
    fault = f"Generation stops at {named}, and not at the EOS, {vocabulary.pieces[eos]!r}."
    fix = f"Add {eos} to eos_token_id in generation_config.json."
    return Finding("error" if endless else "warning", "never-stops", fault, fix)
