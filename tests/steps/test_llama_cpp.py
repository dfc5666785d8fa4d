"""Exported files in the real llama.cpp."""

import json
import random
import re
import subprocess
import unicodedata
from itertools import pairwise

import gguf
import pytest
import torch
from safetensors.torch import save_file

import libllama
import tiny
import truth
from tiny import GPT2, SMOL
from workbench import Corpus, Source

pytestmark = pytest.mark.usefixtures("llama_cpp")

MIXES = ["q4_k_m", "iq4_nl", "q4_0", "q8_0"]
F16 = ("export-gguf", {"type": "f16"})
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 3.0],
    "long_factor": [9.0] * 4,
}
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 5e4}


def rope(parameters, trained=256):
    scaled = {**parameters, "original_max_position_embeddings": trained, "rope_theta": 1e4}
    return {"rope_parameters": scaled, "max_position_embeddings": 1024}


def files(result, report):
    return [result.parent / stage.stats["file"] for stage in report.stages if "file" in stage.stats]


def program(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-1500:]
    return done


def assert_same_logits(folder, file):
    ids = truth.tokenizer_file(folder).encode(tiny.texts(tiny.CORPUS)[0]).ids[:60]
    # Only eager attention applies Gemma 2's soft cap.
    ours = truth.stock_model(folder, attn_implementation="eager")(torch.tensor([ids])).logits[0]
    theirs = torch.tensor(libllama.ask(file, "logits", ids))
    assert (theirs - ours).norm() / ours.norm() < 0.004


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        (
            "llama",
            {"attention_bias": True, "mlp_bias": True, "head_dim": 32, "num_key_value_heads": 1},
        ),
        ("llama", rope(LLAMA3_ROPE, trained=64)),
        ("llama", {"rope_parameters": LINEAR}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {}),
        ("qwen2", rope({"rope_type": "yarn", "factor": 4.0})),
        ("qwen3", {}),
        ("qwen3_5_text", {}),
        ("gemma", {}),
        ("gemma2", {"sliding_window": 8, "attn_logit_softcapping": 2.0}),
        ("gemma3_text", {}),
        (
            "gemma3_text",
            {
                "rope_parameters": {
                    "full_attention": LINEAR,
                    "sliding_attention": {"rope_theta": 99.0, "rope_type": "default"},
                }
            },
        ),
        ("phi3", {}),
        (
            "phi3",
            rope(LONG_ROPE | {"partial_rotary_factor": 0.5})
            | {"original_max_position_embeddings": 256},
        ),
        ("gpt2", {}),
    ],
)
def test_logits_match_transformers(run, tokenizers, tmp_path, family, settings):
    source = tiny.model(tmp_path / "source", tokenizers["llama3"], family, padding=5, **settings)
    result, report = run(source, F16, ("prune", {"size": 800}), F16)
    for folder, file in zip((source, result), files(result, report), strict=True):
        assert_same_logits(folder, file)


def test_the_text_model_of_a_multimodal_checkpoint(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "qwen3_5_text")
    nested = {
        re.sub(r"^model\.", "model.language_model.", n): t.clone()
        for n, t in truth.tensors(source).items()
    }
    others = {"model.visual.pos_embed.weight": torch.ones(2, 2), "mtp.fc.weight": torch.ones(2, 2)}
    save_file(nested | others, source / "model.safetensors", {"format": "pt"})
    outer = {"model_type": "qwen3_5", "text_config": truth.read_json(source / "config.json")}
    (source / "config.json").write_text(json.dumps(outer))
    result, report = run(source, F16, evaluate={"documents": 1})
    assert_same_logits(source, *files(result, report))
    assert "without mtp, visual" in report.stages[1].messages[0]


@pytest.mark.parametrize(
    ("mix", "family", "width", "mlp"),
    [
        *((mix, "mistral", 256, 96) for mix in MIXES),
        *((mix, "phi3", 96, 256) for mix in MIXES),
        ("q4_k_m", "llama", 256, 40),  # Of the four, llama-quantize has a fallback only for this.
    ],
)
def test_tensor_types_are_llama_quantizes(run, tokenizers, tmp_path, mix, family, width, mlp):
    shape = {
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": 9,
        "sliding_window": None,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1}
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family, **shape, **heads)
    f16, ours = files(*run(source, F16, ("export-gguf", {"type": mix})))
    program("llama-quantize", f16, tmp_path / "theirs.gguf", mix)
    types = [
        {t.name: t.tensor_type for t in gguf.GGUFReader(f).tensors}
        for f in (ours, tmp_path / "theirs.gguf")
    ]
    assert types[0] == types[1]


def unicode_texts(count):
    """Assigned characters of every kind, between spaces, digits and apostrophes."""
    generator = random.Random(0)
    codes = [c for c in range(1, 0x20000) if unicodedata.category(chr(c)) not in ("Cn", "Cs")]
    common = [*"  \n\t\r'.1aA", "'s", "'LL", "  ", "123"]
    choices = (
        lambda: chr(generator.choice(codes[: generator.choice([256, 4000, None])])),
        lambda: generator.choice(common),
    )
    return ["".join(generator.choice(choices)() for _ in range(40)) for _ in range(count)]


def assert_same_ids(folder, file, texts, messages):
    """Text is set aside only for a difference that the report names."""
    tokenizer, said = truth.tokenizer_file(folder), " ".join(messages)
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    texts = [
        *texts,
        *unicode_texts(400),
        *tiny.random_texts(5, 200),
        "<s>a</s> [PAD] <PRE> <|im_end|>",
    ]
    texts += [f"{token} a{token}{token}b" for token in specials[:20]]
    lacking = {int(byte, 16) for byte in re.findall(r"0x(\w\w)", said)}
    texts = [text for text in texts if lacking.isdisjoint(text.encode())]
    if "NFC" in said:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    if "▁ itself" in said:
        texts = [text.replace("▁", " ") for text in texts]
    if "Metaspace" in said:
        texts = [
            text.lstrip(" ▁") for text in texts if not any(token in text for token in specials)
        ]
    theirs, ours = libllama.ask(file, "tokenize", texts), tokenizer.encode_batch(texts)
    assert len(texts) > 400
    assert [text for text, a, b in zip(texts, theirs, ours, strict=True) if a != b.ids] == []


@pytest.mark.parametrize("kind", ["bytes", "llama3", "spm"])
def test_ids_of_tiny_tokenizers(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "phi-3", tokenizers[kind])  # llama.cpp reacts to this name.
    for steps in ([], [("prune", {"size": 380})], [("fvt-init", {"tokenizer": tokenizers["spm"]})]):
        result, report = run(source, *steps, F16)
        assert_same_ids(result, *files(result, report), [], report.stages[-1].messages)
        assert report.stages[-1].stats["llama_cpp_parity"] == "same ids"
    assert not report.stages[-1].messages


@pytest.mark.parametrize("kind", ["bytes", "llama3", "spm"])
def test_added_words_have_the_same_ids_and_logits(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    generator = random.Random(0)
    words = ["coração", "č", "العربية", "中文", "abababab", *tiny.texts(tiny.SAMPLE)[0].split()]
    words += ["".join(generator.choices("abeinrst", k=5)) for _ in range(200)]
    options = {"words": words, "gate": False, "init": "mean", "refine_tokens": 0, "untie": True}
    result, report = run(source, ("add-words", options), F16)
    assert report.stages[1].stats["added_words"] > 200
    texts = [f"a {one} {one}{other}, {other}" for one, other in pairwise(words)]
    assert_same_ids(result, *files(result, report), texts, report.stages[-1].messages)
    assert_same_logits(result, *files(result, report))


@pytest.mark.parametrize(
    ("old", "new", "pre"),
    [
        ('"ignore_merges": true', '"ignore_merges": false', "smaug-bpe"),
        (
            r"\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}",
            r"[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}",
            "qwen35",
        ),
    ],
)
def test_ids_under_the_other_splits(run, tokenizers, tmp_path, old, new, pre):
    source = tiny.model(tmp_path / "source", tokenizers["llama3"])
    file = source / "tokenizer.json"
    file.write_text(file.read_text().replace(old, new))
    tiny.edit_json(file, lambda spec: spec["model"].update(ignore_merges=False))
    result, report = run(source, F16)
    assert gguf.GGUFReader(*files(result, report)).fields["tokenizer.ggml.pre"].contents() == pre
    assert_same_ids(result, *files(result, report), ["a zyzzyva"], report.stages[-1].messages)


def test_ids_of_a_tokenizer_that_strips_as_phi3s_does(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"], padding=2)
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}))
    tokenizer = truth.stock_tokenizer(result)
    tokenizer.add_tokens(["<|endoftext|>", "<|end|>"], special_tokens=True)
    tokenizer.save_pretrained(source)
    for token in (spec := truth.read_json(source / "tokenizer.json"))["added_tokens"]:
        token["rstrip"] = token["content"] in ("</s>", "<|end|>")
    (source / "tokenizer.json").write_text(json.dumps(spec))
    tiny.edit_json(source / "tokenizer_config.json", lambda c: c.pop("added_tokens_decoder", None))
    result, report = run(source, F16)
    assert_same_ids(source, *files(result, report), ["a<|end|>\n b"], report.stages[-1].messages)


@pytest.mark.parametrize("surgery", ["untouched", "pruned", "transplanted"])
@pytest.mark.parametrize(
    ("name", "reported"),
    [
        ("qwen2", "NFC"),
        ("llama-bpe", ""),
        ("llama-spm", ""),
        ("polish-32k", "Metaspace"),
        (SMOL, "0x04"),
        (GPT2, ""),
    ],
)
def test_ids_of_real_tokenizers(run, data, llama, tmp_path, name, reported, surgery):
    folder = Source(name).path if "/" in name else data / "tokenizers" / name
    if surgery == "transplanted":
        source, steps, reported = llama, [("fvt-init", {"tokenizer": folder})], ""
    else:
        source = tiny.model(tmp_path / "source", folder)
        steps = [("prune", {"corpus": data / "corpora/p?.eval.jsonl"})] * (surgery == "pruned")
    result, report = run(source, *steps, F16)
    messages = report.stages[-1].messages
    assert [reported in message for message in messages] == [True] * bool(reported)
    texts = list(Corpus(data / "corpora/*.eval.jsonl").documents())[::2]
    assert_same_ids(result, *files(result, report), texts, messages)


@pytest.mark.parametrize("kind", ["bytes", "llama3", "spm"])
@pytest.mark.parametrize("step", ["add-words", "extend", "fvt-init"])
def test_ids_of_appended_and_trained_tokens(run, tokenizers, tmp_path, kind, step):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    corpus = tiny.shuffled_words(tmp_path / "words.txt", 0)
    options = {
        "add-words": {"corpus": corpus, "gate": False, "init": "mean", "refine_tokens": 0},
        "extend": {"corpus": corpus},
        "fvt-init": {"tokenizer": {"train": [corpus, str(tiny.SAMPLE)], "size": 900}},
    }
    result, report = run(source, (step, options[step]), F16)
    texts = list(Corpus(corpus).documents())[:40]
    assert_same_ids(result, *files(result, report), texts, report.stages[-1].messages)


def test_ids_of_an_added_word_with_a_marker(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"], padding=1)
    marks = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    tiny.edit_json(
        source / "tokenizer.json", lambda s: s.update(normalizer=marks, pre_tokenizer=None)
    )
    words = truth.tokenizer_file(source)
    words.add_tokens(["▁zyzzyva"])
    words.save(str(source / "tokenizer.json"))
    result, report = run(source, F16)
    assert_same_ids(source, *files(result, report), ["a zyzzyva b"], report.stages[-1].messages)


def test_it_stops_at_every_token_that_has_a_stop_row(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"])
    tiny.edit_json(source / "tokenizer_config.json", lambda config: config.update(bos_token=None))
    result, report = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}), F16)
    stops = libllama.ask(*files(result, report), "stops")
    assert set(map(truth.tokenizer_file(result).id_to_token, stops)) == {"<s>", "</s>", "<|end|>"}


def test_the_bundled_recipe_gives_a_file_that_answers_and_stops(workbench, tmp_path):
    workbench(
        "run",
        tiny.ROOT / "recipes/en-pt-4bit.yaml",
        "--no-eval",
        "--out",
        "out",
        "--set",
        "steps.1.with.tokens=500",
    )
    [file] = tmp_path.glob("out/*.gguf")
    options = (
        "--jinja",
        "--single-turn",
        "--temp",
        0,
        "-n",
        100,
        "--special",
        "--no-display-prompt",
    )
    reply = program(
        "llama-completion", "-t", 1, "-m", file, "-p", tiny.CHAT[0]["content"], *options
    ).stdout.decode()
    assert re.search(r"Paris.{0,200}<\|im_end\|>", reply)


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_kl_divergence_beside_llama_quantize(run, data, tmp_path, name):
    corpus = {"corpus": [data / f"corpora/{n}.train.jsonl" for n in ("en", "pt")], "tokens": 4096}
    f16, plain, weighted = files(*run(name, F16, ("export-gguf", {}), ("export-gguf", corpus)))
    theirs, text, base = (tmp_path / file for file in ("theirs.gguf", "text.txt", "base.kld"))
    program("llama-quantize", f16, theirs, "q4_k_m")
    held_out = (Corpus(data / f"corpora/{n}.eval.jsonl").documents() for n in ("en", "pt"))
    text.write_text("\n\n".join(d for pair in zip(*held_out, strict=True) for d in pair)[:30_000])
    perplexity = (
        "llama-perplexity",
        "-t",
        1,
        "-c",
        256,
        "-b",
        256,
        "--kl-divergence-base",
        base,
        "-m",
    )
    program(*perplexity, f16, "-f", text, "--chunks", 12)

    def divergence(file):
        return float(
            re.search(rb"Mean +KLD: +(\S+)", program(*perplexity, file, "--kl-divergence").stdout)[
                1
            ]
        )

    reference = divergence(theirs)
    assert max(plain.stat().st_size, weighted.stat().st_size) <= 1.01 * theirs.stat().st_size
    assert divergence(plain) <= 1.05 * reference
    assert divergence(weighted) <= 0.75 * reference
