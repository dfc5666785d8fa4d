"""Reads a `Vocabulary` from the file formats that tokenizers come in."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json, read_json, read_text
from workbench.common.helper_process import RemoteError
from workbench.runtime import transformers_worker
from workbench.tokenizer.pipeline import Pipeline
from workbench.tokenizer.protocol import Ids
from workbench.tokenizer.vocabulary import SPECIAL, Vocabulary

# Some configs, such as GPT-2's, leave these roles to the defaults of a tokenizer class.
_USUAL_ROLES = {
    "bos_token": ["<s>", "<bos>", "<|begin_of_text|>", "<|endoftext|>"],
    "eos_token": ["</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"],
    "unk_token": ["<unk>", "<|endoftext|>"],
}
# These repeat the vocabulary or would override tokenizer.json, so they are not passed on.
_DERIVED_SETTINGS = {
    *("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens", "vocab_size"),
    *("model_specific_special_tokens", "chat_template", "tokenizer_class", "auto_map", "backend"),
    *("add_prefix_space", "legacy", "from_slow", "fix_mistral_regex", "sp_model_kwargs"),
    *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of"),
    *("added_tokens.json", "name_or_path", "is_local", "local_files_only", "trust_remote_code"),
}
_FILES = (
    *("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json", "chat_template.jinja"),
    "additional_chat_templates/*.jinja",
)


def load_vocabulary(path: Path) -> Vocabulary:
    """Reads a folder, a `tokenizer.json` or a SentencePiece `.model` file."""
    file = _tokenizer_file(path)
    # Under any other name, the file may just be lying beside another tokenizer's config.
    config = _read_config(file.parent) if file.stem in ("tokenizer", "vocab") else {}
    if file.suffix.lower() == ".model":
        from workbench.tokenizer.sentencepiece import read_sentencepiece

        spec, roles = read_sentencepiece(file, config)
        config = roles | config
    elif file.name == "vocab.json":
        spec = _from_vocab_and_merges(file.parent)
    else:
        spec = read_json(file)
    try:
        return _with_config(_from_spec(spec, config), config)
    except WorkbenchError as error:
        raise WorkbenchError(f"{file}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise WorkbenchError(f"{file}: not a well-formed tokenizer ({error!r}).") from None


def tokenizer_files(folder: Path) -> list[Path]:
    """Returns every file in the folder that reading its tokenizer may open."""
    return sorted({file for pattern in _FILES for file in folder.glob(pattern)})


def _tokenizer_file(path: Path) -> Path:
    for candidate in (path, path / "tokenizer.json", path / "tokenizer.model", path / "vocab.json"):
        if candidate.is_file():
            return candidate
    raise WorkbenchError(f"{path} holds no tokenizer.json, tokenizer.model or vocab.json.")


def _from_vocab_and_merges(folder: Path) -> Json:
    """Has transformers convert `vocab.json` and `merges.txt`, which name no pre-tokenizer."""
    if not (folder / "merges.txt").exists():
        raise WorkbenchError(f"{folder} has a vocab.json, but no merges.txt.")
    try:
        return transformers_worker.tokenizer_spec(folder)
    except RemoteError as error:
        raise WorkbenchError(
            f"transformers cannot read the tokenizer in {folder}. {error}"
        ) from None


def _read_config(folder: Path) -> Json:
    """Merges `tokenizer_config.json` with the legacy files and chat templates beside it."""
    config = read_json(folder / "tokenizer_config.json", optional=True)
    legacy = read_json(folder / "special_tokens_map.json", optional=True)
    # This follows transformers' order of precedence.
    config = legacy | config if "added_tokens_decoder" in config else config | legacy
    if "added_tokens_decoder" not in config:
        config["added_tokens.json"] = read_json(folder / "added_tokens.json", optional=True)
    files = {file.stem: file for file in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (folder / "chat_template.jinja").exists():
        files["default"] = folder / "chat_template.jinja"
    if not config.get("chat_template"):  # Older vision models keep it in chat_template.json.
        config |= read_json(folder / "chat_template.json", optional=True)
    if files:
        config["chat_template"] = {name: read_text(file) for name, file in files.items()}
    return config


def _from_spec(spec: Json, config: Json) -> Vocabulary:
    """Builds a vocabulary from the content of a `tokenizer.json` and the config's added tokens."""
    model = spec["model"]
    kind = model.get("type", "BPE" if "merges" in model else "WordPiece or Unigram")
    if kind != "BPE":
        raise WorkbenchError(f"this is a {kind} tokenizer, and only BPE is supported.")
    pipeline = Pipeline.from_json(spec)
    affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if affixes or not (pipeline.byte_level or pipeline.marks_words):
        raise WorkbenchError("this BPE is neither byte-level nor SentencePiece-style.")

    ids: dict[str, int] = model["vocab"]
    merges = _merge_ids(model["merges"], ids)
    listed = [
        {**token, "id": int(i)} for i, token in config.get("added_tokens_decoder", {}).items()
    ]
    added = {}
    ids = {token["content"]: token["id"] for token in spec.get("added_tokens", [])} | ids
    legacy = [{"content": p, "id": id_} for p, id_ in config.get("added_tokens.json", {}).items()]
    for token in [*legacy, *spec.get("added_tokens", []), *listed]:
        ids.setdefault(token["content"], token["id"])
        added[token["content"]] = {flag: token.get(flag, False) for flag in SPECIAL}
    pieces = sorted(ids, key=ids.__getitem__)
    if sorted(ids.values()) != list(range(len(ids))):
        gap = next(index for index, piece in enumerate(pieces) if ids[piece] != index)
        raise WorkbenchError(f"token ids skip or repeat a number at {pieces[gap]!r}, near {gap}.")
    return Vocabulary(pieces, merges, added, pipeline)


def merge_pairs(merges: list[Any]) -> Iterator[list[str]]:
    """Yields each merge as a pair. `tokenizer.json` may write it as one string with a space."""
    return (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)


def _merge_ids(merges: list[Any], ids: dict[str, int]) -> Ids:
    """Returns the left, right and result id of each merge. `[merges, 3]`"""
    pairs = merge_pairs(merges)
    try:
        flat = [ids[piece] for left, right in pairs for piece in (left, right, left + right)]
    except KeyError as error:
        raise WorkbenchError(f"a merge needs {error}, which is not in the vocabulary.") from None
    return np.array(flat, np.int64).reshape(-1, 3)


def _with_config(vocabulary: Vocabulary, config: Json) -> Vocabulary:
    """Adds the config's roles, special tokens, chat templates and other settings."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    named = config | (config.get("model_specific_special_tokens") or {})
    if isinstance(extra, dict):
        named = named | extra
        extra = config.get("additional_special_tokens") or []
    roles = {
        role: _content(token)
        for role, token in named.items()
        if role.endswith("_token") and token and isinstance(token, str | dict)
    }
    for role, spellings in _USUAL_ROLES.items():
        usual = [spelling for spelling in spellings if spelling in vocabulary.added]
        if usual and role not in config:
            roles[role] = usual[0]
    settings = {
        key: value
        for key, value in config.items()
        if key not in _DERIVED_SETTINGS and not key.endswith(("_token", "_file"))
    }
    if extra:
        settings["additional_special_tokens"] = list(map(_content, extra))
    # On loading, transformers makes each of these a special token, and appends it if it is new.
    specials = [*roles.values(), *map(_content, extra)]
    added = dict(vocabulary.added)
    for piece in specials:
        added[piece] = {**added.get(piece, SPECIAL), "special": True}
    return replace(
        vocabulary.appended(specials),
        added=added,
        roles=roles,
        chat_templates=_chat_templates(config.get("chat_template")),
        settings=settings,
    )


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _chat_templates(templates: str | list[Json] | dict[str, str] | None) -> dict[str, str]:
    """Returns the templates by name, from any of their formats. An empty one is dropped."""
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}
    elif isinstance(templates, str):
        templates = {"default": templates}
    named = templates or {}
    return {name: template for name, template in named.items() if template.strip()}
