"""The step as a user meets it. What needs llama.cpp itself is in test_llama_cpp.py."""

import os

import gguf
import pytest
import torch
import transformers as tf

import tiny
import truth
from workbench import Corpus, WorkbenchError

ENGLISH = tiny.SAMPLE / "english.txt"
WIDE = {"hidden_size": 256, "intermediate_size": 96, "num_attention_heads": 4}


def test_the_stage_is_scored_with_the_files_weights_and_later_ones_are_not(
    run, tokenizers, tmp_path
):
    source = tiny.model(tmp_path / "source", tokenizers["llama3"], **WIDE)
    steps = [
        ("export-gguf", {"type": "q4_0"}),
        ("export-gguf", {"file": "b"}),
        ("prune", {"size": 5000}),
    ]
    result, report = run(source, *steps, evaluate={"domains": {"en": str(ENGLISH)}})
    assert report.files == ["b.gguf", "source-q4_0.gguf"]
    documents = list(Corpus(ENGLISH).documents())
    for stage in report.stages[1:3]:
        file = result.parent / stage.stats["file"]
        # transformers reads GGUF with code of its own.
        model = tf.AutoModelForCausalLM.from_pretrained(
            file.parent, gguf_file=file.name, dtype=torch.float32
        )
        expected = truth.score(source, documents, model)[0]
        assert stage.domains["en"]["bits_per_byte"] == pytest.approx(expected, rel=1e-5)
        assert abs(stage.domains["en"]["delta"]) > 1e-4
        tensors = gguf.GGUFReader(file).tensors
        bits = 8 * sum(t.n_bytes for t in tensors) / sum(t.n_elements for t in tensors)
        assert (stage.stats["size_bytes"], stage.stats["bits_per_weight"]) == (
            file.stat().st_size,
            bits,
        )
    assert report.stages[3].domains["en"]["delta"] == pytest.approx(0, abs=1e-6)
    before, after = truth.tensors(source), truth.tensors(result)
    assert all(torch.equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen3_5_text"])
def test_rearranged_tensors_are_put_back_for_scoring(run, tokenizers, tmp_path, family):
    source = tiny.model(tmp_path / "source", tokenizers["llama3"], family)
    step = ("export-gguf", {"type": "q8_0", "corpus": tiny.CORPUS, "tokens": 300})
    _, report = run(source, step, evaluate={"domains": {"en": str(ENGLISH)}})
    assert 0 < abs(report.stages[1].domains["en"]["delta"]) < 0.003
    assert report.stages[1].stats["importance_tokens"] == 300


def test_embedding_type_and_its_fallback(run, tokenizers, tmp_path, llama):
    wide = tiny.model(tmp_path / "wide", tokenizers["bytes"], **WIDE)
    for source, expected in ((wide, "Q4_K"), (llama, "Q5_0")):
        result, report = run(source, ("export-gguf", {"type": "Q8_0", "embedding_type": "q4_k"}))
        tensors = gguf.GGUFReader(result.parent / report.files[0]).tensors
        assert {t.name: t.tensor_type.name for t in tensors}["token_embd.weight"] == expected
        assert bool(report.stages[1].messages) == (expected == "Q5_0")


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gpt_neox", {}, "gpt_neox cannot be exported"),
        ("mistral", {"sliding_window": 16}, "sliding_window: 16"),
        ("llama", {"hidden_act": "relu"}, "hidden_act: relu"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("qwen3", {"attention_bias": True}, r"no tensor .*_proj\.bias"),
        ("gemma2", {"tie_word_embeddings": False}, "untied head"),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
def test_what_gguf_cannot_express_is_refused_before_any_step(
    run, tokenizers, tmp_path, family, settings, message
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family, **settings)
    with pytest.raises(WorkbenchError, match=rf"Step 2 \(export-gguf\).*{message}"):
        run(source, ("prune", {"size": 500}), ("export-gguf", {}))
    assert not list(tmp_path.glob("run-*"))


def test_the_tokenizer_is_checked_as_earlier_steps_will_leave_it(run, tokenizers, tmp_path, llama):
    odd = tiny.model(tmp_path / "odd", tokenizers["llama3"])
    file = odd / "tokenizer.json"
    file.write_text(file.read_text().replace("{1,3}", "{1,2}"))
    for source, steps in ((odd, []), (llama, [("fvt-init", {"tokenizer": odd})])):
        with pytest.raises(WorkbenchError, match="no match for the pre-tokenizer"):
            run(source, *steps, ("export-gguf", {}))
    assert run(odd, ("fvt-init", {"tokenizer": llama}), ("export-gguf", {}))[1].files


def test_a_token_that_only_llama_cpp_would_merge_is_refused(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"], padding=1)
    tiny.edit_json(source / "tokenizer.json", lambda spec: spec["model"]["vocab"].update(qz=1200))
    with pytest.raises(WorkbenchError, match="'qz', which no merge makes"):
        run(source, ("export-gguf", {}))


def test_a_mismatch_in_llama_tokenize_fails_the_run_and_leaves_no_file(
    run, llama, tmp_path, monkeypatch
):
    program = tmp_path / "llama-tokenize"
    program.write_text("#!/bin/sh\necho '[1, 2, 3]'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    result, report = run(llama, ("export-gguf", {}), outcome="failed")
    assert "gives other ids than tokenizer.json" in report.error
    assert not list(result.parent.rglob("*.gguf"))


def test_files_replay_get_names_of_their_own_and_spare_the_users(workbench, llama, tmp_path):
    recipe = f"model: {llama}\nsteps: [{{use: export-gguf}}, {{use: export-gguf}}]"
    out = tmp_path / "out"
    out.mkdir()
    (out / "llama-q4_k_m.gguf").write_text("mine")
    workbench("run", "-", "--no-eval", "--out", out, input=recipe)
    first = (out / "llama-q4_k_m-2.gguf").read_bytes()
    assert (out / "llama-q4_k_m-3.gguf").read_bytes() == first
    workbench(
        "run",
        out / "recipe.yaml",
        "--no-eval",
        "--out",
        out,
        "--force",
        "--set",
        "steps.1.with.type=f16",
    )
    names = {file.name for file in out.rglob("*.gguf")}
    assert names == {"llama-q4_k_m.gguf", "llama-q4_k_m-2.gguf", "llama-f16.gguf"}
    assert (out / "llama-q4_k_m-2.gguf").read_bytes() == first
    assert (out / "llama-q4_k_m.gguf").read_text() == "mine"


def with_added(folder, tokenizer, *tokens):
    source = tiny.model(folder, tokenizer, padding=len(tokens))
    words = truth.tokenizer_file(source)
    words.add_tokens(list(tokens))
    words.save(str(source / "tokenizer.json"))
    return source


def test_added_tokens_that_llama_cpp_treats_differently(run, tokenizers, tmp_path):
    tag = with_added(tmp_path / "tag", tokenizers["bytes"], "</s>")
    assert (
        "</s>, which it treats as special" in run(tag, ("export-gguf", {}))[1].stages[1].messages[0]
    )
    cities = with_added(tmp_path / "cities", tokenizers["bytes"], "New York", "York City Hall")
    with pytest.raises(WorkbenchError, match="can overlap"):
        run(cities, ("export-gguf", {}))


def test_too_many_stop_tokens_are_refused_before_any_step(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"])
    tiny.edit_json(
        source / "generation_config.json", lambda c: c.update(eos_token_id=[1, 2, 3, 1502])
    )
    with pytest.raises(WorkbenchError, match="room for two stop tokens"):
        run(source, ("export-gguf", {}))


def test_a_file_that_appears_during_the_run_is_not_overwritten(run, llama, tmp_path, monkeypatch):
    def intrude(*_):
        (tmp_path / "run-0/m.gguf").write_text("mine")

    monkeypatch.setattr("workbench_plugins.export_gguf.export.check_parity", intrude)
    result, report = run(llama, ("export-gguf", {"file": "m"}))
    assert report.files == ["m-2.gguf"]
    assert (result.parent / "m.gguf").read_text() == "mine"
