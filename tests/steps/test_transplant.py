import shutil

import pytest
import sentencepiece
import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

import tiny
import truth
from workbench import WorkbenchError

KINDS = ["bytes", "llama3", "spm"]
EMBEDDING = "model.embed_tokens.weight"


@pytest.mark.parametrize("source_kind", KINDS)
@pytest.mark.parametrize("target_kind", KINDS)
@pytest.mark.parametrize("step", ["fvt-init", "random-init"])
def test_either_kind_into_either(run, tokenizers, tmp_path, source_kind, target_kind, step):
    source = tiny.model(tmp_path / "source", tokenizers[source_kind])
    result, _ = run(source, (step, {"tokenizer": tokenizers[target_kind]}))
    target, written = truth.tokenizer_file(tokenizers[target_kind]), truth.tokenizer_file(result)
    prose = tiny.texts(tiny.CORPUS)
    assert target.get_vocab().items() <= written.get_vocab().items()
    assert truth.pieces(written, prose) == truth.pieces(target, prose)
    truth.assert_no_new_loss(source, result, [*tiny.random_texts(3), "<|start|>user\n a<|end|> b"])

    before, after = truth.stock_tokenizer(source), truth.stock_tokenizer(result)
    assert after.chat_template == before.chat_template
    assert after.eos_token == before.eos_token
    assert (after("a").input_ids[0] == after.bos_token_id) == (source_kind != "bytes")
    model = truth.stock_model(result)
    assert model.config.eos_token_id == model.generation_config.eos_token_id
    twins = model.generation_config.suppress_tokens
    stops = [after.eos_token_id, *twins] if twins else after.eos_token_id
    assert model.config.eos_token_id == stops
    old, new = truth.tensors(source)[EMBEDDING], truth.tensors(result)[EMBEDDING]
    assert torch.equal(new[after.eos_token_id], old[before.eos_token_id])


@pytest.mark.parametrize("byte_rows", ["exact", "mean"])
def test_fvt_equals_a_plain_reference_in_embedding_head_and_bias(
    run, tokenizers, tmp_path, byte_rows
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "phi", padding=9)
    options = {"tokenizer": tokenizers["spm"], "bytes": byte_rows, "specials": "target"}
    result, report = run(source, ("fvt-init", options))
    old, target = truth.tokenizer_file(source), truth.tokenizer_file(tokenizers["spm"])
    everything = list(range(old.get_vocab_size()))
    sources = [everything, [old.token_to_id("<|text|>")], [old.token_to_id("<|end|>")]]
    for byte in range(256):
        own = [old.token_to_id(bytes_to_unicode()[byte])]
        sources.append(own if byte_rows == "exact" else everything)
    texts = [target.id_to_token(i).replace("▁", " ") for i in range(259, target.get_vocab_size())]
    sources += [old.encode(text).ids for text in texts]
    before, after = truth.tensors(source), truth.tensors(result)
    for name in (EMBEDDING, "lm_head.weight", "lm_head.bias"):
        expected = torch.stack([before[name][ids].mean(0) for ids in sources])
        torch.testing.assert_close(after[name], expected)
    counts = {
        "fvt_pieces": len(texts),
        "mean_source_pieces": sum(map(len, sources[259:])) / len(texts),
        "byte_pieces": 256,
        "special_pieces": 3,
        "empty_pieces": 0,
    }
    assert counts.items() <= report.stages[1].stats.items()


def test_a_sentencepiece_source_puts_no_space_before_a_piece(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"])
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["bytes"]}))
    old, new = truth.tokenizer_file(source), truth.tokenizer_file(result)
    before, after = truth.tensors(source)[EMBEDDING], truth.tensors(result)[EMBEDDING]
    for old_piece, new_piece in (("ing", "ing"), ("▁the", "Ġthe"), ("<0x0A>", "Ċ"), ("a", "a")):
        assert torch.equal(after[new.token_to_id(new_piece)], before[old.token_to_id(old_piece)])


def test_specials_target_gives_the_targets_ids_roles_and_template(run, llama, tokenizers):
    result, _ = run(llama, ("fvt-init", {"tokenizer": tokenizers["spm"], "specials": "target"}))
    target, loaded = truth.stock_tokenizer(tokenizers["spm"]), truth.stock_tokenizer(result)
    assert loaded.get_vocab() == target.get_vocab()
    assert loaded("The river").input_ids == target("The river").input_ids
    assert loaded.special_tokens_map == target.special_tokens_map
    assert loaded.chat_template is None
    config = truth.stock_model(result).generation_config
    assert (config.bos_token_id, config.eos_token_id, config.pad_token_id) == (1, 2, None)


@pytest.mark.parametrize("has_generation_config", [True, False])
def test_generation_stops_although_two_tokens_have_the_eos_row(
    run, tokenizers, tmp_path, has_generation_config
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "phi")
    model = truth.stock_model(source)
    model.lm_head.bias[model.config.eos_token_id] = 100
    model.save_pretrained(source)
    if not has_generation_config:
        (source / "generation_config.json").unlink()
    result, _ = run(
        source, ("fvt-init", {"tokenizer": tokenizers["spm"]}), ("prune", {"size": 600})
    )
    assert truth.chat_reply(result) == "<|end|>"


def test_a_lossy_model_file_is_made_lossless(run, llama, tmp_path):
    lossy = {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True}
    file = tiny.sentencepiece_file(tmp_path / "a.model", byte_fallback=False, **lossy)
    result, report = run(llama, ("fvt-init", {"tokenizer": file}))
    truth.assert_no_new_loss(llama, result, tiny.random_texts(4))
    text = "The river is old."
    stock = sentencepiece.SentencePieceProcessor(model_file=str(file))
    assert truth.stock_tokenizer(result).encode(text) == stock.encode(text)
    assert len(report.stages[1].messages) == 2


@pytest.mark.parametrize("family", ["qwen2", "phi3"])
def test_transformers_cannot_impose_its_own_tokenizer(run, tokenizers, tmp_path, family):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family)
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}))
    text = " Ala ma  kota.\n\n\tI psa. "
    for options in ({}, {"trust_remote_code": False}, {"trust_remote_code": True}):
        loaded = truth.stock_tokenizer(result, **options)
        assert loaded.encode(text) == truth.tokenizer_file(result).encode(text).ids
        assert loaded.decode(loaded.encode(text)) == text


def test_random_rows_are_seeded_and_have_the_sources_moments(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "mistral")
    model = truth.stock_model(source)
    old = model.get_input_embeddings().weight.mul_(torch.arange(1, 33)).add_(torch.arange(32))
    model.save_pretrained(source)
    step = ("random-init", {"tokenizer": tokenizers["spm"]})
    one, again, other = (truth.tensors(run(source, step, seed=s)[0]) for s in (0, 0, 1))
    assert torch.equal(one[EMBEDDING], again[EMBEDDING])
    assert not torch.equal(one[EMBEDDING], other[EMBEDDING])
    standard = (one[EMBEDDING] - old.mean(0)) / old.std(0)
    assert standard.mean(0).abs().max() < 0.12
    assert (standard.std(0) - 1).abs().max() < 0.1
    assert one["lm_head.weight"].std() == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("keep", [False, True])
def test_keep_shared(run, llama, tokenizers, keep):
    result, _ = run(llama, ("random-init", {"tokenizer": tokenizers["spm"], "keep_shared": keep}))
    old = truth.tensors(llama)[EMBEDDING][truth.tokenizer_file(llama).token_to_id("Ġthe")]
    new = truth.tensors(result)[EMBEDDING][truth.tokenizer_file(result).token_to_id("▁the")]
    assert torch.equal(old, new) == keep


def test_a_target_without_eos_is_refused_before_any_step_runs(run, llama, tokenizers, tmp_path):
    bare = shutil.copy(tokenizers["llama3"] / "tokenizer.json", tmp_path)
    with pytest.raises(WorkbenchError, match=r"Step 2 \(fvt-init\).*no EOS"):
        run(
            llama, ("prune", {"size": 500}), ("fvt-init", {"tokenizer": bare, "specials": "target"})
        )
    assert not list(tmp_path.glob("run-*"))


@pytest.mark.parametrize("target_kind", ["llama3", "spm"])
def test_the_end_of_a_turn_still_stops_under_specials_target(
    run, tokenizers, tmp_path, target_kind
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "phi")
    model, old = truth.stock_model(source), truth.tokenizer_file(source).token_to_id
    model.lm_head.bias[old("<|end|>")] = 100
    model.generation_config.eos_token_id = [old("<|text|>"), old("<|end|>")]
    model.save_pretrained(source)
    tiny.edit_json(source / "tokenizer_config.json", lambda c: c.update(eos_token="<|text|>"))
    target = shutil.copytree(tokenizers[target_kind], tmp_path / "target")
    if target_kind == "spm":
        (target / "chat_template.jinja").write_text("{{ messages[0].content }}</s>")
    else:
        tiny.edit_json(target / "tokenizer_config.json", lambda c: c.update(eos_token="<|start|>"))
    result, _ = run(source, ("fvt-init", {"tokenizer": target, "specials": "target"}))
    assert truth.chat_reply(result) in ("</s>", "<|start|>", "<|end|>")


def test_user_defined_symbols_get_no_space_after_them(run, llama, tmp_path):
    symbols = [*"0123456789", "\n", "\t", "▁▁", "▁▁▁▁"]
    file = tiny.sentencepiece_file(tmp_path / "a.model", user_defined_symbols=symbols)
    result, _ = run(llama, ("fvt-init", {"tokenizer": file, "specials": "target"}))
    stock, loaded = sentencepiece.SentencePieceProcessor(str(file)), truth.stock_tokenizer(result)
    for text in ("in 2024, we saw 3 rivers", "if a:\n    b\n\tc\n       d"):
        assert loaded.encode(text) == stock.encode(text)
        assert loaded.decode(stock.encode(text)) == text


def test_a_special_token_with_word_markers_in_its_name_is_carried(run, tokenizers, tmp_path):
    source, name = tiny.model(tmp_path / "source", tokenizers["bytes"]), "<｜end▁of▁turn｜>"
    for file in source.glob("tokenizer*.json"):
        file.write_text(file.read_text().replace("<|end|>", name))
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}))
    truth.assert_no_new_loss(source, result, [f"a{name} b{name}c"])
