"""Random tokenizers, families, types and chains of steps keep the invariants."""

import random

import pytest
import torch

import tiny
import truth
from workbench import Corpus, Source
from workbench.validation.check import check_model

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def random_tokenizer(folder, generator):
    kind, size = generator.choice(["bytes", "llama3", "spm"]), generator.randrange(800, 1100)
    if kind == "spm":
        return tiny.sentencepiece_tokenizer(folder, size)
    text = tiny.random_texts(generator.random(), 400)
    return tiny.byte_level_tokenizer(folder, size, llama3=kind == "llama3", text=text)


def random_source(tmp_path, generator, family):
    tokenizer = random_tokenizer(tmp_path / "tokenizer", generator)
    options = {"padding": generator.choice([0, 7]), "shard": generator.choice(["1GB", "90KB"])}
    return tiny.model(
        tmp_path / "source", tokenizer, family, dtype=generator.choice(DTYPES), **options
    )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_all_steps_in_a_random_order(run, tmp_path, family):
    generator = random.Random(family)
    source = random_source(tmp_path, generator, family)
    target = random_tokenizer(tmp_path / "target", generator)
    text = {"corpus": tiny.shuffled_words(tmp_path / "train.txt", 0, 40)}
    steps = [
        ("prune", text | {"size": 700}),
        ("extend", text | {"count": 20}),
        ("add-words", text | {"count": 6, "gate": False, "refine_tokens": 600}),
        ("fvt-init", {"tokenizer": str(target)}),
        (
            "random-init",
            {"tokenizer": {"train": str(tiny.CORPUS), "size": 720}, "keep_shared": True},
        ),
        ("omp-init", {"donor": str(tiny.model(tmp_path / "donor", target, "mistral")), "k": 4}),
        ("calibrate", text),
        ("heal", text | {"tokens": 600, "rehearse": False, "untie": generator.random() < 0.5}),
        ("drop-parts", {}),
    ]
    generator.shuffle(steps)
    windows = ["Ala ma kota, a kot ma Alę.", "def f(x): return x"]
    (tmp_path / "eval.txt").write_text("\n\n".join(windows))
    result, report = run(source, *steps, evaluate={"domains": {"t": str(tmp_path / "eval.txt")}})

    truth.assert_no_new_loss(source, result, tiny.random_texts(family))
    scored = report.stages[-1].domains["t"]["bits_per_byte"]
    assert scored == pytest.approx(truth.score(result, windows)[0], rel=1e-4)
    assert not [f for f in check_model(Source(str(result))) if f.level == "error"]
    old, new = truth.tokenizer_file(source), truth.tokenizer_file(result)
    before, after = (truth.stock_model(folder).generation_config for folder in (source, result))
    stop = after.eos_token_id[0] if isinstance(after.eos_token_id, list) else after.eos_token_id
    assert new.id_to_token(stop) == old.id_to_token(before.eos_token_id)
    assert new.id_to_token(after.bos_token_id) == old.id_to_token(before.bos_token_id)
    dtypes = [{tensor.dtype for tensor in truth.tensors(f).values()} for f in (source, result)]
    assert dtypes[0] == dtypes[1]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_prunes_keep_the_corpus_tokens_and_their_logits(run, tmp_path, family):
    generator = random.Random(f"prune {family}")
    source = random_source(tmp_path, generator, family)
    texts = [text.replace("\r", "") for text in tiny.random_texts(family, 12)]
    (corpus := tmp_path / "corpus.txt").write_text("\n\n".join(texts))
    rules = [generator.choice(["closure", "merge-inputs"]) for _ in range(2)]
    corpora = [[str(corpus), str(tiny.CORPUS / "polish.txt")], str(corpus)]
    steps = [("prune", {"corpus": c, "rule": r}) for c, r in zip(corpora, rules, strict=True)]
    result, _ = run(source, *steps)
    whole = list(Corpus(corpus).running_text())
    old, new = truth.tokenizer_file(source), truth.tokenizer_file(result)
    assert truth.pieces(new, whole) == truth.pieces(old, whole)
    truth.assert_kept_logits_unchanged(source, result, whole[0])
    truth.assert_no_new_loss(source, result, tiny.random_texts(generator.random()))
    moved = truth.read_json(result / "token_map.json")["old_to_new"]
    assert moved == [new.token_to_id(old.id_to_token(id_)) for id_ in range(len(moved))]
