"""Devices and types, and the attention that stands in for torch's in bfloat16."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tiny
import truth
from workbench import Corpus
from workbench.runtime.attention import _attend


@pytest.mark.parametrize("masked", [False, True])
def test_attention_and_its_gradient_equal_the_fused_kernel(masked):
    torch.manual_seed(0)
    given = [torch.randn(2, heads, 300, 8, requires_grad=True) for heads in (6, 2, 2)]
    mask = torch.ones(300, 300, dtype=torch.bool).tril().triu(-40)[None, None] if masked else None
    own, _ = _attend(None, *given, mask, scaling=0.3)
    fused = scaled_dot_product_attention(
        *given, mask, is_causal=not masked, scale=0.3, enable_gqa=True
    )
    torch.testing.assert_close(own, fused.transpose(1, 2))
    gradients = (torch.autograd.grad(out.square().sum(), given) for out in (own, fused))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_bfloat16_scores_are_close_to_float32(run, tokenizers, tmp_path, monkeypatch, family):
    monkeypatch.setenv("WORKBENCH_DTYPE", "bfloat16")
    source = tiny.model(tmp_path / "m", tokenizers["bytes"], family, dtype=torch.bfloat16)
    documents = [text[:150] for text in Corpus(tiny.SAMPLE / "english.txt").documents()]
    (tmp_path / "t.txt").write_text("\n\n".join(documents))
    _, report = run(source, evaluate={"domains": {"t": str(tmp_path / "t.txt")}})
    bits = report.stages[0].domains["t"]["bits_per_byte"]
    assert bits == pytest.approx(truth.score(source, documents)[0], rel=2e-3)


def test_an_unknown_device_is_named(workbench, llama):
    done = workbench("eval", llama, "--device", "abacus", "--documents", 1, code=1)
    assert "Cannot compute on the device 'abacus'" in done.stderr


@pytest.mark.parametrize("family", ["llama", "phi", "gemma2"])
def test_two_threads_score_each_stage_as_stock_transformers_does(run, tokenizers, tmp_path, family):
    source, file = (
        tiny.model(tmp_path / "source", tokenizers["bytes"], family),
        tiny.SAMPLE / "english.txt",
    )
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        result, report = run(source, ("prune", {"size": 500}), evaluate={"domains": {"en": file}})
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    for stage, folder in zip(report.stages, (source, result), strict=True):
        expected, _ = truth.score(folder, file.read_text().strip().split("\n\n"))
        assert stage.domains["en"]["bits_per_byte"] == pytest.approx(expected, rel=1e-5)
