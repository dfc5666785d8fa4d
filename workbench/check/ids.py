"""Token ids in the configs that no longer name what they should."""

from collections.abc import Iterator

from workbench.check.finding import Finding
from workbench.checkpoint.configs import FILTERS, MODEL, Configs, id_settings, text_config
from workbench.checkpoint.renumber import ROLES, stop_ids
from workbench.vocab.vocabulary import Vocabulary


def in_configs(configs: Configs, vocabulary: Vocabulary) -> Iterator[Finding]:
    rows, stale_stop = text_config(configs[MODEL]).get("vocab_size") or len(vocabulary), False
    for setting in id_settings(configs):
        own = vocabulary.role_id(setting.role)
        mend = "Set it to its token's present id" + (
            ", or remove it." if own is None else f", {own}."
        )
        for id_ in setting.ids:
            if id_ >= (max(rows, len(vocabulary)) if setting.key in FILTERS else len(vocabulary)):
                fault = f"{setting} has {id_}, beyond the {len(vocabulary):,} tokens."
                harmful = setting.role in ROLES or setting.key in FILTERS or id_ >= rows
                yield Finding("error" if harmful else "warning", "id-out-of-range", fault, mend)
            elif setting.key in FILTERS or id_ == own or vocabulary.pieces[id_] in vocabulary.added:
                continue
            else:
                fault = f"{setting} has {id_}, the ordinary token {vocabulary.pieces[id_]!r}."
                # A list of stops may hold a line end on purpose, and padding is never read.
                harmless = own in setting.ids or setting.role == "pad_token"
                yield Finding("warning" if harmless else "error", "stale-id", fault, mend)
            stale_stop |= setting.role == "eos_token"
            break
    stops, end = stop_ids(configs, vocabulary), vocabulary.role_id("eos_token")
    if end is not None and end not in stops and not stale_stop:
        named = [vocabulary.pieces[id_] for id_ in sorted(stops)]
        template = vocabulary.chat_templates.get("default", "")
        writes_end = vocabulary.pieces[end] in template or "eos_token" in template
        endless = writes_end and not any(piece in template for piece in named)
        fault = f"Generation stops at {named}, and not at the EOS, {vocabulary.pieces[end]!r}."
        mend = f"Add {end} to eos_token_id in generation_config.json."
        yield Finding("error" if endless else "warning", "never-stops", fault, mend)
