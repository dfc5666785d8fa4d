"""Two processes on loopback, and a model that is larger than its device, against one plain run."""

import json
import subprocess
import sys

import pytest
import torch

import tiny
import truth
from workbench import Subject
from workbench.common import cache
from workbench.report.report import Report

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def launch(*arguments, cwd):
    command = [*TORCHRUN, *LOOPBACK, "-m", "--", "workbench", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240)


def scores(report):
    return [own["bits_per_byte"] for stage in report.stages for own in stage.domains.values()]


@pytest.fixture
def chain(tmp_path):
    corpus = tiny.shuffled_words(tmp_path / "corpus.txt", 0)
    words = {"corpus": corpus, "count": 10}
    return [
        ("add-words", words),
        ("add-words", words | {"gate": False, "init": "distill", "refine_tokens": 1500}),
        ("heal", {"corpus": corpus, "tokens": 3000}),
        ("export-gguf", {"type": "q4_0", "corpus": corpus, "tokens": 200}),
    ]


def test_two_processes_probe_train_and_score_as_one_does(run, llama, chain, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    alone, expected = run(llama, *chain, evaluate={"documents": 3})
    assert expected.stages[3].stats["held_out_after"] < expected.stages[3].stats["held_out_before"]
    cache.clear()
    done = launch("run", alone.parent / "recipe.yaml", "--out", "two", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report = Report.model_validate_json(done.stdout)
    assert done.stderr.count("\ndone\n") == 1
    assert report.stages[1].tables == expected.stages[1].tables
    assert scores(report)[:7] == pytest.approx(scores(expected)[:7], rel=1e-6)
    assert scores(report) == pytest.approx(scores(expected), rel=2e-3)
    for name, points in expected.stages[3].curves.items():
        torch.testing.assert_close(report.stages[3].curves[name], points, rtol=1e-3, atol=0)

    # The leader's cache holds the source's scores, and not the result's.
    done = launch("eval", llama, "two/model", "--documents", 3, "--json", cwd=tmp_path)
    base, result = json.loads(done.stdout)["stages"]
    assert base["domains"] == report.stages[0].domains
    text = (tiny.SAMPLE / "polish.txt").read_text().split("\n\n")[:3]
    stock = truth.score(tmp_path / "two/model", text)[0]
    assert result["domains"]["polish"]["bits_per_byte"] == pytest.approx(stock, rel=1e-5)


def test_a_model_is_scored_and_trained_with_layers_on_the_disk(run, llama, chain, monkeypatch):
    whole, expected = run(llama, *chain, evaluate={"documents": 2})
    monkeypatch.setenv("WORKBENCH_MAX_MEMORY", "10kB")
    spread, report = run(llama, *chain, evaluate={"documents": 2})
    assert not any(stage.cached for stage in report.stages)
    assert scores(report) == pytest.approx(scores(expected), rel=1e-5)
    torch.testing.assert_close(truth.tensors(spread), truth.tensors(whole))


@pytest.mark.parametrize("family", ["gpt2", "phi", "mixtral", "gemma3_text", "vision"])
def test_each_layout_keeps_its_tables_at_hand(run, tokenizers, tmp_path, family, monkeypatch):
    source = tmp_path / "source"
    if family == "vision":
        tiny.multimodal(source, tokenizers["bytes"], "gemma3_text")
    else:
        tiny.model(source, tokenizers["bytes"], family)
    _, expected = run(source, ("prune", {"size": 600}), evaluate={"documents": 1})
    monkeypatch.setenv("WORKBENCH_MAX_MEMORY", "10kB")
    _, report = run(source, ("prune", {"size": 600}), evaluate={"documents": 1})
    assert scores(report) == pytest.approx(scores(expected), rel=1e-5)
    assert "disk" in Subject.load(source).torch_model().hf_device_map.values()


def test_a_memory_limit_needs_its_unit(workbench, recipe):
    assert "6GB" in workbench("run", recipe, "--max-memory", "6", code=2).stderr
