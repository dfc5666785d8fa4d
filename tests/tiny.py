"""Tiny tokenizers and models, made with the stock libraries alone."""

import json
import random
import shutil
from copy import deepcopy
from pathlib import Path

import sentencepiece
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "recipes/text"
SAMPLE = ROOT / "workbench/evaluation/sample"
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CHAT = [{"role": "user", "content": "What is the capital of France?"}]
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts(*folders):
    return [file.read_text() for folder in folders for file in sorted(folder.glob("*.txt"))]


def random_texts(seed, count=60):
    generator = random.Random(seed)
    words = " ".join(texts(SAMPLE)).split()
    odd = [*"  \n\n\t\r.,'1é\u0301\u00a0ż中😀\x04", "  ", "\r\n", "'s", "123456"]

    def piece():
        roll = generator.random()
        if roll < 0.1:
            return chr(generator.randrange(0x2600, 0xD000))
        return generator.choice(odd) if roll < 0.5 else generator.choice(words) + " "

    return ["".join(piece() for _ in range(generator.randint(1, 25))) for _ in range(count)]


def shuffled_words(path, seed, paragraphs=200):
    """More text than the samples have, in which words that the tiny tokenizers split recur."""
    generator = random.Random(seed)
    words = [word + "ova" for word in (CORPUS / "polish.txt").read_text().split() if word.isalpha()]
    odds = [1 / rank for rank in range(1, len(words) + 1)]
    lines = (" ".join(generator.choices(words, odds, k=20)) for _ in range(paragraphs))
    path.write_text("\n\n".join(lines))
    return str(path)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def byte_level_tokenizer(folder, size=1500, *, llama3=False, text=None):
    """Its special tokens come last, so that any prune renumbers them."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=llama3))
    split = [pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated")] * llama3
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not llama3)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(text or texts(CORPUS, SAMPLE), trainer)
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


def sentencepiece_file(path, size=1200, **options):
    lossless = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter("\n".join(texts(CORPUS, SAMPLE)).splitlines()),
            model_writer=file,
            vocab_size=size,
            minloglevel=2,
            **lossless | options,
        )
    return path


def sentencepiece_tokenizer(folder, size=1200):
    """transformers' own conversion, which has the Metaspace rule."""
    folder.mkdir()
    sentencepiece_file(folder / "tokenizer.model", size)
    tf.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    return folder


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_LLAMA = _SMALL | {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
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
    folder, tokenizer, family="llama", *, padding=0, dtype=torch.float32, shard="1GB", **changes
):
    others = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(tokenizer, folder, copy_function=shutil.copyfile, ignore=others)
    folder.chmod(0o755)
    words = tf.PreTrainedTokenizerFast.from_pretrained(tokenizer)
    ids = {f"{r}_token_id": getattr(words, f"{r}_token_id") for r in ("bos", "eos", "pad")}
    settings = deepcopy(FAMILIES[family] | ids | {"initializer_range": 0.2} | changes)
    config = tf.AutoConfig.for_model(family, vocab_size=len(words) + padding, **settings)
    torch.manual_seed(0)
    network = tf.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for vector in (parameter for parameter in network.parameters() if parameter.ndim == 1):
        vector += 0.2 * torch.randn_like(vector)  # Plain zeros and ones would hide a mix-up.
    network.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def multimodal(folder, tokenizer, family):
    """With a vision tower, an MTP tensor, padding rows and a processor's file."""
    own = tf.PreTrainedTokenizerFast.from_pretrained(model(folder, tokenizer)).vocab
    text = deepcopy(FAMILIES[family]) | {"vocab_size": 1600, "eos_token_id": own["<|end|>"]}
    text["tie_word_embeddings"] = True
    vision = {"hidden_size": 32, "intermediate_size": 8}
    if family == "gemma3_text":
        vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
        ids = dict.fromkeys(("boi_token_index", "eoi_token_index", "image_token_index"))
        kind, more = tf.Gemma3Config, {"mm_tokens_per_image": 4}
    elif family == "mistral":
        vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
        ids, kind, more = ["image_token_index"], tf.Mistral3Config, {}
    else:
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
        ids = [f"{name}_token_id" for name in ("image", "video", "vision_start", "vision_end")]
        kind, more = tf.Qwen3_5Config, {}
    more |= dict.fromkeys(ids, own["<|start|>"])
    config = kind(text_config=text, vision_config=vision, tie_word_embeddings=True, **more)
    tf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    save_file(tensors | {"mtp.fc.weight": torch.ones(3).half()}, folder / "model.safetensors")
    (folder / "preprocessor_config.json").write_text("{}")
    return folder
