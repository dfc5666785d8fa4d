"""A model's config, read for GGUF: its dimensions, and the means to refuse what does not fit."""

from dataclasses import dataclass
from typing import Any

from workbench import WorkbenchError

Metadata = dict[str, Any]
"""GGUF keys, with `{arch}` still in them, and their values."""

_GPT2_NAMES = {
    "num_hidden_layers": "n_layer",
    "hidden_size": "n_embd",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
    "intermediate_size": "n_inner",
}


@dataclass(frozen=True)
class Settings:
    config: dict[str, Any]
    """The language model's config, with its class's defaults."""

    def __getitem__(self, key: str) -> Any:
        """None for a setting that this architecture does not have."""
        return self.config.get(key, self.config.get(_GPT2_NAMES.get(key, key)))

    @property
    def layers(self) -> int:
        return int(self["num_hidden_layers"])

    @property
    def heads(self) -> int:
        return int(self["num_attention_heads"])

    @property
    def kv_heads(self) -> int:
        return int(self["num_key_value_heads"] or self.heads)

    @property
    def head_size(self) -> int:
        return int(self["head_dim"] or self["hidden_size"] // self.heads)

    def refusal(self, key: str, reason: str = "") -> WorkbenchError:
        return WorkbenchError(
            f"GGUF cannot express {key}: {self[key]} for {self['model_type']}. {reason}".strip()
        )

    def require(self, key: str, *allowed: object) -> None:
        if self[key] not in allowed:
            raise self.refusal(key, f"llama.cpp always computes as if it were {allowed[0]}.")

    def full_attention_period(self) -> int:
        """llama.cpp can only give full attention to every n-th layer."""
        full = [kind == "full_attention" for kind in self["layer_types"]]
        period = full.index(True) + 1 if any(full) else len(full) + 1
        if full != [(layer + 1) % period == 0 for layer in range(len(full))]:
            raise self.refusal("layer_types", "Full attention must come at regular intervals.")
        return period
