"""Checkpoints with a real model's shapes and random weights. They show speed, and not quality."""

import json
import shutil

import torch
import transformers as tf
from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import save_file

_KEYS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "tie_word_embeddings"),
)
SHAPES = {
    "tiny": (64, 128, 2, 2, 2, True),
    "1.5b": (1536, 8960, 28, 12, 2, True),
    "7b": (3584, 18944, 28, 28, 4, False),
}
"""Those of Qwen2.5."""


def random_checkpoint(folder, tokenizer, shape, family="qwen2"):
    """It is written a shard at a time, and only once."""
    index = folder / "model.safetensors.index.json"
    if index.exists() or (folder / "model.safetensors").exists():
        return folder
    shutil.copytree(tokenizer, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o755)
    words = tf.PreTrainedTokenizerFast.from_pretrained(folder)
    settings = dict(zip(_KEYS, SHAPES[shape], strict=True), eos_token_id=words.eos_token_id)
    rows = len(words) + -len(words) % 128
    config = tf.AutoConfig.for_model(family, vocab_size=rows, dtype="bfloat16", **settings)
    with torch.device("meta"):
        model = tf.AutoModelForCausalLM.from_config(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    empty = dict(model.named_parameters())
    split = split_torch_state_dict_into_shards(empty, max_shard_size="2GB")
    torch.manual_seed(0)
    for file, names in split.filename_to_tensors.items():
        values = {name: 0.02 * torch.randn(empty[name].shape) + ("norm" in name) for name in names}
        save_file({n: v.bfloat16() for n, v in values.items()}, folder / file, {"format": "pt"})
    if split.is_sharded:
        listing = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        index.write_text(json.dumps(listing))
    return folder
