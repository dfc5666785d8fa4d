"""Lists the architectures that can be exported. To add one, add a row to the table at the end.

Each has a `_keys` function, which returns its GGUF metadata and rejects the settings that llama.cpp
would ignore. It may have a `_tensor` function, which converts a tensor to llama.cpp's layout.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gguf import MODEL_ARCH, Keys

from workbench import Ids
from workbench_plugins.export_gguf.settings import Metadata, Settings
from workbench_plugins.export_gguf.tensor import Tensor

_QKV = ("attn_q", "attn_k", "attn_v")
_GELU = ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")
# Gemma's 27B models use another attention scale. llama.cpp detects them by their layer count.
_LAYERS_OF_27B = {"gemma2": 46, "gemma3_text": 62}


def _llama_keys(settings: Settings) -> Metadata:
    """Rejects an activation or a sliding window that llama.cpp would ignore. It adds no keys."""
    settings.require("hidden_act", "silu")
    window = settings["sliding_window"]
    context = settings["max_position_embeddings"]
    has_sliding_layers = "sliding_attention" in (settings["layer_types"] or ["sliding_attention"])
    if has_sliding_layers and window and window < context and settings["model_type"] != "llama":
        raise settings.unsupported(
            "sliding_window",
            "llama.cpp would attend beyond the window. If a context of that length is enough, "
            f"set max_position_embeddings to {window} in a copy of the model.",
        )
    return {}


def _default_head_size_keys(settings: Settings) -> Metadata:
    """Checks as `_llama_keys` does, and requires `heads * head_dim == hidden_size`."""
    settings.require("head_dim", settings["hidden_size"] // settings.heads, None)
    return _llama_keys(settings)


def _llama_tensor(tensor: Tensor, settings: Settings) -> Tensor:
    """Permutes the query and key rows for llama.cpp's RoPE.

    transformers pairs a head's first half with its second half, and llama.cpp pairs adjacent rows.
    """
    if tensor.part not in ("attn_q", "attn_k"):
        return tensor
    return replace(
        tensor, row_order=_transposed_order(tensor.shape[0], 2, settings.head_size // 2, 1)
    )


def _transposed_order(count: int, outer: int, inner: int, unit: int) -> Ids:
    """Returns a permutation of `count` rows that transposes each `outer` by `inner` grid.

    A cell of the grid has `unit` rows. `_transposed_order(6, 2, 3, 1)` is `[0, 3, 1, 4, 2, 5]`.
    """
    return np.arange(count).reshape(-1, outer, inner, unit).swapaxes(1, 2).ravel()


def _gemma_keys(settings: Settings) -> Metadata:
    """Rejects an activation other than GELU, and bidirectional attention. It adds no keys."""
    # The first Gemma configs say gelu, and mean its tanh form.
    activation_key = "hidden_activation" if settings["hidden_activation"] else "hidden_act"
    settings.require(activation_key, *_GELU, "gelu")
    settings.require("use_bidirectional_attention", False, None)
    return {}


def _windowed_gemma_keys(settings: Settings) -> Metadata:
    """Returns the sliding-window and soft-capping keys of Gemma 2 and 3."""
    keys = {
        Keys.Attention.SLIDING_WINDOW: settings["sliding_window"],
        Keys.Attention.SLIDING_WINDOW_PATTERN: settings.full_attention_period(),
    }
    caps = {
        "attn_logit_softcapping": Keys.LLM.ATTN_LOGIT_SOFTCAPPING,
        "final_logit_softcapping": Keys.LLM.FINAL_LOGIT_SOFTCAPPING,
    }
    for cap, key in caps.items():
        if settings[cap]:
            keys[key] = float(settings[cap])
        elif settings["model_type"] == "gemma2":
            raise settings.unsupported(cap, "llama.cpp always applies soft-capping.")
    if settings["model_type"] != "gemma2":
        settings.require("attn_logit_softcapping", None)
    return _gemma_keys(settings) | keys


def _gemma_tensor(tensor: Tensor, settings: Settings) -> Tensor:
    """Folds the `1 + weight` of Gemma's norms, and its attention scale, into the weights."""
    if tensor.part.endswith("norm"):
        tensor = replace(tensor, change=lambda values: values + 1)
    # llama.cpp has no key for the attention's scale, so any difference goes into the queries.
    query_part = {"gemma2": "attn_q", "gemma3_text": "attn_q_norm"}.get(settings["model_type"])
    if tensor.part == query_part:
        large = settings.layers == _LAYERS_OF_27B[settings["model_type"]]
        assumed = settings["hidden_size"] // settings.heads if large else settings.head_size
        tensor = replace(tensor, scale=(assumed / settings["query_pre_attn_scalar"]) ** 0.5)
    return tensor


def _gpt2_keys(settings: Settings) -> Metadata:
    """Returns GPT-2's LayerNorm epsilon, and rejects other activations and attention scales."""
    settings.require("activation_function", *_GELU)
    settings.require("scale_attn_weights", True)
    settings.require("scale_attn_by_inverse_layer_idx", False)
    return {Keys.Attention.LAYERNORM_EPS: float(settings["layer_norm_epsilon"])}


def _gpt2_tensor(tensor: Tensor, settings: Settings) -> Tensor:
    """Transposes GPT-2's `Conv1D` weights, which are stored as `[in_features, out_features]`."""
    conv1d = tensor.is_matrix and tensor.name.startswith("blk.")
    return replace(tensor, transposed=True, shape=tensor.shape[::-1]) if conv1d else tensor


def _qwen35_keys(settings: Settings) -> Metadata:
    """Returns the keys of Qwen3.5's linear attention and multimodal RoPE."""
    settings.require("linear_value_head_dim", settings["linear_key_head_dim"])
    sections = settings["rope_parameters"].get("mrope_section", [11, 11, 10])
    value_heads = settings["linear_num_value_heads"]
    return _llama_keys(settings) | {
        Keys.Rope.DIMENSION_SECTIONS: [*sections, 0][:4],
        Keys.LLM.FULL_ATTENTION_INTERVAL: settings.full_attention_period(),
        Keys.SSM.CONV_KERNEL: settings["linear_conv_kernel_dim"],
        Keys.SSM.STATE_SIZE: settings["linear_key_head_dim"],
        Keys.SSM.GROUP_COUNT: settings["linear_num_key_heads"],
        Keys.SSM.TIME_STEP_RANK: value_heads,
        Keys.SSM.INNER_SIZE: value_heads * settings["linear_value_head_dim"],
    }


def _qwen35_tensor(tensor: Tensor, settings: Settings) -> Tensor:
    """Converts Qwen3.5's norms and linear-attention tensors to llama.cpp's conventions."""
    if tensor.part.endswith("norm") and tensor.part != "ssm_norm":
        return replace(tensor, change=lambda values: values + 1)
    if tensor.part == "ssm_a":
        tensor = replace(tensor, change=lambda values: -np.exp(values))
    if tensor.part == "ssm_conv1d":
        tensor = replace(tensor, shape=(tensor.shape[0], tensor.shape[-1]))

    # transformers groups the value heads by key head, and llama.cpp interleaves the groups.
    key_heads = settings["linear_num_key_heads"]
    value_heads = settings["linear_num_value_heads"]
    one_row_per_head = tensor.part in ("ssm_a", "ssm_dt", "ssm_alpha", "ssm_beta")
    size = 1 if one_row_per_head else settings["linear_value_head_dim"]
    order = _transposed_order(value_heads * size, key_heads, value_heads // key_heads, size)
    if tensor.part == "ssm_out":
        return replace(tensor, column_order=order)
    if size == 1 or tensor.part in ("attn_qkv", "attn_gate", "ssm_conv1d"):
        before = tensor.shape[0] - len(order)  # Any queries and keys come first.
        return replace(tensor, row_order=np.concatenate([np.arange(before), before + order]))
    return tensor


@dataclass(frozen=True)
class Architecture:
    """Describes how one `model_type` is converted to GGUF."""

    arch: MODEL_ARCH
    keys: Callable[[Settings], Metadata]
    tensor: Callable[[Tensor, Settings], Tensor] = lambda tensor, _: tensor
    ropes: tuple[str, ...] = ("linear", "yarn")
    """The RoPE scaling types that llama.cpp supports for it."""
    partial_rope: bool = False
    biases: tuple[str, ...] = ()
    """The parts whose bias llama.cpp reads."""
    always_tied: bool = False


_MLP = ("ffn_gate", "ffn_up", "ffn_down")
_LLAMA = Architecture(
    MODEL_ARCH.LLAMA,
    _llama_keys,
    _llama_tensor,
    ("linear", "yarn", "llama3"),
    biases=(*_QKV, "attn_output", *_MLP),
)
_GPT2_BIASES = ("attn_norm", "attn_qkv", "attn_output", "ffn_norm", *_MLP, "output_norm")

ARCHITECTURES = {
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": Architecture(MODEL_ARCH.QWEN2, _default_head_size_keys, biases=_QKV),
    "qwen3": Architecture(MODEL_ARCH.QWEN3, _llama_keys),
    "qwen3_5_text": Architecture(
        MODEL_ARCH.QWEN35,
        _qwen35_keys,
        _qwen35_tensor,
        ropes=(),
        partial_rope=True,
        biases=("ssm_dt",),
    ),
    "gemma": Architecture(MODEL_ARCH.GEMMA, _gemma_keys, _gemma_tensor, ropes=(), always_tied=True),
    "gemma2": Architecture(
        MODEL_ARCH.GEMMA2, _windowed_gemma_keys, _gemma_tensor, ropes=(), always_tied=True
    ),
    "gemma3_text": Architecture(
        MODEL_ARCH.GEMMA3, _windowed_gemma_keys, _gemma_tensor, ropes=("linear",)
    ),
    "phi3": Architecture(
        MODEL_ARCH.PHI3, _default_head_size_keys, ropes=("longrope",), partial_rope=True
    ),
    "gpt2": Architecture(MODEL_ARCH.GPT2, _gpt2_keys, _gpt2_tensor, biases=_GPT2_BIASES),
}
"""The supported architectures, by the `model_type` of the language model's config."""
