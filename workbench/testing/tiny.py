"""Builds tiny tokenizers and random models with the upstream libraries, not with the workbench."""

import json
import shutil
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import sentencepiece
import torch
import transformers as tf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from workbench.common.files import Json, read_text
from workbench.evaluation.texts import SAMPLE

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level_tokenizer(
    folder: Path, size: int = 1500, *, text: Sequence[str], llama3: bool = False
) -> Path:
    """Trains a byte-level BPE tokenizer on `text`, and saves it in `folder`.

    Its special tokens come last, so that any prune renumbers them. `llama3` imitates Llama 3's
    tokenizer.
    """
    tokenizer = Tokenizer(models.BPE(ignore_merges=llama3))
    split = [pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated")] if llama3 else []
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not llama3)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(text, trainer)
    if llama3:  # Every split of a token is a merge, and no merge makes the last token.
        spec = json.loads(tokenizer.to_str())
        vocab = spec["model"]["vocab"]
        splits = ([t[:cut], t[cut:]] for t in vocab for cut in range(1, len(t)))
        spec["model"]["merges"] = [pair for pair in splits if set(pair) <= vocab.keys()]
        vocab["Ġzyzzyva"] = len(vocab)
        tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(["<|text|>", "<|start|>", "<|end|>"])
    if llama3:
        bos = [("<|text|>", tokenizer.token_to_id("<|text|>"))]
        tokenizer.post_processor = processors.TemplateProcessing("<|text|> $A", special_tokens=bos)
    roles = {"bos_token": "<|text|>", "eos_token": "<|end|>", "pad_token": "<|text|>"}
    wrapped = tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **roles
    )
    wrapped.save_pretrained(folder)
    return folder


def sentencepiece_file(
    path: Path, size: int = 1200, *, text: Sequence[str], **options: Any
) -> Path:
    """Trains a lossless SentencePiece BPE model. `options` override the trainer's settings."""
    lossless: Json = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter("\n".join(text).splitlines()),
            model_writer=file,
            vocab_size=size,
            minloglevel=2,
            **lossless | options,
        )
    return path


def sentencepiece_tokenizer(folder: Path, size: int = 1200, *, text: Sequence[str]) -> Path:
    """Trains a SentencePiece tokenizer and saves transformers' conversion, which uses Metaspace."""
    folder.mkdir()
    sentencepiece_file(folder / "tokenizer.model", size, text=text)
    tf.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    return folder


_SMALL: Json = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_LLAMA = _SMALL | {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES: dict[str, Json] = {
    "llama": _LLAMA | {"tie_word_embeddings": True},
    "mistral": _LLAMA | {"tie_word_embeddings": False},
    "qwen2": _LLAMA | {"tie_word_embeddings": True},
    "phi": _LLAMA,  # Its head has a bias.
    "phi3": _LLAMA,
    "gemma2": _LLAMA | {"head_dim": 16, "final_logit_softcapping": 0.5},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 96},
    "gpt_neox": _SMALL | {"intermediate_size": 48},
    "mixtral": _LLAMA | {"num_local_experts": 4},
    "qwen3": _LLAMA | {"head_dim": 32},
    "gemma": _LLAMA | {"head_dim": 32},
    "gemma3_text": _LLAMA
    | {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3_5_text": _LLAMA
    | {
        "head_dim": 64,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "rope_parameters": {
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
        },
    },
}


def model(
    folder: Path,
    tokenizer: Path,
    family: str = "llama",
    *,
    padding: int = 0,
    dtype: torch.dtype = torch.float32,
    shard: str = "1GB",
    **changes: Any,
) -> Path:
    """Saves a randomly initialized model with a copy of the tokenizer in a new folder.

    `padding` adds unused embedding rows, and `changes` override the family's config.
    """
    weight_files = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(tokenizer, folder, copy_function=shutil.copyfile, ignore=weight_files)
    folder.chmod(0o755)
    loaded_tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(tokenizer)
    ids = {
        f"{role}_token_id": getattr(loaded_tokenizer, f"{role}_token_id")
        for role in ("bos", "eos", "pad")
    }
    settings = deepcopy(FAMILIES[family] | ids | {"initializer_range": 0.2} | changes)
    config = tf.AutoConfig.for_model(family, vocab_size=len(loaded_tokenizer) + padding, **settings)
    torch.manual_seed(0)
    network = tf.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for parameter in network.parameters():
        if parameter.ndim == 1:  # Biases of zero and norm weights of one would hide a mix-up.
            parameter += 0.2 * torch.randn_like(parameter)
    network.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def tiny_model(
    folder: Path,
    family: str = "llama",
    tokenizer: Literal["byte-level", "sentencepiece"] = "byte-level",
    **options: Any,
) -> Path:
    """Writes a checkpoint of two layers and 1,000 tokens into a new folder.

    `options` are `dtype`, `padding` for spare rows, and any setting of the family's config.
    """
    train = byte_level_tokenizer if tokenizer == "byte-level" else sentencepiece_tokenizer
    text = list(map(read_text, sorted(SAMPLE.glob("*.txt"))))
    with TemporaryDirectory() as scratch:
        return model(folder, train(Path(scratch, "tokenizer"), 1000, text=text), family, **options)
