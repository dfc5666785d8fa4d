"""Texts and tiny models for the tests, beyond those of `workbench.testing`."""

import json
import random
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from workbench.testing import tiny
from workbench.testing.tiny import FAMILIES, TEMPLATE, model  # noqa: F401

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "recipes/text"
SAMPLE = ROOT / "workbench/evaluation/sample"
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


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


byte_level_tokenizer, sentencepiece_file, sentencepiece_tokenizer = (
    partial(train, text=texts(CORPUS, SAMPLE))
    for train in (tiny.byte_level_tokenizer, tiny.sentencepiece_file, tiny.sentencepiece_tokenizer)
)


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
