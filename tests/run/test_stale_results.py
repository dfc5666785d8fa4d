"""No result is mixed from two inputs, served for other inputs, or spoilt by another stage."""

import json
import shutil
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import tiny
import truth
from workbench import Metric, Step, run_steps
from workbench.common import cache
from workbench_plugins.prune import Prune
from workbench_plugins.transplant import FvtInit

SCORED = {"domains": {"en": str(tiny.SAMPLE / "english.txt")}}
PRUNE = ("prune", {"size": 700})


def while_pruning_to(size, monkeypatch, action):
    """Has something happen on the machine during a step that is cached."""
    real = Prune.run

    def run(self, subject, context):
        if self.size == size:
            action()
        return real(self, subject, context)

    monkeypatch.setattr(Prune, "run", run)


@pytest.mark.parametrize("how", ["rename", "overwrite", "link"])
@pytest.mark.parametrize("evaluate", [None, SCORED])
def test_a_source_that_changes_during_a_run_is_an_error(
    run, llama, tokenizers, tmp_path, monkeypatch, how, evaluate
):
    old = shutil.copytree(llama, tmp_path / "old")
    new = tiny.model(tmp_path / "new", tokenizers["bytes"], initializer_range=0.1)
    (latest := tmp_path / "latest").symlink_to(old)
    weights = (new / "model.safetensors", old / "model.safetensors")
    changes = {
        "rename": lambda: Path.rename(*weights),
        "overwrite": lambda: shutil.copyfile(*weights),
        "link": lambda: (latest.unlink(), latest.symlink_to(new)),
    }
    while_pruning_to(700, monkeypatch, changes[how])
    result, report = run(latest, PRUNE, evaluate=evaluate, outcome="failed")
    assert "changed during the run" in report.error
    assert not result.exists()


@pytest.mark.parametrize("reuse_step", [False, True])
def test_the_config_beside_a_tokenizer_file_is_part_of_the_key(
    llama, tokenizers, tmp_path, reuse_step
):
    target = shutil.copytree(tokenizers["llama3"], tmp_path / "target")
    options = {"tokenizer": target / "tokenizer.json", "specials": "target"}
    step = FvtInit(**options) if reuse_step else ("fvt-init", options)

    def eos(out):
        report = run_steps(llama, step, out=tmp_path / out, evaluate=False, quiet=True)
        return truth.stock_tokenizer(report.saved).eos_token

    assert eos("first") == "<|end|>"
    tiny.edit_json(target / "tokenizer_config.json", lambda c: c.update(eos_token="<|start|>"))
    assert eos("second") == "<|start|>"


@pytest.mark.parametrize("size", [1400, None])
def test_a_corpus_file_that_comes_during_a_run_is_not_cached_as_absent(
    run, llama, tmp_path, monkeypatch, size
):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "a.txt").write_text("the river")
    steps = [("prune", {"size": 1400}), ("prune", {"corpus": corpus}), ("drop-parts", {})]
    with monkeypatch.context() as patch:
        while_pruning_to(size, patch, lambda: shutil.copy(tiny.CORPUS / "polish.txt", corpus))
        larger, _ = run(llama, *steps, evaluate=SCORED)
    (corpus / "polish.txt").unlink()
    again, report = run(llama, *steps, evaluate=SCORED)
    cache.clear()
    afresh, expected = run(llama, *steps, evaluate=SCORED)
    assert truth.contents(again) == truth.contents(afresh) != truth.contents(larger)
    assert report.stages[3].domains == expected.stages[3].domains


def test_the_resolved_dtype_is_part_of_the_key_and_of_the_report(
    run, tokenizers, tmp_path, monkeypatch
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], dtype=torch.bfloat16)
    monkeypatch.delenv("WORKBENCH_DTYPE")
    heal = ("heal", {"corpus": tiny.CORPUS, "tokens": 600, "rehearse": False})
    reports = []
    for fast in (True, False):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda fast=fast: {"avx512_bf16": fast})
        reports.append(run(source, PRUNE, heal, evaluate=SCORED)[1])
    assert [stage.cached for stage in reports[1].stages[1:]] == [True, False]
    assert len({report.stages[0].domains["en"]["bits_per_byte"] for report in reports}) == 2
    assert [report.runtime["dtype"] for report in reports] == ["bfloat16", "float32"]
    stored = json.loads((tmp_path / "run-1/report.json").read_text())
    assert stored["runtime"]["device"].startswith("cpu")
    assert {"torch", "transformers"} <= stored["versions"].keys()


def noisy(model):
    for parameter in model.parameters():
        parameter.data.mul_(3)


EDITS = {
    "weights": lambda subject: noisy(subject.torch_model()),
    "source weights": lambda subject: noisy(subject.source.torch_model()),
    "hook": lambda s: s.torch_model().model.norm.register_forward_hook(lambda *a: -a[-1]),
    "tokenizer": lambda subject: subject.vocabulary.tokenizer.add_tokens(["e"]),
    "pipeline": lambda subject: subject.vocabulary.pipeline.pre_tokenizer.clear(),
    "config": lambda subject: subject.configs["config.json"].update(rms_norm_eps=1.0),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("where", ["step", "metric"])
def test_what_a_plugin_edits_in_place_reaches_no_score_and_no_file(
    run, registry, llama, edit, where
):
    class Meddle(Step):
        name: ClassVar[str] = "meddle"

        def run(self, subject, context):
            EDITS[edit](subject) if where == "step" else None
            return subject

    class Meddling(Metric):
        name = "meddling"

        def measure(self, subject, documents):
            EDITS[edit](subject) if where == "metric" else None
            return {}

    registry.steps["meddle"], registry.metrics["meddling"] = Meddle, Meddling
    meddled = run(llama, ("meddle", {}), PRUNE, evaluate=SCORED | {"metrics": ["meddling"]})
    later = run(llama, PRUNE, evaluate=SCORED)
    documents = (tiny.SAMPLE / "english.txt").read_text().strip().split("\n\n")
    for result, report in (meddled, later):
        for stage, folder in ((report.stages[0], llama), (report.stages[-1], result)):
            bits = stage.domains["en"]["bits_per_byte"]
            assert bits == pytest.approx(truth.score(folder, documents)[0], rel=1e-5)


def test_clearing_the_cache_spares_a_run_from_pickled_weights(run, llama, tmp_path, monkeypatch):
    source = shutil.copytree(llama, tmp_path / "source")
    torch.save(truth.stock_model(source).state_dict(), source / "pytorch_model.bin")
    (source / "model.safetensors").unlink()
    while_pruning_to(700, monkeypatch, cache.clear)
    result, _ = run(source, PRUNE, evaluate=SCORED)
    truth.assert_kept_logits_unchanged(llama, result, "The river is old.")


def test_a_plugins_statistics_cannot_take_the_cores_names(llama, tmp_path):
    base = run_steps(llama, out=tmp_path / "base", evaluate=False, quiet=True).stages[0].stats

    class Clash(Step):
        name: ClassVar[str] = "clash"

        def run(self, subject, context):
            context.record(self=1, **dict.fromkeys(base, ("<a>",)))
            return subject

    stats = run_steps(llama, Clash(), out=tmp_path / "out", evaluate=False).stages[1].stats
    assert stats == base | {f"step_{name}": ["<a>"] for name in base} | {"self": 1}
    assert "step specials" in (tmp_path / "out/report.md").read_text()
