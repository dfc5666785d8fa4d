"""Reads a model's dimensions from its config, and rejects settings that GGUF cannot express."""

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
    """A view of a model's config, in which GPT-2's keys also go by their usual names."""

    config: dict[str, Any]
    """The language model's config, with its class's defaults."""

    def __getitem__(self, key: str) -> Any:
        """Returns a setting, or None if this architecture does not have it."""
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

    def unsupported(self, key: str, reason: str = "") -> WorkbenchError:
        """Returns the error for a setting that GGUF cannot express."""
        return WorkbenchError(
            f"GGUF cannot express {key}: {self[key]} for {self['model_type']}. {reason}".strip()
        )

    def require(self, key: str, *allowed: object) -> None:
        """Raises unless the setting is one of `allowed`, whose first is what llama.cpp assumes."""
        if self[key] not in allowed:
            raise self.unsupported(key, f"llama.cpp always computes as if it were {allowed[0]}.")

    def full_attention_period(self) -> int:
        """Returns the n for which every n-th layer has full attention.

        Raises for an irregular pattern, which llama.cpp cannot express.
        """
        full = [kind == "full_attention" for kind in self["layer_types"]]
        period = full.index(True) + 1 if any(full) else len(full) + 1
        if full != [(layer + 1) % period == 0 for layer in range(len(full))]:
            raise self.unsupported("layer_types", "Full attention must come at regular intervals.")
        return period
