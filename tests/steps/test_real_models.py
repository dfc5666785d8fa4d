"""SmolLM2 and GPT-2 from the hub, and the real corpora and tokenizers in WORKBENCH_TEST_DATA."""

import json
import math
import random
import shutil
import struct
import sys
from itertools import islice

import pytest
import torch
import transformers as tf

import tiny
import truth
from benchmarks.timing import timed
from tiny import GPT2, SMOL
from workbench import Context, Corpus, Decoder, Source, Subject
from workbench.recipe.document import RecipeDocument
from workbench_plugins.add_words import AddWords
from workbench_plugins.add_words.candidates import candidates, count_words
from workbench_plugins.add_words.lexicon import Probe

QWEN_SPECIALS = 22
FAST_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16")  # Emulated, it takes many minutes.


def documents(data, name):
    return list(Corpus(data / f"corpora/{name}.jsonl").documents())


@pytest.fixture
def en_pt(data):
    return [data / "corpora/en.train.jsonl", data / "corpora/pt.train.jsonl"]


@pytest.fixture
def qwen(data, tmp_path):
    """Qwen2.5's tokenizer and its 151,936 rows, on a tiny body."""
    return tiny.model(tmp_path / "qwen", data / "tokenizers/qwen2", "qwen2", padding=271)


def test_the_demo_recipe_saves_a_model_that_chats_and_stops(workbench, registry, tmp_path):
    demo = tiny.ROOT / "recipes/demo.yaml"
    done = workbench("run", demo, "--out", "out", "--set", "eval.documents=1", "--json")
    domains = json.loads(done.stdout)["stages"][1]["domains"]
    assert abs(domains["english"]["delta"]) < 0.1 < domains["russian"]["delta"]
    reply = truth.chat_reply(tmp_path / "out/model")
    assert "Paris" in reply
    assert reply.endswith("<|im_end|>")
    pinned = RecipeDocument.read(tmp_path / "out/recipe.yaml").validate(registry).model
    assert pinned.root == f"{SMOL}@{Source(SMOL).path.name}"
    assert pinned.path == Source(SMOL).path


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_pruning_on_english_and_portuguese(run, data, en_pt, name):
    result, _ = run(name, ("prune", {"corpus": en_pt}))
    source = Source(name).path
    before, after = truth.tokenizer_file(source), truth.stock_tokenizer(result)
    assert len(after) < before.get_vocab_size() - 5000
    corpus = list(Corpus(en_pt).documents())
    assert truth.pieces(after.backend_tokenizer, corpus) == truth.pieces(before, corpus)
    others = [
        text for n in ("ar", "zh", "python", "latex") for text in documents(data, f"{n}.eval")
    ]
    truth.assert_no_new_loss(source, result, others + tiny.random_texts(0, 300))
    truth.assert_kept_logits_unchanged(source, result, corpus[0])
    assert after.special_tokens_map == truth.stock_tokenizer(source).special_tokens_map
    config = truth.stock_model(result).generation_config
    assert config.eos_token_id == after.eos_token_id
    if name == SMOL:
        assert truth.chat_reply(result) == truth.chat_reply(source)
        assert truth.chat_reply(result).endswith("<|im_end|>")


@pytest.mark.parametrize(("rule", "size"), [("merge-inputs", 70_619), ("closure", 48_618)])
def test_the_sizes_of_qwen2(run, qwen, en_pt, rule, size):
    step = ("prune", {"corpus": en_pt, "rule": rule})
    with_template = truth.tokenizer_file(run(qwen, step)[0]).get_vocab().keys()
    tiny.edit_json(qwen / "tokenizer_config.json", lambda config: config.pop("chat_template"))
    without = truth.tokenizer_file(run(qwen, step)[0]).get_vocab().keys()
    assert len(without) == size + QWEN_SPECIALS
    assert with_template ^ without == {"assistant"}


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "polish-32k"])
def test_pruning_tokenizers_with_several_merges_a_token(run, data, tmp_path, name):
    source = tiny.model(tmp_path / "source", data / "tokenizers" / name)
    files = [data / f"corpora/{domain}.eval.jsonl" for domain in ("pl", "python", "zh")]
    result, _ = run(source, ("prune", {"corpus": files}))
    corpus = list(Corpus(files).documents())
    before, after = truth.tokenizer_file(source), truth.tokenizer_file(result)
    assert truth.pieces(after, corpus) == truth.pieces(before, corpus)
    truth.assert_no_new_loss(source, result, documents(data, "ar.eval") + tiny.random_texts(0))


def test_the_probe_passes_true_rows_and_real_words_but_no_made_up_ones(data, tmp_path):
    subject, generator = Subject.load(SMOL), random.Random(0)
    step = AddWords(corpus=data / "corpora/biomed.train.jsonl", count=30, min_documents=1)
    decoder, context = Decoder(subject), Context(0, 1, id, tmp_path.joinpath, tmp_path)
    probe, vocabulary = Probe(step, decoder), subject.vocabulary

    def passed(words):
        return sum(layer is not None for layer, _ in probe.run(words, context))

    real = candidates(step, vocabulary, count_words(step.corpus.documents()), [])
    assert passed([word.pieces for word in real]) >= 6
    made_up = (" " + "".join(generator.choices("bdgklmnprstvaeiouaeiou", k=9)) for _ in range(30))
    assert passed(vocabulary.encode_inside(list(made_up))) <= 1
    whole = vocabulary.encode_inside([" house", " river", " music", " doctor", " window"])
    rows = decoder.embedding[[ids[0] for ids in whole]].float()
    with torch.no_grad():
        assert probe._decode(0, rows, dict(enumerate(whole))) == dict(enumerate(whole))


def test_polish_into_smollm2(run, data, tmp_path):
    for name in ("en", "pl"):
        openings = (
            json.dumps({"text": d[:600]}) for d in islice(documents(data, f"{name}.eval"), 20)
        )
        (tmp_path / f"{name}.jsonl").write_text("\n".join(openings))
    domains = {name: str(tmp_path / f"{name}.jsonl") for name in ("en", "pl")}
    step = ("fvt-init", {"tokenizer": data / "tokenizers/polish-32k"})
    result, report = run(SMOL, step, evaluate={"domains": domains})
    base, fvt = (
        {n: d["bits_per_byte"] for n, d in stage.domains.items()} for stage in report.stages
    )
    # What lm-eval 0.4.13 gives in float32, and what an independent FVT gives.
    assert base == pytest.approx({"en": 1.1272, "pl": 2.5298}, rel=0.005)
    assert fvt == pytest.approx({"en": 1.840, "pl": 3.073}, rel=0.01)

    before, after = truth.stock_tokenizer(Source(SMOL).path), truth.stock_tokenizer(result)
    chat = before.apply_chat_template(tiny.CHAT, tokenize=False)
    assert after.apply_chat_template(tiny.CHAT, tokenize=False) == chat
    assert after.decode(after.apply_chat_template(tiny.CHAT)["input_ids"]) == chat
    assert after.eos_token == "<|im_end|>"
    assert truth.stock_model(result).generation_config.eos_token_id[0] == after.eos_token_id


def test_a_transplant_stops_without_suppress_tokens(run, data):
    result, _ = run(SMOL, ("fvt-init", {"tokenizer": data / "tokenizers/llama-spm"}))
    tiny.edit_json(result / "generation_config.json", lambda config: config.pop("suppress_tokens"))
    reply = truth.chat_reply(result)
    assert "Paris" in reply
    assert reply.endswith(("</s>", "<|im_end|>"))
    assert reply.count("</s>") + reply.count("<|im_end|>") == 1


def test_heal_improves_a_real_model_as_scored(run, data, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DTYPE", "bfloat16" if FAST_BFLOAT16 else "float32")
    texts = [text[:600] for text in documents(data, "de.eval")[:4]]
    (tmp_path / "de.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    corpus = {"corpus": data / "corpora/de.train.jsonl"}
    steps = (
        ("extend", corpus | {"count": 300}),
        ("heal", corpus | {"tokens": 1500, "rehearse": False}),
    )
    result, report = run(SMOL, *steps, evaluate={"domains": {"de": tmp_path / "de.jsonl"}})
    _, extended, healed = (stage.domains["de"]["bits_per_byte"] for stage in report.stages)
    assert healed < extended - 0.03
    assert healed == pytest.approx(truth.score(result, texts)[0], rel=0.005)
    reply = truth.chat_reply(result)
    assert "Paris" in reply
    assert reply.endswith("<|im_end|>")


@pytest.mark.parametrize("target", ["polish-32k", "polish-32k.model"])
def test_polish_into_qwen2_keeps_every_space(run, data, qwen, target):
    result, report = run(qwen, ("fvt-init", {"tokenizer": data / "tokenizers" / target}))
    stats = report.stages[1].stats
    counts = [stats[f"{kind}_pieces"] for kind in ("fvt", "byte", "special", "empty")]
    assert counts == [31_741, 256, 3, 0]
    tokenizer = tf.AutoTokenizer.from_pretrained(result)
    for text in ["Ala ma kota.", *documents(data, "pl.eval"), *documents(data, "python.eval")]:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def write_hollow_qwen(folder):
    """Give the model Qwen2.5-1.5B's 3.1 GB of tensors, as a file of holes."""
    shape = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
    config = tf.Qwen2Config(
        num_attention_heads=12, num_key_value_heads=2, tie_word_embeddings=True, **shape
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        parameters = tf.Qwen2ForCausalLM(config).named_parameters()
    header, end = {}, 0
    for name, parameter in parameters:
        offsets = [end, end := end + 2 * math.prod(parameter.shape)]
        header[name] = {"dtype": "BF16", "shape": parameter.shape, "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(encoded)) + encoded) + end)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("step", ["prune", "fvt-init", "export-gguf"])
def test_surgery_on_three_gigabytes_needs_neither_torch_nor_the_body(
    data, qwen, en_pt, tmp_path, step
):
    write_hollow_qwen(qwen)
    target = {"tokenizer": data / "tokenizers/polish-32k"}
    options = {"prune": {"corpus": en_pt}, "fvt-init": target}.get(step)
    recipe = json.dumps({"model": qwen, "steps": [{"use": step, "with": options}]}, default=str)
    (tmp_path / "recipe.yaml").write_text(recipe)
    command = [sys.executable, "-X", "importtime", "-m", "workbench", "run", "recipe.yaml"]
    done = timed([*command, "--no-eval", "--out", "out"], cwd=tmp_path)
    weights = tmp_path / "out/model/model.safetensors"
    size = weights.stat().st_size
    shutil.rmtree(tmp_path / "out")
    assert size > 2.7e9
    assert 0.1e9 < done.peak_bytes <= 1.5e9
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"numpy", "torch"} == {"numpy"}
