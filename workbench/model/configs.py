"""Finds and edits the settings in a model's configs that depend on its vocabulary."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from workbench.common.files import Json

MODEL = "config.json"
GENERATION = "generation_config.json"
Configs = dict[str, Json]
"""Each file's content, by its name."""

# These settings only filter generation, so an entry is dropped along with its token.
FILTERS = {"suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"}
_ID_KEY = re.compile(r".*_token_(id|ids|index)")
ROW_COUNTS = (
    "vocab_size",
    "vocab_size_per_layer_input",
    "padded_vocab_size",
    "unpadded_vocab_size",
)
MTP_COUNTS = ("mtp_num_hidden_layers", "num_nextn_predict_layers")
_NOT_ARCHITECTURE = ("architectures", "dtype", "torch_dtype", "tie_word_embeddings")


@dataclass(frozen=True)
class IdSetting:
    """A setting whose value is a token id, or a list that holds some."""

    place: tuple[str, ...]
    """The file name, followed by the keys that lead to the setting."""
    holder: Json
    """The dict that contains the setting."""

    def __str__(self) -> str:
        return f"{'.'.join(self.place[1:])} in {self.place[0]}"

    @property
    def key(self) -> str:
        return self.place[-1]

    @property
    def role(self) -> str:
        """The tokenizer's name for the token: `eos_token` for `eos_token_id`."""
        return self.key.removesuffix("_id").removeprefix("forced_")

    @property
    def ids(self) -> list[int]:
        """All token ids in the value, flattened."""
        return _ids_in(self.holder[self.key])

    def renumber(self, new_id: Callable[[int], int | None]) -> None:
        """Maps each id through `new_id` in place, dropping repeats and ids that map to None."""
        value = self.holder[self.key]
        if not isinstance(value, list):
            self.holder[self.key] = _renumbered(value, new_id)
            return
        entries: list[Any] = []
        for entry in (_renumbered(entry, new_id) for entry in value):
            if entry is not None and entry not in entries:
                entries.append(entry)
        self.holder[self.key] = entries or None


def _is_id(value: Any) -> bool:
    return type(value) is int and value >= 0  # Some configs write -1 for "none".


def _ids_in(value: Any) -> list[int]:
    if isinstance(value, list):
        return [id_ for member in value for id_ in _ids_in(member)]
    return [value] if _is_id(value) else []


def _renumbered(entry: Any, new_id: Callable[[int], int | None]) -> Any:
    """Maps an id or a phrase of several ids. Returns None if any of its tokens is gone."""
    if isinstance(entry, list):
        members = [_renumbered(member, new_id) for member in entry]
        return None if None in members else members
    return new_id(entry) if _is_id(entry) else entry


def id_settings(configs: Configs) -> list[IdSetting]:
    """Returns every setting, at any depth, that holds ids of the text vocabulary."""
    rows = text_config(configs[MODEL]).get("vocab_size")

    def walk(holder: Json, place: tuple[str, ...]) -> Iterator[IdSetting]:
        for key, value in holder.items():
            if isinstance(value, dict):
                # Skip a part with a different vocabulary, such as an audio codec.
                if value.get("vocab_size", rows) == rows:
                    yield from walk(value, (*place, key))
            elif (key in FILTERS or _ID_KEY.fullmatch(key)) and _ids_in(value):
                yield IdSetting((*place, key), holder)

    return [setting for file, config in configs.items() for setting in walk(config, (file,))]


def text_config(config: Json) -> Json:
    """Returns the language model's settings, which multimodal models nest."""
    return config.get("text_config") or config


def with_default_ids(configs: Configs, resolved: Json) -> Configs:
    """Returns the configs with the class's default ids written out, so they can be renumbered."""
    configs = deepcopy(configs)
    for setting in id_settings({MODEL: resolved}):
        holder = configs[MODEL]
        for key in setting.place[1:-1]:
            holder = holder.get(key) or {}
        holder.setdefault(setting.key, setting.holder[setting.key])
    return configs


def set_rows(config: Json, rows: int | None, *, tied: bool) -> None:
    """Sets the tie flag, and the row counts unless `rows` is None."""
    for level in (config, text_config(config)):
        level["tie_word_embeddings"] = tied
        if rows:
            level.update({key: rows for key in ROW_COUNTS if key in level})
    if rows:
        text_config(config)["vocab_size"] = rows


def changed_settings(before: Json, after: Json, defaults: Json) -> Json:
    """Returns the language model's settings that have changed and affect its forward pass."""
    model_type = {"model_type": text_config(defaults).get("model_type")}
    old, new = (model_type | text_config(config) for config in (before, after))
    ignored = {*ROW_COUNTS, *MTP_COUNTS, *FILTERS, *_NOT_ARCHITECTURE}
    keys = (
        key for key in old.keys() | new.keys() if not (key in ignored or _ID_KEY.fullmatch(key))
    )
    return {key: new.get(key) for key in keys if old.get(key) != new.get(key)}
