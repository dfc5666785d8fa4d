"""Saving a model. Its folder appears whole and verified, or not at all."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import orjson

from workbench import stock
from workbench.checkpoint.configs import MODEL, set_rows
from workbench.errors import WorkbenchError
from workbench.files import Json, write_json, write_text
from workbench.saving import verify
from workbench.saving.probes import probes_for
from workbench.saving.shards import ShardWriter
from workbench.subject import Subject
from workbench.vocab.save import name_exact_class, save_vocabulary

# A list of what comes along, since a stale vocab.json or tokenizer.model wins in other tools.
_LICENCES, _PROCESSORS = (
    ["LICENSE*", "NOTICE*", "USE_*"],
    ["*processor_config.json", "chat_template.json"],
)
TOKEN_MAP = "token_map.json"


def save_model(subject: Subject, destination: Path, card: str, shards: ShardWriter) -> None:
    partial = destination.with_name(f".{destination.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        _write_small_files(subject, partial, card)
        probes = probes_for(subject.vocabulary)
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(_load_as_written, subject, partial, probes)
            shards.write(subject, partial)
        loaded = loading.result()
        faults = [
            *verify.tokenizer_faults(subject, probes, loaded),
            *verify.weight_faults(subject, partial, loaded),
        ]
        if faults:
            listed = "".join(f"\n- {fault}" for fault in faults)
            raise WorkbenchError(f"The result failed verification, and was not saved.{listed}")
        partial.rename(destination)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write_small_files(subject: Subject, folder: Path, card: str) -> None:
    configs = deepcopy(subject.configs)
    set_rows(configs[MODEL], subject.rows, tied=subject.tied)
    for name, config in configs.items():
        write_json(folder / name, config)
    save_vocabulary(subject.vocabulary, folder, subject.checkpoint.defaults["tokenizer"])
    write_text(folder / "README.md", card)
    if subject.edited_tables:
        (folder / TOKEN_MAP).write_bytes(orjson.dumps(_token_map(subject)))
    for pattern in _LICENCES + _PROCESSORS * ("vision" not in subject.dropped_parts):
        for file in filter(Path.is_file, subject.checkpoint.folder.glob(pattern)):
            shutil.copyfile(file, folder / file.name)


def _token_map(subject: Subject) -> Json:
    """What further training needs to know."""
    old, new = subject.checkpoint.vocabulary, subject.vocabulary
    old_to_new = [
        same
        if (same := new.ids.get(piece)) is not None and new.token_bytes[same] == data
        else new.ids_by_bytes.get(data)
        for piece, data in zip(old.pieces, old.token_bytes, strict=True)
    ]
    kept = set(old_to_new)
    changed = (subject.origins < 0).nonzero()[0].tolist()
    return {
        "old_to_new": old_to_new,
        "new_rows": [id_ for id_ in range(len(new)) if id_ not in kept],
        "changed_rows": [id_ for id_ in changed if id_ in kept],
    }


def _load_as_written(subject: Subject, folder: Path, probes: list[str]) -> Json:
    """Ship a tokenizer class only where transformers would otherwise impose a wrong one."""
    with suppress(stock.StockError):
        loaded = stock.load_saved(folder, probes)
        if not any(verify.loading_faults(subject.vocabulary, probes, loaded)):
            return loaded
    name_exact_class(folder)
    try:
        return stock.load_saved(folder, probes)
    except stock.StockError as error:
        raise WorkbenchError(f"transformers cannot load the result. {error}") from None
