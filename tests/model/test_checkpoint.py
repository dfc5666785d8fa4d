import pytest
import torch
import transformers as tf
from safetensors.torch import save_file

import tiny
import truth
from workbench import WorkbenchError

PRUNE = ("prune", {"size": 600})
TEXT = "The town grew up around a ford."


@pytest.fixture
def source(tokenizers, tmp_path):
    return tiny.model(tmp_path / "source", tokenizers["llama3"])


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in truth.tensors(folder).items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(("number", "family"), list(enumerate(tiny.FAMILIES)))
def test_families_dtypes_shards_and_padding(run, tokenizers, tmp_path, number, family):
    dtype = [torch.bfloat16, torch.float16, torch.float32][number % 3]
    shard = ["1GB", "60KB"][number % 2]
    options = {"padding": 11, "dtype": dtype, "shard": shard}
    source = tiny.model(tmp_path / "source", tokenizers["llama3"], family, **options)
    untouched = truth.contents(source)
    result, _ = run(source, ("prune", {"size": 901}), PRUNE)
    assert truth.contents(source) == untouched
    truth.assert_kept_logits_unchanged(source, result, TEXT)
    truth.assert_no_new_loss(source, result, tiny.random_texts(number, 10))
    before, after = truth.tensors(source), truth.tensors(result)
    assert before.keys() == after.keys()
    for name, tensor in after.items():
        assert tensor.dtype == dtype
        assert len(tensor) == 600 or torch.equal(tensor, before[name])
    assert len(list(result.glob("*.safetensors"))) == len(list(source.glob("*.safetensors")))


def test_every_id_names_the_same_token_after_two_steps(run, source, tokenizers):
    old = truth.tokenizer_file(source).token_to_id
    generation = {
        "eos_token_id": [old("<|end|>"), old("Ġthat")],
        "suppress_tokens": [old("Ġzyzzyva"), old("<|start|>")],
        "bad_words_ids": [[old("Ġthe"), old("Ġzyzzyva")], [old("Ġthe"), old("Ġthat")]],
    }
    tiny.edit_json(source / "generation_config.json", lambda c: c.update(generation))
    tiny.edit_json(source / "config.json", lambda c: c.update(extra={"x_token_id": old("Ġthat")}))
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}), PRUNE)
    new = truth.tokenizer_file(result).token_to_id
    config = truth.read_json(result / "config.json")
    assert config["extra"] == {"x_token_id": new("▁that")}
    assert config["bos_token_id"] == config["pad_token_id"] == new("<|text|>")
    saved = truth.read_json(result / "generation_config.json")
    assert saved["eos_token_id"] == [new("<|end|>"), new("▁that"), new("</s>")]
    assert saved["suppress_tokens"] == [new("</s>"), new("<|start|>")]
    assert saved["bad_words_ids"] == [[new("▁the"), new("▁that")]]
    assert truth.stock_tokenizer(result).encode("a")[0] == new("<|text|>")


def test_ids_left_to_the_config_class_are_written_out(run, source, tokenizers):
    tiny.edit_json(source / "config.json", lambda config: config.pop("bos_token_id"))
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}))
    config = tf.AutoConfig.from_pretrained(result)
    assert config.bos_token_id != tf.LlamaConfig().bos_token_id
    assert truth.tokenizer_file(result).id_to_token(config.bos_token_id) == "<|text|>"


def test_a_multimodal_model_keeps_its_other_parts(run, tokenizers, tmp_path):
    source = tiny.multimodal(tmp_path / "source", tokenizers["bytes"], "qwen3_5_text")
    result, _ = run(source, PRUNE)
    before, after = truth.tensors(source), truth.tensors(result)
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed == ["model.language_model.embed_tokens.weight"]
    saved, new = tf.AutoConfig.from_pretrained(result), truth.tokenizer_file(result).token_to_id
    assert (saved.image_token_id, saved.text_config.vocab_size) == (new("<|start|>"), 600)
    assert saved.text_config.eos_token_id == new("<|end|>")
    assert (result / "preprocessor_config.json").exists()


@pytest.mark.parametrize("head", ["copy", "own"])
def test_a_tied_flag_beside_a_stored_head(run, source, head):
    embedding = truth.tensors(source)["model.embed_tokens.weight"]
    stored = embedding.clone() if head == "copy" else torch.randn_like(embedding)
    edit_tensors(source, lambda tensors: tensors.update({"lm_head.weight": stored}))
    result, _ = run(source, PRUNE)
    assert truth.read_json(result / "config.json")["tie_word_embeddings"] == (head == "copy")
    truth.assert_kept_logits_unchanged(source, result, TEXT)


def test_a_token_beyond_the_rows_gets_one(run, source):
    tokenizer = truth.stock_tokenizer(source)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    tokenizer.save_pretrained(source)
    result, _ = run(source, PRUNE)
    assert truth.stock_tokenizer(result).convert_tokens_to_ids("<image>") == 599
    assert truth.stock_model(result).config.vocab_size == 600


def test_no_stale_side_file_code_or_local_path_is_saved(run, source):
    for name in ("vocab.json", "added_tokens.json", "special_tokens_map.json"):
        (source / name).write_text("{}")
    for name in ("merges.txt", "tokenizer.model", "LICENSE"):
        (source / name).write_text("old")
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    (source / "own.py").write_text(f"open({str(source / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "own.Config"}, "_name_or_path": str(source)}
    tiny.edit_json(source / "config.json", lambda config: config.update(code))
    result, _ = run(source, ("prune", {"corpus": tiny.CORPUS}), evaluate={"documents": 1})
    saved = truth.contents(result)
    assert saved.keys() == {
        *("config.json", "generation_config.json", "model.safetensors", "README.md", "LICENSE"),
        *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "token_map.json"),
    }
    assert b"license: mit" in saved["README.md"]
    assert not any(str(source.parent).encode() in content for content in saved.values())
    assert b"auto_map" not in saved["config.json"]
    assert not (source / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantization_config": {"bits": 4}}, "quantized"),
        ({"architectures": ["RobertaForMaskedLM"]}, "RobertaForMaskedLM is not a decoder"),
        ({"vocab_size": 77}, "says 77 rows"),
    ],
)
def test_models_that_cannot_work_are_refused(run, source, settings, message):
    tiny.edit_json(source / "config.json", lambda config: config.update(settings))
    with pytest.raises(WorkbenchError, match=message):
        run(source, PRUNE)


def test_an_unknown_table_is_refused_by_name(run, source):
    rows = truth.read_json(source / "config.json")["vocab_size"]
    edit_tensors(source, lambda tensors: tensors.update({"prior.weight": torch.ones(4, rows)}))
    with pytest.raises(WorkbenchError, match=r"prior\.weight"):
        run(source, PRUNE)


def test_a_cut_off_download_is_refused(run, source):
    file = source / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(WorkbenchError, match=r"model\.safetensors is damaged"):
        run(source, PRUNE)


def test_a_source_in_the_oldest_files_keeps_its_bos_and_added_tokens(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "old", tokenizers["spm"], "mistral", padding=1)
    (source / "tokenizer.json").unlink()
    (source / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    (source / "added_tokens.json").write_text('{"<|turn|>": 1200}')
    tiny.edit_json(source / "generation_config.json", lambda c: c.update(eos_token_id=[2, 1200]))
    result, _ = run(source, PRUNE)
    before, after = truth.stock_tokenizer(source), truth.stock_tokenizer(result)
    tokens = [t.convert_ids_to_tokens(t.encode("a<|turn|>")) for t in (before, after)]
    assert tokens == [["<s>", "▁a", "<|turn|>"]] * 2
    assert truth.read_json(result / "generation_config.json")["eos_token_id"] == [2, 599]
