"""A tiny random model of any decoder family in transformers, by shrinking its default config."""

import re
import shutil
from copy import deepcopy

import torch
import transformers as tf
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ALL = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
_MOST_PARAMETERS = 20_000_000
_SIZES = {
    r"(cross_attention_|embedding_|attention_)?hidden_size|n_embd|d_model|word_embed_proj_dim": 64,
    r"embedding_(size|dim)|emb_dim|lru_width|(in|out)put_embedding_size|ple_embed_dim": 64,
    r".*(intermediate|ffn|mlp|expert).*_(size|dim)(_mlp)?|dff|d_ff|d_inner|dim_ff": 32,
    r"num_(attention|key_value|kv)_heads|n_heads?|num_heads|\w+coder_attention_heads": 4,
    r"\w+_num_(attention|key_value|key|value)_heads|attention_heads|index_n_heads|o_groups": 4,
    r"(\w+_)?head_dim|kv_channels|\w+_lora_rank|hidden_size_per_layer_input|laurel_rank": 16,
    r"qk_(rope|nope)_head_dim|rotary_dim|\w*(d_state|state_size)|\w*chunk_size": 8,
    r"(n|num)_(local_|routed_)?experts|moe_num_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    r"qk_head_dim": 16,
    r"max_position_embeddings": 2048,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace|num_dense_layers": 1,
    r"num_kv_shared_layers": 0,
    r"ngram_vocab_size_base|encoder_hash_byte_group_vocab": 500,
}
_DEPTH = re.compile(r"num_hidden_layers|n_layers?|num_layers|\w+coder_layers|num_blocks|depth")
_SSM = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_ssm": 128}
_INDEXER = {
    f"indexer_{key}": value
    for key, value in {
        "n_heads": 2,
        "kv_heads": 1,
        "head_dim": 16,
        "budget": 64,
        "compress_ratio": 4,
    }.items()
}
_SPECIAL = {
    **dict.fromkeys(("bamba", "falcon_h1", "granitemoehybrid"), _SSM),
    "youtu": {"pad_token_id": None},  # transformers zeroes that row while it loads.
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 16},
    "qwen4_exp_text": {"ple_layer_ids": [1], "split_ngram_parts": 2} | _INDEXER,
    "qwen4_moe_text": {"ple_layer_ids": [1], "split_ngram_parts": 2},
    "mllama_text_model": {"cross_attention_layers": [1]},
}
_LAYERS = 4


class CannotShrink(Exception):
    """Stock transformers cannot build or run the shrunken config."""


def shrunken(settings, rows, ids):
    depth = next((v for k, v in settings.items() if _DEPTH.fullmatch(k) and type(v) is int), 0)
    small = {}
    for key, value in settings.items():
        sizes = [size for pattern, size in _SIZES.items() if re.fullmatch(pattern, key)]
        if key == "per_layer_config":
            value = {}
        elif isinstance(value, dict) and key.endswith("_config"):
            value = shrunken(value, rows if key == "text_config" else None, ids)
        elif _DEPTH.fullmatch(key) and type(value) is int:
            value = min(value, _LAYERS)
        elif isinstance(value, list) and len(value) == depth > _LAYERS:
            kinds = list({str(kind): kind for kind in value}.values())
            value = (kinds + kinds[-1:] * _LAYERS)[:_LAYERS]
        elif sizes and (
            type(value) is int or (value is None and re.search("key_value|exp|^head_dim", key))
        ):
            value = sizes[-1] if value != 0 else 0
        elif rows and re.fullmatch(r"(\w+ded_)?vocab_size(_per_layer_input)?", key):
            value = rows
        elif re.fullmatch(r".*_token_(id|index)", key):
            value = ids.get(key, ids["other"]) if value is not None or key in ids else None
        elif key == "is_decoder":
            value = True
        small[key] = value
    if "qk_rope_head_dim" in small and "head_dim" in small:
        small["head_dim"] = small["qk_rope_head_dim"]
    return small | deepcopy(_SPECIAL.get(settings.get("model_type"), {}))


def model(folder, tokenizer, family, auto_class=tf.AutoModelForCausalLM, change=None):
    """`change` edits the shrunken settings."""
    words = tf.PreTrainedTokenizerFast.from_pretrained(tokenizer)
    ids = {f"{r}_token_id": getattr(words, f"{r}_token_id") for r in ("bos", "eos", "pad")}
    ids["other"] = words.convert_tokens_to_ids("<|start|>")
    shutil.copytree(tokenizer, folder)
    try:
        kind = tf.CONFIG_MAPPING[family]
        settings = shrunken(kind().to_dict(), len(words), ids)
        (change or id)(settings)
        config = kind.from_dict(settings)
        with torch.device("meta"):
            size = auto_class.from_config(deepcopy(config)).num_parameters()
        assert size < _MOST_PARAMETERS, f"{size:,} parameters are left"
        torch.manual_seed(0)
        network = auto_class.from_config(config, dtype=torch.float32).requires_grad_(False)
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)  # Zeros would hide a mix-up.
        network.save_pretrained(folder)
        loaded = auto_class.from_pretrained(folder)
        assert loaded(torch.tensor([[5, 6, 7]]), use_cache=False).logits.isfinite().all()
    except Exception as error:
        raise CannotShrink(f"{type(error).__name__}: {str(error)[:200]}") from error
    return folder
