"""Outside truth: stock transformers, and plain slow versions of what the product does fast."""

import json
import math
from itertools import pairwise

import torch
import transformers as tf
from safetensors.torch import load_file
from tokenizers import Tokenizer

from tiny import CHAT


def tokenizer_file(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def stock_tokenizer(folder, **options):
    return tf.AutoTokenizer.from_pretrained(folder, **options)


def stock_model(folder, **options):
    options |= {"dtype": torch.float32, "output_loading_info": True}
    model, loading = tf.AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not loading["missing_keys"]
    return model.eval().requires_grad_(False)


def tensors(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def read_json(path):
    return json.loads(path.read_text())


def pieces(tokenizer, texts):
    return [one.tokens for one in tokenizer.encode_batch(texts, add_special_tokens=False)]


def round_trips(tokenizer, text):
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    return tokenizer.decode(ids, skip_special_tokens=False) == text


def assert_no_new_loss(source, result, texts):
    before, written, loaded = (
        tokenizer_file(source),
        tokenizer_file(result),
        stock_tokenizer(result),
    )
    for text in texts:
        ids = loaded.encode(text, add_special_tokens=False)
        assert ids == written.encode(text, add_special_tokens=False).ids
        assert loaded.decode(ids) == text or not round_trips(before, text)


def assert_kept_logits_unchanged(source, result, text):
    before, after = tokenizer_file(source), tokenizer_file(result)
    old_ids = [before.token_to_id(after.id_to_token(i)) for i in range(after.get_vocab_size())]
    ids = after.encode(text).ids[:90]
    old = stock_model(source)(torch.tensor([[old_ids[id_] for id_ in ids]]), use_cache=False).logits
    new = stock_model(result)(torch.tensor([ids]), use_cache=False).logits
    torch.testing.assert_close(new, old[..., old_ids], atol=1e-4, rtol=1e-5)


def score(folder, windows, model=None):
    """Bits per byte and top-1 accuracy, a window at a time with all its logits."""
    model, loaded = model or stock_model(folder), stock_tokenizer(folder)
    start = loaded.eos_token_id if loaded.bos_token is None else loaded.bos_token_id
    tokenizer = tokenizer_file(folder)
    nats = hits = tokens = 0
    for window in windows:
        ids = torch.tensor([start, *tokenizer.encode(window, add_special_tokens=False).ids])
        logits = model(ids[None, :-1], use_cache=False).logits[0]
        nats -= logits.log_softmax(-1)[range(len(logits)), ids[1:]].sum().item()
        hits += (logits.argmax(-1) == ids[1:]).sum().item()
        tokens += len(logits)
    return nats / math.log(2) / sum(len(window.encode()) for window in windows), hits / tokens


def chat_reply(folder):
    """The greedy answer, with its special tokens."""
    tokenizer = stock_tokenizer(folder)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    output = stock_model(folder).generate(**prompt, max_new_tokens=60, do_sample=False)
    return tokenizer.decode(output[0, prompt["input_ids"].shape[1] :])


def last_merge(piece, ranks):
    """Textbook BPE on one spelling: the pair that is joined last, if the piece is reached."""
    parts, pair = list(piece), None
    while found := [(ranks[p], i) for i, p in enumerate(pairwise(parts)) if p in ranks]:
        place = min(found)[1]
        pair = tuple(parts[place : place + 2])
        parts[place : place + 2] = ["".join(pair)]
    return pair if len(parts) == 1 else None
