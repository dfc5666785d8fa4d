"""What a GPU asks of the code, checked without one: placement, low precision and finite memory."""

import weakref

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tiny
import truth
from fake_gpu import CUDA, FakeGpu
from workbench import Context, Decoder, Subject
from workbench.evaluation import scoring
from workbench.runtime.attention import _attend
from workbench.training.loop import Trainer
from workbench_plugins.export_gguf import activations

ENGLISH = tiny.SAMPLE / "english.txt"
SCORED = {"documents": 3, "domains": {"en": str(ENGLISH)}}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("workbench.runtime.device._device", lambda _: CUDA)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Fake")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (40_000_000, 80_000_000))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    return FakeGpu()


@pytest.fixture
def corpus(tmp_path):
    return {"corpus": tiny.shuffled_words(tmp_path / "train.txt", 0, 60)}


def test_the_fake_gpu_refuses_what_cuda_does(gpu):
    with gpu:
        here, there = torch.ones(2), torch.ones(2).to(CUDA)
        assert ((there * 2).device, here.device, there.cpu().device.type) == (
            CUDA,
            here.device,
            "cpu",
        )
        there[torch.tensor([0])].cpu().numpy()
        assert not gpu.violations
        (here + there).numpy()
    assert gpu.violations == {"add", "numpy"}


WORDS = {"count": 8, "gate": False, "refine_tokens": 600}
STEPS = {
    "calibrate": [("calibrate", {})],
    "heal": [("heal", {"tokens": 1500})],
    "heal untied": [("heal", {"tokens": 1500, "untie": True, "rehearse": False})],
    "gate": [("add-words", {"count": 8})],
    "staged": [("add-words", WORDS)],
    "distill": [("add-words", WORDS | {"init": "distill", "untie": True})],
    "matrices": [("add-words", WORDS | {"refine": "matrices"})],
    "export": [("export-gguf", {"type": "q4_0", "tokens": 600})],
}


@pytest.mark.parametrize("name", [*STEPS, "omp-init"])
def test_every_step_keeps_its_tensors_on_one_device(
    run, llama, tokenizers, tmp_path, corpus, gpu, name
):
    if name == "omp-init":
        steps = [(name, {"donor": tiny.model(tmp_path / "donor", tokenizers["spm"]), "k": 4})]
    else:
        steps = [("extend", corpus | {"count": 20})]
        steps += [(step, options | corpus) for step, options in STEPS[name]]
    with gpu:
        result, report = run(llama, *steps, evaluate=SCORED | {"speed": name == "omp-init"})
    assert not gpu.violations
    assert report.runtime["device"] == "cuda (Fake)"
    documents = ENGLISH.read_text().split("\n\n")[:3]
    bits = report.stages[-1 - (name == "export")].domains["en"]["bits_per_byte"]
    assert bits == pytest.approx(truth.score(result, documents)[0], rel=1e-4)


def test_importance_in_batches_is_that_of_single_passages(run, llama, corpus, request, monkeypatch):
    measured, real = [], activations.measure_inputs

    def spy(*arguments):
        measured.append(real(*arguments))
        return measured[-1]

    monkeypatch.setattr(activations, "measure_inputs", spy)
    export = ("export-gguf", corpus | {"type": "q4_0", "tokens": 900})
    run(llama, export)
    with request.getfixturevalue("gpu"):
        run(llama, export)
    torch.testing.assert_close(*measured, rtol=1e-4, atol=0)


def test_training_on_an_accelerator_is_deterministic(tmp_path, gpu):
    modes = []
    with gpu:
        value = torch.ones(1, device=CUDA).requires_grad_()
        value.register_hook(lambda _: modes.append(torch.are_deterministic_algorithms_enabled()))
        trainer = Trainer(Context(0, 1, id, tmp_path.joinpath, tmp_path))
        trainer.fit("x", [torch.optim.SGD([value], 1)], lambda _: value.sum(), 2)
    assert modes == [True, True]
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("size", [1e-9, 1e3])
def test_float16_gradients_neither_vanish_nor_overflow(tmp_path, size):
    value = torch.zeros(1, requires_grad=True)
    trainer = Trainer(Context(0, 1, id, tmp_path.joinpath, tmp_path), torch.float16)
    trainer.fit("x", [torch.optim.SGD([value], 1)], lambda _: value.half().float().sum() * size, 1)
    assert -value.item() == pytest.approx(size, rel=0.01, abs=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("step", ["heal", "add-words"])
def test_training_in_half_precision_gains_what_float32_does(
    run, tokenizers, tmp_path, corpus, monkeypatch, dtype, step
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], dtype=getattr(torch, dtype))
    held_out = {"domains": {"pl": tiny.shuffled_words(tmp_path / "eval.txt", 1, 6)}}
    steps = [("extend", corpus | {"count": 40}), ("heal", corpus | {"tokens": 4000})]
    steps = steps if step == "heal" else [(step, corpus | WORDS | {"refine_tokens": 3000})]
    expected = run(source, *steps, evaluate=held_out)[1].stages[-1].domains["pl"]
    monkeypatch.setenv("WORKBENCH_DTYPE", dtype)
    _, report = run(source, *steps, evaluate=held_out)
    assert report.stages[-1].curves
    assert expected["delta"] < -0.1
    assert report.stages[-1].domains["pl"]["delta"] == pytest.approx(expected["delta"], rel=0.1)


def test_only_the_latest_stages_keep_their_tables_on_the_device(llama):
    base = Subject.load(str(llama))
    stages = [base.keeping(range(size)) for size in (400, 500, 600, 700)]
    tables = [weakref.ref(Decoder(stage).head.weight) for stage in stages]
    assert [table() is not None for table in tables] == [False, False, True, True]
    assert len(Decoder(stages[0]).head.weight) == len(stages[0].vocabulary)


def test_blocks_of_logits_follow_the_free_memory(llama, gpu):
    with gpu:
        decoder = Decoder(Subject.load(str(llama)))
        blocks = list(decoder.logit_blocks(torch.ones(2000, 32, device=CUDA)))
    assert max(logits.nbytes for _, logits in blocks) < 40_000_000 / 8


def test_a_batch_that_runs_out_of_memory_is_halved(llama, monkeypatch):
    decoder, texts = Decoder(Subject.load(str(llama))), ["The river is old."] * 64
    expected, real = scoring.predict(decoder, texts), scoring._score_batch

    def small_device(decoder, sequences):
        if len(sequences) > 2:
            raise torch.OutOfMemoryError
        return real(decoder, sequences)

    monkeypatch.setattr(scoring, "_score_batch", small_device)
    for found, wanted in zip(scoring.predict(decoder, texts), expected, strict=True):
        np.testing.assert_allclose(found.bits, wanted.bits, rtol=1e-4)


def test_attention_that_is_not_causal_sees_every_key():
    given = [torch.randn(1, 2, 9, 8) for _ in range(3)]
    own, _ = _attend(torch.nn.Identity(), *given, None, is_causal=False)
    torch.testing.assert_close(own, scaled_dot_product_attention(*given).transpose(1, 2))
