"""Every decoder family of transformers is scored and pruned as stock computes it, or is refused."""

import pytest
import torch
import transformers as tf
from torch.nn.modules.module import register_module_forward_pre_hook

import families
import tiny
import truth
from workbench import Decoder, Source, Subject, WorkbenchError
from workbench.validation.check import check_model

TEXT = "The town grew up around a ford, where the river is wide and slow."
# Each of these must work. The others may be refused, but never saved wrong.
COMMON = {
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "qwen3_next", "gpt2", "gptj"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text", "phi", "phi3", "olmo2", "granite", "cohere"),
    *("smollm3", "lfm2", "gpt_oss", "gpt_neo", "gpt_neox", "opt", "bloom", "falcon", "mamba"),
    *("starcoder2", "deepseek_v3", "glm4", "stablelm"),
}


@pytest.fixture
def scored(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return {"domains": {"text": str(tmp_path / "text.txt")}}


@pytest.mark.parametrize("family", families.ALL)
def test_a_family_behaves_as_scored_or_is_refused(run, tokenizers, tmp_path, scored, family):
    try:
        source = families.model(tmp_path / "source", tokenizers["bytes"], family)
    except families.CannotShrink as error:
        if family in COMMON:
            raise
        pytest.skip(f"no tiny {family}: {error}")
    try:
        result, report = run(source, ("prune", {"size": 600}), evaluate=scored)
    except WorkbenchError as error:
        if family in COMMON:
            raise
        if "cannot be changed" in str(error):
            result, report = run(source, evaluate=scored)
            bits = report.stages[0].domains["text"]["bits_per_byte"]
            for folder in (source, result):
                assert bits == pytest.approx(truth.score(folder, [TEXT])[0], rel=1e-4)
        return
    for stage, folder in zip(report.stages, (source, result), strict=True):
        expected, _ = truth.score(folder, [TEXT])
        assert stage.domains["text"]["bits_per_byte"] == pytest.approx(expected, rel=1e-4)
    truth.assert_kept_logits_unchanged(source, result, TEXT)


@pytest.mark.parametrize("family", ["qwen4_exp_text", "deepseek_v4"])
def test_a_model_that_looks_tokens_up_by_their_ids_is_not_renumbered(
    run, tokenizers, tmp_path, family
):
    if family not in families.ALL:
        pytest.skip(f"this transformers has no {family}")
    source = families.model(tmp_path / "source", tokenizers["bytes"], family)
    with pytest.raises(WorkbenchError, match=r"cannot be changed: .*(hash of token ids|tid2eid)"):
        run(source, ("prune", {"size": 600}))


@pytest.mark.parametrize("family", ["mllama", "gemma3n_text"])
def test_tables_of_unequal_length_load_score_and_pass_check(
    run, tokenizers, tmp_path, scored, family
):
    def shorter(settings):
        settings["vocab_size_per_layer_input"] -= 3
        settings.update({f"{role}_token_id": None for role in ("bos", "pad")})

    vision = (tf.AutoModelForImageTextToText, None)
    source = families.model(
        tmp_path / "source",
        tokenizers["bytes"],
        family,
        *(vision if family == "mllama" else (tf.AutoModelForCausalLM, shorter)),
    )
    if family == "gemma3n_text":  # Its text model reads only the tokens of the shorter table.
        tiny.edit_json(source / "tokenizer_config.json", lambda c: c.update(bos_token="!"))
    assert not [f for f in check_model(Source(str(source))) if f.level == "error"]
    result, report = run(source, evaluate=scored)
    bits = report.stages[0].domains["text"]["bits_per_byte"]
    assert bits == pytest.approx(truth.score(result, [TEXT])[0], rel=1e-4)
    with pytest.raises(WorkbenchError, match="cannot follow the vocabulary"):
        run(source, ("prune", {"size": 600}))


@pytest.mark.parametrize("family", ["gemma2", "granite", "cohere"])
def test_capped_or_scaled_logits_take_no_further_passes(
    run, tokenizers, tmp_path, scored, monkeypatch, family
):
    def scaled(settings):
        changes = {"logits_scaling": 8.0, "final_logit_softcapping": 0.7}
        settings.update({key: value for key, value in changes.items() if key in settings})

    source = families.model(tmp_path / "source", tokenizers["bytes"], family, change=scaled)
    monkeypatch.setattr("workbench.model.forward.decoder._BLOCK_VALUES", {"cpu": 1000})
    passes = []

    def count(module, _):
        passes.extend([module] * isinstance(module, torch.nn.Embedding))

    with register_module_forward_pre_hook(count):
        _, report = run(source, evaluate=scored)
    assert len(passes) == 2  # The text's, and one of a single token that measures the cap.
    bits = report.stages[0].domains["text"]["bits_per_byte"]
    assert bits == pytest.approx(truth.score(source, [TEXT])[0], rel=1e-5)


def test_packed_sequences_keep_a_local_attention_window(tokenizers, tmp_path):
    source = families.model(tmp_path / "source", tokenizers["bytes"], "gpt_neo")
    prefix, sequences = [3, 4, 5], [[id_, id_ + 1, id_ + 2] for id_ in range(10, 90, 4)]
    (states,) = Decoder(Subject.load(str(source))).states(prefix, sequences)
    body = truth.stock_model(source).transformer
    expected = body(torch.tensor([prefix + ids for ids in sequences])).last_hidden_state[:, 3:]
    torch.testing.assert_close(states, expected.flatten(0, 1), atol=1e-4, rtol=1e-4)


def test_the_torch_model_has_the_token_ids_of_its_stage(llama):
    base = Subject.load(str(llama))
    for stage in (base, base.keeping(range(400)), base):
        assert stage.torch_model().config.eos_token_id == stage.vocabulary.ids["<|end|>"]
