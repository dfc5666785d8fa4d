"""Checkpoints in older files, with other parts, or with things in them that must not run."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import transformers as tf
from safetensors.torch import save_file

import tiny
import truth
from workbench import Source, WorkbenchError

PRUNE = ("prune", {"corpus": str(tiny.CORPUS), "size": 600})
TEXT = "The quick brown fox, and the 12 dogs."


@pytest.fixture
def source(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "source")


@pytest.mark.parametrize("form", ["zip", "legacy", "shards"])
def test_pickled_weights_give_the_same_model(run, llama, source, form):
    state = truth.stock_model(source).state_dict()
    state = {n: t.T.contiguous().T if "proj" in n else t for n, t in state.items()}
    (source / "model.safetensors").unlink()
    if form == "shards":
        files = {name: f"pytorch_model-{int('mlp' in name)}.bin" for name in state}
        for file in set(files.values()):
            torch.save({n: t for n, t in state.items() if files[n] == file}, source / file)
        index = {"metadata": {}, "weight_map": files}
        (source / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    else:
        zipped = {"_use_new_zipfile_serialization": form == "zip"}
        torch.save(state, source / "pytorch_model.bin", **zipped)
    before = truth.contents(source)
    (result, report), (wanted, other) = (
        run(m, PRUNE, evaluate={"documents": 1}) for m in (source, llama)
    )
    torch.testing.assert_close(truth.tensors(result), truth.tensors(wanted), atol=0, rtol=0)
    scores = (r.stages[1].domains["english"]["bits_per_byte"] for r in (report, other))
    assert next(scores) == pytest.approx(next(scores))
    assert truth.contents(source) == before


def test_a_pickle_with_code_is_refused_unrun(run, source, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (source / "model.safetensors").unlink()
    torch.save({"a": Maker()}, source / "pytorch_model.bin")
    with pytest.raises(WorkbenchError, match="holds more than weights"):
        run(source)
    assert not (tmp_path / "ran").exists()


def test_a_model_that_needs_its_own_code_is_refused_unrun(run, source):
    (source / "own.py").write_text(f"open({str(source / 'ran')!r}, 'w')")
    code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    tiny.edit_json(source / "config.json", lambda config: config.update(code))
    _, report = run(source, PRUNE, outcome="failed")
    assert "needs its own code" in report.error
    assert not (source / "ran").exists()


def test_a_config_cannot_choose_kernels(run, source):
    kernels = {"attn_implementation": "flash_attention_2"}
    tiny.edit_json(source / "config.json", lambda config: config.update(kernels))
    assert run(source, evaluate={"documents": 1})[1].stages[0].domains["english"]["top1"] < 1


@pytest.mark.parametrize("shard", ["../llama.safetensors", "/etc/x", "..", 3])
def test_a_shard_index_stays_in_its_folder(run, source, shard):
    (source / "model.safetensors").rename(source.parent / "llama.safetensors")
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(WorkbenchError, match="points outside its folder"):
        run(source)


def test_an_adapter_is_refused_even_beside_whole_weights(run, source):
    (source / "adapter_config.json").write_text("{}")
    with pytest.raises(WorkbenchError, match="this is an adapter"):
        run(source)


@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
def test_only_vocab_json_and_merges_txt(run, tokenizers, tmp_path, family):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family, padding=3)
    truth.tokenizer_file(source).model.save(str(source))
    (source / "tokenizer.json").unlink()
    added = {1500: "<|text|>", 1501: "<|start|>", 1502: "<|end|>"}
    config = dict.fromkeys(("bos_token", "unk_token", "pad_token"), "<|text|>") | {
        "eos_token": "<|end|>",
        "added_tokens_decoder": {i: {"content": p, "special": True} for i, p in added.items()},
    }
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    before, after = (truth.stock_tokenizer(folder) for folder in (source, run(source)[0]))
    texts = [TEXT + "<|end|>", *tiny.random_texts(0)]
    assert after(texts)["input_ids"] == before(texts)["input_ids"]
    assert after.eos_token_id == 1502


@pytest.mark.parametrize("rows", [1503, 1000])
def test_a_per_layer_table_follows_or_is_refused(run, source, rows):
    name, table = "model.embed_tokens_per_layer.weight", torch.arange(float(rows))[:, None]
    tensors = {n: t.clone() for n, t in truth.tensors(source).items()}
    save_file(tensors | {name: table}, source / "model.safetensors")
    if rows == 1000:
        with pytest.raises(WorkbenchError, match=r"per_layer.*cannot follow"):
            run(source, PRUNE)
        return
    result, _ = run(source, PRUNE)
    moved = truth.read_json(result / "token_map.json")["old_to_new"]
    kept = [old for old, new in enumerate(moved) if new is not None]
    assert truth.tensors(result)[name][:, 0].tolist() == kept


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma3_text"])
@pytest.mark.parametrize("first", [True, False])
def test_dropping_vision_and_mtp_leaves_a_text_model(run, tokenizers, tmp_path, family, first):
    source = tiny.multimodal(tmp_path / "source", tokenizers["bytes"], family)
    steps = [("drop-parts", {}), PRUNE]
    result, report = run(source, *(steps if first else steps[::-1]), evaluate={"documents": 1})
    before, after = truth.tensors(source), truth.tensors(result)
    vision = sum(t.nbytes for name, t in before.items() if "vis" in name or "multi_modal" in name)
    stats = report.stages[2 - first].stats
    assert (stats["vision_bytes_saved"], stats["mtp_bytes_saved"]) == (vision, 6)
    assert sum(t.nbytes for t in after.values()) == report.stages[2].stats["size_bytes"]
    assert not (result / "preprocessor_config.json").exists()
    model, loading = tf.AutoModelForCausalLM.from_pretrained(result, output_loading_info=True)
    assert not any(loading.values())
    assert [type(model).__name__] == model.config.architectures
    truth.assert_kept_logits_unchanged(source, result, TEXT)


def test_a_vision_model_with_no_text_class_is_scored_and_keeps_its_template(
    run, tokenizers, tmp_path
):
    source = tiny.multimodal(tmp_path / "source", tokenizers["bytes"], "mistral")
    (source / "chat_template.jinja").unlink()
    (source / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    (tmp_path / "t.txt").write_text(TEXT)
    evaluate = {"domains": {"t": str(tmp_path / "t.txt")}}
    result, report = run(source, PRUNE, ("drop-parts", {}), evaluate=evaluate)
    scored = report.stages[2].domains["t"]["bits_per_byte"]
    assert scored == pytest.approx(truth.score(result, [TEXT])[0], rel=1e-4)
    assert truth.stock_tokenizer(result).chat_template == tiny.TEMPLATE


def test_a_copied_head_with_no_tie_flag_is_tied(run, source):
    tensors = {name: tensor.clone() for name, tensor in truth.tensors(source).items()}
    head = {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}
    save_file(tensors | head, source / "model.safetensors")
    tiny.edit_json(source / "config.json", lambda config: config.pop("tie_word_embeddings"))
    result, _ = run(source, PRUNE)
    assert "lm_head.weight" not in truth.tensors(result)
    truth.assert_kept_logits_unchanged(source, result, TEXT)


def test_a_cached_model_works_offline(workbench, tmp_path):
    Source(tiny.GPT2).fetch(["model.safetensors"])
    (tmp_path / "r.yaml").write_text(f"model: {tiny.GPT2}")
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert "stages" in workbench("run", "r.yaml", "--dry-run", env=offline).stdout


def test_no_hub_token_reaches_a_message(workbench, tmp_path):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(400)
            self.send_header("X-Error-Message", f"refused {seen[-1].split()[-1]}")
            self.end_headers()

        do_HEAD = do_GET

    seen, secret = [], "hf_" + "aB3" * 11
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_TOKEN": secret}
        hub |= {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}
        done = workbench("inspect", "some/model", env=os.environ | hub, code=1)
        server.shutdown()
    assert f"Bearer {secret}" in seen
    assert secret not in done.stdout + done.stderr


def test_no_hub_token_reaches_a_run_folder(run, llama, monkeypatch):
    secret = "hf_" + "aB3" * 11

    def fail(*_):
        raise OSError(f"Illegal header value b'Bearer {secret}'")

    monkeypatch.setattr("workbench_plugins.prune.Prune.run", fail)
    result, report = run(llama, PRUNE, outcome="failed")
    assert "Illegal header" in report.error
    assert not any(secret.encode() in content for content in truth.contents(result.parent).values())
