"""The places in `config.json` and `generation_config.json` that depend on the vocabulary."""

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

# These only steer generation, so an entry whose token is gone goes with it.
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
    holder: Json

    def __str__(self) -> str:
        return f"{'.'.join(self.place[1:])} in {self.place[0]}"

    @property
    def key(self) -> str:
        return self.place[-1]

    @property
    def role(self) -> str:
        """The tokenizer's name for the same thing: `eos_token` for `eos_token_id`."""
        return self.key.removesuffix("_id").removeprefix("forced_")

    @property
    def ids(self) -> list[int]:
        return _ids_in(self.holder[self.key])

    def renumber(self, follow: Callable[[int], int | None]) -> None:
        value = self.holder[self.key]
        if not isinstance(value, list):
            self.holder[self.key] = _renumbered(value, follow)
            return
        entries: list[Any] = []
        for entry in (_renumbered(entry, follow) for entry in value):
            if entry is not None and entry not in entries:
                entries.append(entry)
        self.holder[self.key] = entries or None


def _is_id(value: Any) -> bool:
    return type(value) is int and value >= 0  # Some configs write -1 for "none".


def _ids_in(value: Any) -> list[int]:
    if isinstance(value, list):
        return [id_ for member in value for id_ in _ids_in(member)]
    return [value] if _is_id(value) else []


def _renumbered(entry: Any, follow: Callable[[int], int | None]) -> Any:
    """None if the entry, which may be a phrase of several tokens, has lost one."""
    if isinstance(entry, list):
        members = [_renumbered(member, follow) for member in entry]
        return None if None in members else members
    return follow(entry) if _is_id(entry) else entry


def id_settings(configs: Configs) -> list[IdSetting]:
    rows = text_config(configs[MODEL]).get("vocab_size")

    def walk(holder: Json, place: tuple[str, ...]) -> Iterator[IdSetting]:
        for key, value in holder.items():
            if isinstance(value, dict):
                # A part with another vocabulary, such as an audio codec, has ids of its own.
                if value.get("vocab_size", rows) == rows:
                    yield from walk(value, (*place, key))
            elif (key in FILTERS or _ID_KEY.fullmatch(key)) and _ids_in(value):
                yield IdSetting((*place, key), holder)

    return [setting for file, config in configs.items() for setting in walk(config, (file,))]


def text_config(config: Json) -> Json:
    """Multimodal models nest their language model's settings."""
    return config.get("text_config") or config


def with_default_ids(configs: Configs, resolved: Json) -> Configs:
    """Write out the ids that `config.json` left to its class, as they too would go stale."""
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
    """The language model's settings that differ between two configs, and shape its forward pass."""
    model_type = {"model_type": text_config(defaults).get("model_type")}
    old, new = (model_type | text_config(config) for config in (before, after))
    ignored = {*ROW_COUNTS, *MTP_COUNTS, *FILTERS, *_NOT_ARCHITECTURE}
    keys = (
        key for key in old.keys() | new.keys() if not (key in ignored or _ID_KEY.fullmatch(key))
    )
    return {key: new.get(key) for key in keys if old.get(key) != new.get(key)}
