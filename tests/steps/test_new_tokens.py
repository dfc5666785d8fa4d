"""extend, trained tokenizers, omp-init, and the options for draft models."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

import tiny
import truth
from workbench import Corpus, WorkbenchError
from workbench_plugins.transplant.pursuit import pursue

KINDS = ["bytes", "llama3", "spm"]


@pytest.mark.parametrize("kind", KINDS)
def test_extend_appends_reachable_tokens_with_mean_rows(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind], "mistral")
    corpus = tiny.shuffled_words(tmp_path / "words.txt", 0)
    result, report = run(source, ("extend", {"corpus": corpus, "count": 50}))
    assert report.stages[1].stats["new_merges"] == 50
    assert report.stages[1].stats["unreachable"] == report.stages[0].stats["unreachable"]
    before, after = truth.tokenizer_file(source), truth.tokenizer_file(result)
    size = before.get_vocab_size()
    old, new = (truth.tensors(folder)["lm_head.weight"] for folder in (source, result))
    assert torch.equal(new[:size], old)
    for id_ in range(size, after.get_vocab_size()):
        piece = after.id_to_token(id_)
        assert [token.id for token in after.model.tokenize(piece)] == [id_]
        parts = [token.id for token in before.model.tokenize(piece)]
        torch.testing.assert_close(new[id_], old[parts].mean(0))
    for text in tiny.random_texts(1, 200):
        ids = after.encode(text).ids
        assert ids == before.encode(text).ids or max(ids) >= size
    truth.assert_no_new_loss(source, result, tiny.random_texts(2))


def test_extend_takes_the_commonest_pair_each_time(run, llama, tmp_path):
    corpus = tiny.shuffled_words(tmp_path / "words.txt", 0)
    result, _ = run(llama, ("extend", {"corpus": corpus, "count": 8}))
    before = truth.tokenizer_file(llama)
    split = (before.pre_tokenizer.pre_tokenize_str(text) for text in Corpus(corpus).documents())
    words = ["\0".join(t.value for t in before.model.tokenize(w)) for own in split for w, _ in own]
    words = [f"\0{word}\0" for word in words]
    for left, right in truth.read_json(result / "tokenizer.json")["model"]["merges"][-8:]:
        counts = Counter(pair for word in words for pair in pairwise(word[1:-1].split("\0")))
        assert counts[left, right] >= 2
        assert counts[left, right] == max(counts.values())
        words = [word.replace(f"\0{left}\0{right}\0", f"\0{left}{right}\0") for word in words]


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_tokenizer_is_lossless_and_splits_digits_alike(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    (tmp_path / "numbers.txt").write_text("rok 123456 i 123456\n" * 50)
    training = {"train": [str(tiny.CORPUS), str(tmp_path / "numbers.txt")], "size": 600}
    training["min_documents"] = 1
    result, _ = run(source, ("fvt-init", {"tokenizer": training}))
    before, after = truth.stock_tokenizer(source), truth.stock_tokenizer(result)
    assert len(after) == 600
    assert after.special_tokens_map == before.special_tokens_map
    assert after.chat_template == before.chat_template
    truth.assert_no_new_loss(source, result, tiny.random_texts(3, 200))
    longest = max(sum(map(str.isdigit, piece)) for piece in after.tokenize("rok 123456"))
    assert longest == 6 if kind == "bytes" else longest <= 3


def plain_pursuit(target, atoms, k):
    chosen, residual = [], target
    for _ in range(k):
        scores = np.abs(atoms @ residual)
        scores[chosen] = -1
        chosen.append(scores.argmax())
        weights = np.linalg.lstsq(atoms[chosen].T, target, rcond=None)[0]
        residual = target - weights @ atoms[chosen]
    return chosen, weights, np.linalg.norm(residual)


@pytest.mark.parametrize(("count", "k"), [(40, 12), (2000, 32)])
def test_pursuit_explains_nearly_as_much_as_the_textbook_one(count, k):
    generator = torch.Generator().manual_seed(count)
    targets, atoms = (torch.randn(n, 96, generator=generator) for n in (30, count))
    ((chosen, weights),) = pursue(targets, atoms, k)
    plain = [plain_pursuit(target, atoms.numpy(), k) for target in targets.numpy()]
    left = (targets - torch.einsum("tk,tkd->td", weights, atoms[chosen])).norm(dim=1)
    unexplained = left.square().sum() - sum(residual**2 for *_, residual in plain)
    assert unexplained < 0.01 * targets.square().sum()
    if count == 40:  # All atoms fit the shortlist, so the rule is the exact one.
        assert chosen.tolist() == [own for own, *_ in plain]


def test_omp_recovers_a_model_that_is_a_linear_map_of_its_donor(run, tokenizers, tmp_path):
    donor = tiny.model(tmp_path / "donor", tokenizers["bytes"], "mistral")
    smaller, _ = run(donor, ("prune", {"size": 900}))
    result, report = run(smaller, ("omp-init", {"donor": str(donor)}))
    assert report.stages[1].stats["mixed_tokens"] == 1503 - 900
    for name, table in truth.tensors(donor).items():
        torch.testing.assert_close(truth.tensors(result)[name], table, atol=5e-3, rtol=0)
    truth.assert_no_new_loss(donor, result, tiny.random_texts(4))


def test_a_draft_model_has_the_targets_rows_and_special_text(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"])
    options = {"tokenizer": str(tokenizers["bytes"]), "specials": "target", "rows": 1536}
    result, _ = run(source, ("fvt-init", options | {"special_text": {"<|start|>": "\n"}}))
    model, old = truth.stock_model(result), truth.stock_model(source)
    assert model.config.vocab_size == 1536
    assert {*range(1503, 1536)} <= {*model.generation_config.suppress_tokens}
    start = truth.tokenizer_file(result).token_to_id("<|start|>")
    line_end = truth.tokenizer_file(source).token_to_id("<0x0A>")
    assert torch.equal(model.lm_head.weight[start], old.lm_head.weight[line_end])
    with pytest.raises(WorkbenchError, match=r"Did you mean '<\|start\|>'"):
        run(source, ("fvt-init", options | {"special_text": {"<start>": "a"}}))
    with pytest.raises(WorkbenchError, match="rows is 1,000, but there will be 1,503"):
        run(source, ("fvt-init", options | {"rows": 1000}))
