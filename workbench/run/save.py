"""Writes a model into a folder, and verifies it there."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import orjson

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json, flush, write_json, write_text
from workbench.common.helper_process import RemoteError
from workbench.model.configs import MODEL
from workbench.model.shards import BodyCopy, write_shards
from workbench.model.side_files import belongs_to, side_files
from workbench.model.subject import Subject
from workbench.runtime import transformers_worker
from workbench.tokenizer.probes import probes_for
from workbench.tokenizer.save import keep_pipeline, save_vocabulary
from workbench.validation import verify

TOKEN_MAP = "token_map.json"
_USE_EXPORT = (
    "For llama.cpp, use the `export-gguf` step of vocab-workbench, also after fine-tuning. "
    "llama.cpp's own converter "
)
_CONVERTER_REFUSES = "refuses most changed vocabularies of this kind, or gives them other ids.\n"
_CONVERTER_NEEDS = (
    "gives the right ids only with `tokenizer.model`, which `save_pretrained` does not copy.\n"
)


def save_model(subject: Subject, folder: Path, card: str, body_copy: BodyCopy) -> None:
    """Creates the folder and saves the model. If this returns, it is verified and on disk."""
    folder.mkdir()
    probes = probes_for(subject.vocabulary)
    _write_small_files(subject, folder, card, probes)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(_load_with_transformers, subject, folder, probes)
        write_shards(subject.weights, folder, body_copy)
        for file in folder.glob("*.safetensors"):
            flush(file)
    if faults := list(verify.faults(subject, folder, probes, loading.result())):
        listed = "".join(f"\n- {fault}" for fault in faults)
        raise WorkbenchError(f"The result failed verification, and was not saved.{listed}")


def _write_small_files(subject: Subject, folder: Path, card: str, probes: list[str]) -> None:
    """Writes all but the weights: configs, tokenizer, model card, token map and side files."""
    vocabulary = subject.vocabulary
    checkpoint = subject.checkpoint
    for name, config in (subject.configs | {MODEL: subject.saved_config}).items():
        write_json(folder / name, config)
    save_vocabulary(vocabulary, folder, checkpoint.defaults["tokenizer"])
    converter_note = _CONVERTER_REFUSES
    if not vocabulary.pipeline.byte_level:
        from workbench.tokenizer.sentencepiece import sentencepiece_model

        if data := sentencepiece_model(vocabulary, probes):
            (folder / "tokenizer.model").write_bytes(data)
            converter_note = _CONVERTER_NEEDS
    write_text(folder / "README.md", f"{card}\n{_USE_EXPORT}{converter_note}")
    if subject.has_edited_tables:
        (folder / TOKEN_MAP).write_bytes(orjson.dumps(_token_map(subject)))
    lost_vision = "text_config" in checkpoint.config and "text_config" not in subject.configs[MODEL]
    for file in side_files(checkpoint.source, processors=not lost_vision):
        if belongs_to(checkpoint.folder, checkpoint.folder / file):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(checkpoint.folder / file, folder / file)


def _token_map(subject: Subject) -> Json:
    """Returns each old id's new id, and the new and changed rows, for use in further training."""
    old = subject.checkpoint.vocabulary
    new = subject.vocabulary
    old_to_new: list[int | None] = []
    for piece, data in zip(old.pieces, old.token_bytes, strict=True):
        new_id = new.ids.get(piece)
        if new_id is None or new.token_bytes[new_id] != data:
            new_id = new.ids_by_bytes.get(data)
        old_to_new.append(new_id)
    kept = set(old_to_new)
    changed = (subject.origins < 0).nonzero()[0].tolist()
    return {
        "old_to_new": old_to_new,
        "new_rows": [id_ for id_ in range(len(new)) if id_ not in kept],
        "changed_rows": [id_ for id_ in changed if id_ in kept],
    }


def _load_with_transformers(subject: Subject, folder: Path, probes: list[str]) -> Json:
    """Loads the saved folder in the transformers worker, and returns what that observed.

    transformers may impose a tokenizer class that behaves differently. In that case, the
    tokenizer's config is rewritten to keep the saved pipeline, and the folder is loaded again.
    """
    with suppress(RemoteError):
        loaded = transformers_worker.load_saved(folder, probes)
        if not any(verify.loading_faults(subject.vocabulary, probes, loaded)):
            return loaded
    keep_pipeline(subject.vocabulary, folder)
    try:
        return transformers_worker.load_saved(folder, probes)
    except RemoteError as error:
        raise WorkbenchError(f"transformers cannot load the result. {error}") from None
