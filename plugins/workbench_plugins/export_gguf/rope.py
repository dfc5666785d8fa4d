"""Converts the settings of rotary position embeddings (RoPE) to GGUF keys and tensors."""

import math
from dataclasses import dataclass, field

import numpy as np
from gguf import Keys

from workbench import Table
from workbench_plugins.export_gguf.settings import Metadata, Settings

# llama.cpp hard-codes these constants of YaRN (Peng et al., 2023).
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_YARN_OTHERS = ("attention_factor", "mscale", "mscale_all_dim")


@dataclass
class Rope:
    """The GGUF keys and extra tensors for a model's RoPE, and any caveats for the user."""

    metadata: Metadata = field(default_factory=dict)
    tensors: dict[str, Table] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)


def read_rope(settings: Settings, kinds: tuple[str, ...], *, partial: bool) -> Rope:
    """Converts the config's `rope_parameters`, and raises if llama.cpp does not support them.

    `kinds` are the scaling types that llama.cpp has for the architecture. `partial` says whether it
    can rotate only a part of each head.
    """
    parameters = settings["rope_parameters"]
    local = parameters.get("sliding_attention")
    parameters = parameters.get("full_attention", parameters)
    kind = parameters.get("rope_type", "default")
    rotary_fraction = parameters.get("partial_rotary_factor", 1)
    local_kind = local.get("rope_type", "default") if local else "default"
    if (
        kind not in ("default", *kinds)
        or local_kind != "default"
        or (rotary_fraction != 1 and not partial)
    ):
        raise settings.unsupported("rope_parameters")
    size = int(settings.head_size * rotary_fraction)
    rope = Rope(
        {Keys.Rope.FREQ_BASE: float(parameters["rope_theta"]), Keys.Rope.DIMENSION_COUNT: size}
    )
    if local:
        rope.metadata[Keys.Rope.FREQ_BASE_SWA] = float(local["rope_theta"])

    original_context = (
        parameters.get("original_max_position_embeddings") or settings["max_position_embeddings"]
    )
    factor = float(
        parameters.get("factor") or settings["max_position_embeddings"] / original_context
    )
    if kind in ("linear", "yarn"):
        rope.metadata |= {Keys.Rope.SCALING_TYPE: kind, Keys.Rope.SCALING_FACTOR: factor}
    if kind in ("yarn", "longrope"):
        rope.metadata[Keys.Rope.SCALING_ORIG_CTX_LEN] = original_context
    if kind == "yarn":
        changed = any(
            parameters.get(key) not in (None, default) for key, default in _YARN_DEFAULTS.items()
        )
        if changed or any(parameters.get(key) for key in _YARN_OTHERS):
            raise settings.unsupported("rope_parameters", "Only YaRN's defaults are supported.")
    elif kind == "llama3":
        # Low frequencies are divided by the factor, high ones stay, and the rest are interpolated.
        frequencies = parameters["rope_theta"] ** (-np.arange(0, size, 2) / size)  # [size / 2]
        turns = original_context * frequencies / (2 * math.pi)
        kept = np.interp(
            turns, [parameters["low_freq_factor"], parameters["high_freq_factor"]], [0, 1]
        )
        rope.tensors["rope_freqs.weight"] = 1 / (kept + (1 - kept) / factor)
    elif kind == "longrope":
        default = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original_context))
        rope.metadata[Keys.Rope.SCALING_ATTN_FACTOR] = float(
            parameters.get("attention_factor") or default
        )
        for span in ("long", "short"):
            rope.tensors[f"rope_factors_{span}.weight"] = np.array(parameters[f"{span}_factor"])
        rope.caveats.append(
            "llama.cpp picks LongRoPE's factors by its context size, not by the length of the "
            f"text. It matches the scores of short texts with -c {original_context} or less."
        )
    return rope
