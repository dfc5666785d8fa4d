"""workbench check finds each planted fault, and none in sound models."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

import tiny
import truth
from workbench import Source
from workbench.validation.check import check_model

EMBEDDING = "model.embed_tokens.weight"


def kinds(folder, level="error"):
    findings = check_model(Source(str(folder)))
    assert all(finding.mend for finding in findings)
    return {finding.kind for finding in findings if finding.level == level}


def setting(file, **values):
    return lambda folder: tiny.edit_json(folder / file, lambda content: content.update(values))


def merges(change):
    return lambda folder: tiny.edit_json(
        folder / "tokenizer.json", lambda t: change(t["model"]["merges"])
    )


def weights(change):
    def edit(folder):
        tensors = {name: tensor.clone() for name, tensor in truth.tensors(folder).items()}
        change(tensors)
        save_file(tensors, folder / "model.safetensors")

    return edit


def side_file(name, text):
    return lambda folder: (folder / name).write_text(text)


def another_token(folder):
    tokenizer = truth.stock_tokenizer(folder)
    tokenizer.add_tokens(["zyzzyva"])
    tokenizer.save_pretrained(folder)


TRUNCATION = {"max_length": 4000, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
FRAMING = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "b", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"],
    "special_tokens": {"b": {"id": "b", "ids": [7], "tokens": ["<|text|>"]}},
}
FAULTS = [
    ("stale-id", setting("generation_config.json", eos_token_id=400)),
    ("stale-id", setting("tokenizer.json", post_processor=FRAMING)),
    ("id-out-of-range", setting("config.json", eos_token_id=[1502, 9000])),
    ("never-stops", setting("generation_config.json", eos_token_id=1500)),
    ("dangling-merges", merges(lambda own: own.append(["zy", "zzy"]))),
    ("truncation", setting("tokenizer.json", truncation=TRUNCATION)),
    ("lost-text", setting("tokenizer.json", decoder=None)),
    ("rows", setting("config.json", vocab_size=1600)),
    ("tokens-without-rows", another_token),
    ("tie-flag", setting("config.json", tie_word_embeddings=False)),
    ("tie-flag", weights(lambda own: own.update({"lm_head.weight": -own[EMBEDDING]}))),
    ("not-finite", weights(lambda own: own[EMBEDDING][5, 3:4].fill_(torch.nan))),
    ("stale-file", side_file("vocab.json", '{"a": 0}')),
    ("stale-file", side_file("merges.txt", "#version: 0.2\nt h")),
    ("stale-file", side_file("added_tokens.json", '{"<|end|>": 9}')),
    ("stale-file", lambda folder: tiny.sentencepiece_file(folder / "tokenizer.model")),
    ("weights", side_file("model.safetensors", "cut")),
    ("tokenizer", side_file("tokenizer.json", "{")),
]


@pytest.mark.parametrize(("kind", "plant"), FAULTS)
def test_a_planted_fault(llama, tmp_path, kind, plant):
    plant(folder := shutil.copytree(llama, tmp_path / "model"))
    assert kinds(folder) == {kind}


def test_a_lost_merge_is_a_warning_and_one_fault_hides_no_other(workbench, llama, tmp_path):
    merges(list.pop)(folder := shutil.copytree(llama, tmp_path / "model"))
    assert "warning (unreachable)" in workbench("check", folder).stdout
    for place in (4, 5, 7, 11):
        FAULTS[place][1](folder)
    report = json.loads(workbench("check", folder, "--json", code=1).stdout)
    assert {f["kind"] for f in report["findings"]} == {FAULTS[p][0] for p in (4, 5, 7, 11)}


@pytest.mark.parametrize("kind", ["bytes", "llama3", "spm"])
def test_a_tokenizer_copied_into_qwen2_is_mended_by_a_run(run, tokenizers, tmp_path, kind):
    assert not kinds(tiny.model(tmp_path / "sound", tokenizers[kind], padding=9))
    copied = tiny.model(tmp_path / "copied", tokenizers[kind], "qwen2")
    assert ("lost-text" in kinds(copied)) == (kind == "spm")
    assert not kinds(run(copied)[0])


def test_real_models_have_only_their_known_warnings():
    assert not kinds(tiny.SMOL)
    assert kinds(tiny.SMOL, "warning") == {"missing-bytes", "other-ids"}
    assert not check_model(Source(tiny.GPT2))
