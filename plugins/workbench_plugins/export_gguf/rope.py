"""Rotary position embeddings, as GGUF states them: some keys, and sometimes a tensor."""

import math
from dataclasses import dataclass, field

import numpy as np
from gguf import Keys

from workbench import Table
from workbench_plugins.export_gguf.settings import Metadata, Settings

# llama.cpp has these fixed.
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_YARN_OTHERS = ("attention_factor", "mscale", "mscale_all_dim")


@dataclass
class Rope:
    metadata: Metadata = field(default_factory=dict)
    tensors: dict[str, Table] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)


def read_rope(settings: Settings, kinds: tuple[str, ...], *, partial: bool) -> Rope:
    """`kinds` are the scalings that llama.cpp has for the architecture."""
    given = settings["rope_parameters"]
    local = given.get("sliding_attention")
    given = given.get("full_attention", given)
    kind = given.get("rope_type", "default")
    share = given.get("partial_rotary_factor", 1)
    local_kind = local.get("rope_type", "default") if local else "default"
    if kind not in ("default", *kinds) or local_kind != "default" or (share != 1 and not partial):
        raise settings.refusal("rope_parameters")
    size = int(settings.head_size * share)
    rope = Rope({Keys.Rope.FREQ_BASE: float(given["rope_theta"]), Keys.Rope.DIMENSION_COUNT: size})
    if local:
        rope.metadata[Keys.Rope.FREQ_BASE_SWA] = float(local["rope_theta"])

    trained = given.get("original_max_position_embeddings") or settings["max_position_embeddings"]
    factor = float(given.get("factor") or settings["max_position_embeddings"] / trained)
    if kind in ("linear", "yarn"):
        rope.metadata |= {Keys.Rope.SCALING_TYPE: kind, Keys.Rope.SCALING_FACTOR: factor}
    if kind in ("yarn", "longrope"):
        rope.metadata[Keys.Rope.SCALING_ORIG_CTX_LEN] = trained
    if kind == "yarn":
        changed = any(given.get(key) not in (None, usual) for key, usual in _YARN_DEFAULTS.items())
        if changed or any(given.get(key) for key in _YARN_OTHERS):
            raise settings.refusal("rope_parameters", "Only YaRN's default constants fit.")
    elif kind == "llama3":
        # Slow frequencies are divided by the factor, fast ones stay, and those between blend.
        turns = trained * given["rope_theta"] ** (-np.arange(0, size, 2) / size) / (2 * math.pi)
        kept = np.interp(turns, [given["low_freq_factor"], given["high_freq_factor"]], [0, 1])
        rope.tensors["rope_freqs.weight"] = 1 / (kept + (1 - kept) / factor)
    elif kind == "longrope":
        usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(trained))
        rope.metadata[Keys.Rope.SCALING_ATTN_FACTOR] = float(given.get("attention_factor") or usual)
        for span in ("long", "short"):
            rope.tensors[f"rope_factors_{span}.weight"] = np.array(given[f"{span}_factor"])
        rope.caveats.append(
            "llama.cpp picks LongRoPE's factors by its context size, not by the length of the "
            f"text. It matches the scores of short texts with -c {trained} or less."
        )
    return rope
