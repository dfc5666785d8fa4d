"""Verifies a saved model as plain transformers loads it, before the model is published."""

from collections.abc import Iterator
from pathlib import Path

from workbench.common.files import Json
from workbench.common.source import Source
from workbench.model.configs import FILTERS, GENERATION, MODEL, id_settings
from workbench.model.id_checks import in_configs
from workbench.model.renumber import ROLES
from workbench.model.subject import Subject
from workbench.model.tensors import find_tensors
from workbench.tokenizer.pipeline import flatten
from workbench.tokenizer.vocabulary import Vocabulary
from workbench.validation import text, weights
from workbench.validation.model_class import subject_against_class


def faults(subject: Subject, folder: Path, probes: list[str], loaded: Json) -> Iterator[str]:
    """Yields every error that `workbench check` would find, and each difference from the subject.

    `loaded` is the result of `transformers_worker.load_saved` for the folder and the probes.
    """
    vocabulary = subject.vocabulary
    source = subject.checkpoint.vocabulary
    yield from loading_faults(vocabulary, probes, loaded)
    if lost := text.lost_text(probes, source.decode(source.encode(probes)), loaded["decoded"]):
        yield f"Text that the source keeps is lost: {lost[0][0]!r} comes back as {lost[0][1]!r}."
    yield from _stale_ids(subject, loaded)

    tensors = find_tensors(Source.model_validate(folder))
    if {name: tensor.shape for name, tensor in tensors.items()} != subject.shapes:
        yield "The saved tensors are not those that were scored."
    tables = subject.table_names
    config = loaded["configs"][MODEL]
    findings = [
        *text.in_round_trip(vocabulary),
        *in_configs(loaded["configs"], vocabulary),
        *weights.in_tables(tensors, config, subject.checkpoint.kind, vocabulary, tables),
        *(weights.in_row_counts(tensors, config, tables) if subject.has_edited_tables else ()),
        *subject_against_class(subject),
    ]
    yield from (f"{found.fault} {found.mend}" for found in findings if found.level == "error")


def loading_faults(vocabulary: Vocabulary, probes: list[str], loaded: Json) -> Iterator[str]:
    """Yields each way in which `AutoTokenizer` differs from the vocabulary that was scored."""
    if loaded["pieces"] != list(vocabulary.pieces):
        yield "AutoTokenizer numbers the tokens differently from tokenizer.json."
    for part, component in loaded["pipeline"].items():
        if not _same_components(flatten(component, part), getattr(vocabulary.pipeline, part)):
            yield f"AutoTokenizer replaces the {part} of tokenizer.json."
    if not loaded["bpe"].items() <= vocabulary.pipeline.bpe.items():
        yield "AutoTokenizer replaces the BPE options of tokenizer.json."
    for probe, ids, expected in zip(probes, loaded["ids"], vocabulary.encode(probes), strict=True):
        if ids != expected:
            yield f"AutoTokenizer and tokenizer.json give different ids for {probe!r}."
            break
    if loaded["framed_ids"] != vocabulary.tokenizer.encode(probes[0]).ids:
        yield "AutoTokenizer adds other special tokens than tokenizer.json does."
    if not vocabulary.roles.items() <= loaded["roles"].items():
        yield "AutoTokenizer gives a special token's role to another token."
    templates = loaded["chat_template"] or {}
    templates = {"default": templates} if isinstance(templates, str) else templates
    # Reading a template from a file changes its line ends, as rendering it does.
    if _template_lines(templates) != _template_lines(dict(vocabulary.chat_templates)):
        yield "AutoTokenizer loads another chat template."


def _template_lines(templates: dict[str, str]) -> dict[str, list[str]]:
    return {name: template.splitlines() for name, template in templates.items() if template}


def _same_components(loaded: list[Json], written: list[Json]) -> bool:
    """Compares tokenizer components on the keys that both have.

    Loading fills in defaults and drops obsolete keys, and neither changes an id.
    """
    return len(loaded) == len(written) and all(
        one[key] == other[key]
        for one, other in zip(loaded, written, strict=True)
        for key in one.keys() & other.keys() - {"trim_offsets"}
        # The ByteLevel decoder has the pre-tokenizer's options, and ignores them.
        if key == "type" or one["type"] != "ByteLevel" or "use_regex" in one
    )


def _stale_ids(subject: Subject, loaded: Json) -> Iterator[str]:
    """Yields a fault for each token id in the configs that no longer names the right token.

    An id must name a token that it named in the source, or the token that now has its role.
    """
    source = subject.checkpoint.vocabulary
    result = subject.vocabulary
    before = {setting.place: setting.ids for setting in id_settings(subject.checkpoint.configs)}
    suppressed = loaded["configs"].get(GENERATION, {}).get("suppress_tokens") or ()
    for setting in id_settings(loaded["configs"]):
        old_ids = before.get(setting.place, [])
        named = {source.token_bytes[id_] for id_ in old_ids if id_ < len(source)}
        for id_ in setting.ids:
            if id_ >= len(result):
                if (named and setting.key not in FILTERS) or setting.role in ROLES:
                    yield f"{setting} is {id_}, beyond the {len(result):,} tokens."
                continue
            is_current = result.token_bytes[id_] in named or id_ == result.role_id(setting.role)
            is_current |= setting.role == "eos_token" and id_ in suppressed
            if old_ids and not is_current and setting.key not in FILTERS:
                yield f"{setting} is stale: {id_} now names {result.pieces[id_]!r}."
