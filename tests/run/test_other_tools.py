"""A saved model in the tools that take it further: engines, trainers and older transformers."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import sentencepiece
import torch
import transformers as tf
from safetensors.torch import save_file

import libllama
import tiny
import truth
from workbench import Source, WorkbenchError
from workbench.validation.check import check_model

PRUNE = ("prune", {"size": 600})
TEXT = " Ala ma  kota.\n\n\tI psa. "


@pytest.fixture
def source(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "source")


def tool(variable):
    """A folder that `.ci/run` installs."""
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return os.environ[variable]


def errors(folder):
    return {f.kind for f in check_model(Source(str(folder))) if f.level == "error"}


@pytest.mark.parametrize("config", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("more", [[], [PRUNE]])
def test_a_transplant_stops_in_an_engine_that_reads_only_eos_token_id(
    run, tokenizers, tmp_path, config, more
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "phi")
    model = truth.stock_model(source)
    model.lm_head.bias[model.config.eos_token_id] = 100
    model.save_pretrained(source)
    result, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}), *more)
    probabilities = truth.stock_model(result)(torch.tensor([[5, 6]])).logits[0, -1].softmax(0)
    assert probabilities[truth.read_json(result / config)["eos_token_id"]].sum() > 0.999


@pytest.mark.parametrize("family", ["qwen2", "phi3", "qwen3_5_text"])
@pytest.mark.parametrize("first", [False, True])
def test_a_transplanted_tokenizer_survives_a_trainers_round_trips(
    run, tokenizers, tmp_path, family, first
):
    make = tiny.multimodal if family == "qwen3_5_text" else tiny.model
    source = make(tmp_path / "source", tokenizers["bytes"], family)
    folder, _ = run(source, ("fvt-init", {"tokenizer": tokenizers["spm"]}))
    expected = truth.tokenizer_file(folder).encode(TEXT).ids
    assert not list(folder.glob("*.py"))
    for turn, trust in enumerate([first, True, False, True]):
        loaded = truth.stock_tokenizer(folder, trust_remote_code=trust)
        assert loaded.encode(TEXT) == expected
        assert loaded.decode(expected) == TEXT
        loaded.save_pretrained(trained := tmp_path / f"trained-{turn}")
        shutil.copy(folder / "config.json", trained)
        folder = trained


@pytest.fixture(params=["prune", "extend", "fvt-init"])
def sentencepiece_result(request, run, llama, tokenizers, tmp_path):
    if request.param == "fvt-init":
        return run(llama, ("fvt-init", {"tokenizer": tokenizers["spm"]}))[0]
    source = tiny.model(tmp_path / "source", tokenizers["spm"])
    corpus = tiny.shuffled_words(tmp_path / "corpus.txt", 0)
    return run(source, PRUNE if request.param == "prune" else ("extend", {"corpus": corpus}))[0]


def unseen_texts(tmp_path):
    tiny.shuffled_words(words := tmp_path / "unseen.txt", 5, 5)
    texts = [*tiny.random_texts(7), *tiny.texts(tiny.SAMPLE), words.read_text()]
    return [text for text in texts if text[0] != " "]


def test_tokenizer_model_gives_the_ids_of_tokenizer_json(sentencepiece_result, tmp_path):
    texts = unseen_texts(tmp_path)
    stock = sentencepiece.SentencePieceProcessor(str(sentencepiece_result / "tokenizer.model"))
    loaded = truth.stock_tokenizer(sentencepiece_result)
    assert stock.encode(texts) == loaded(texts, add_special_tokens=False).input_ids
    assert not errors(sentencepiece_result)


def test_llama_cpps_own_converter_gives_the_same_ids(sentencepiece_result, llama_cpp, tmp_path):
    converter, file = tool("WORKBENCH_TEST_CONVERTER"), tmp_path / "converted.gguf"
    command = [sys.executable, f"{converter}/convert_hf_to_gguf.py", sentencepiece_result]
    subprocess.run([*command, "--outfile", file], check=True, capture_output=True)
    texts = unseen_texts(tmp_path)
    expected = truth.stock_tokenizer(sentencepiece_result)(texts).input_ids
    assert libllama.ask(file, "tokenize", texts) == expected


def test_the_card_names_the_way_to_llama_cpp(run, llama):
    result, _ = run(llama, PRUNE)
    assert "use the `export-gguf` step" in (result / "README.md").read_text()


IN_TRANSFORMERS_4 = """
import json, sys, torch, transformers as tf
assert tf.__version__.startswith("4.57")
answers = []
for folder in sys.argv[2:]:
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode(sys.argv[1])
    model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False)
    logits = model(torch.tensor([ids])).logits[0, -1].tolist()
    answers.append([ids, logits, chat, getattr(tokenizer, "image_token_id", None)])
json.dump(answers, sys.stdout)
"""


def test_transformers_4_57_loads_what_is_saved(run, llama, tokenizers, tmp_path):
    environment = os.environ | {"PYTHONPATH": tool("WORKBENCH_TEST_TRANSFORMERS_4")}
    gemma = tiny.multimodal(tmp_path / "gemma", tokenizers["bytes"], "gemma3_text")
    image = {"extra_special_tokens": {"image_token": "<|start|>"}}
    tiny.edit_json(gemma / "tokenizer_config.json", lambda config: config.update(image))
    qwen = tiny.model(tmp_path / "qwen", tokenizers["bytes"], "qwen2")
    swap = ("fvt-init", {"tokenizer": tokenizers["spm"]})
    folders = [run(*one)[0] for one in ((llama, PRUNE), (qwen, swap), (gemma, PRUNE))]
    command = [sys.executable, "-c", IN_TRANSFORMERS_4, TEXT, *folders]
    answers = json.loads(subprocess.check_output(command, env=environment))
    for folder, (ids, logits, chat, _) in zip(folders, answers, strict=True):
        assert ids == truth.tokenizer_file(folder).encode(TEXT).ids
        assert chat == "<|start|>user\na<|end|>\n"
        expected = truth.stock_model(folder)(torch.tensor([ids])).logits[0, -1]
        torch.testing.assert_close(torch.tensor(logits), expected, atol=1e-4, rtol=1e-4)
    assert answers[2][3] == truth.tokenizer_file(folders[2]).token_to_id("<|start|>")


@pytest.mark.parametrize("steps", [[], [("export-gguf", {"type": "q8_0"})]])
def test_an_eos_without_a_row_is_refused(run, source, steps):
    tokenizer = truth.stock_tokenizer(source)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.save_pretrained(source)
    result, report = run(source, *steps, outcome="failed")
    assert "<|im_end|>" in report.error
    assert "no row" in report.error
    assert not [*result.parent.glob("*.gguf"), *result.parent.glob("model")]


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("generation_config.json", {"eos_token_id": 400}),
        ("generation_config.json", {"eos_token_id": 1500}),
        ("generation_config.json", {"suppress_tokens": [9000]}),
        ("config.json", {"eos_token_id": [1502, 9000], "bos_token_id": 1}),
    ],
)
@pytest.mark.parametrize("steps", [[], [PRUNE]])
def test_wrong_ids_in_the_source_are_repaired_and_named(run, source, file, setting, steps):
    tiny.edit_json(source / file, lambda config: config.update(setting))
    assert errors(source)
    result, report = run(source, *steps)
    assert not errors(result)
    assert "The saved model" in report.stages[0].messages[0]
    stops = tf.GenerationConfig.from_pretrained(result).eos_token_id
    assert truth.stock_tokenizer(result).eos_token_id in torch.tensor(stops)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.update({"model.norm.weight": torch.ones(31)}), "model.norm.weight has the"),
        (lambda t: t.pop("model.layers.1.mlp.up_proj.weight"), "missing"),
        (lambda t: t["model.embed_tokens.weight"][5].fill_(torch.nan), "not finite"),
    ],
)
def test_weights_that_transformers_would_refuse_are_not_saved(workbench, source, change, message):
    tensors = {name: tensor.clone() for name, tensor in truth.tensors(source).items()}
    change(tensors)
    save_file(tensors, source / "model.safetensors")
    assert message in workbench("run", "-", "--no-eval", input=f"model: {source}", code=1).stderr
    assert errors(source)


def test_sentence_transformers_modules_and_prompts_come_along(run, source):
    modules = [{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Normalize", "../other")]
    prompt = "Given a question about the river, find the town: "
    files = {
        "modules.json": json.dumps(modules),
        "config_sentence_transformers.json": json.dumps({"prompts": {"query": prompt}}),
        "sentence_bert_config.json": "{}",
        "1_Pooling/config.json": '{"pooling_mode_lasttoken": true}',
        "2_Dense/model.safetensors": "weights",
        "Licence.txt": "terms",
    }
    for name, text in (files | {"../other/secret": "", "onnx/model.onnx": ""}).items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    result, _ = run(source, ("prune", {"size": 330}))
    assert {name: (result / name).read_text() for name in files} == files
    assert not [*result.glob("onnx"), *result.parent.glob("other")]
    before, after = (truth.pieces(truth.tokenizer_file(f), [prompt]) for f in (source, result))
    assert after == before


@pytest.mark.parametrize("name", ["NOTICE", "README.md", "preprocessor_config.json"])
def test_a_link_out_of_the_model_is_not_published(run, source, tmp_path, name):
    (tmp_path / "private").write_text("license: hunter2")
    (source / name).symlink_to(tmp_path / "private")
    (source / "terms").write_text("terms")
    (source / "LICENSE").symlink_to("terms")
    result, report = run(source, PRUNE)
    assert not any(b"hunter2" in data for data in truth.contents(result).values())
    assert (result / "LICENSE").read_text() == "terms"
    assert name == "README.md" or name in report.stages[0].messages[0]


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
def test_a_needed_file_that_links_out_of_the_model_is_refused(run, source, tmp_path, name):
    (tmp_path / "private").write_text('{"password": "hunter2"}')
    (source / name).unlink()
    (source / name).symlink_to(tmp_path / "private")
    with pytest.raises(WorkbenchError, match=f"{name} links to"):
        run(source, PRUNE)


def test_a_folder_of_links_as_in_the_hubs_cache_is_published_whole(run, source, tmp_path):
    (source / "LICENSE").write_text("terms")
    (links := tmp_path / "links").mkdir()
    for file in source.iterdir():
        (links / file.name).symlink_to(file)
    assert (
        truth.contents(run(links, PRUNE)[0]).keys() == truth.contents(run(source, PRUNE)[0]).keys()
    )


def test_a_folder_of_links_into_a_dvc_cache_is_published_whole(run, source, tmp_path):
    (source / "LICENSE").write_text("terms")
    (links := tmp_path / "links").mkdir()
    for file in source.iterdir():
        digest = hashlib.md5(file.read_bytes()).hexdigest()
        (stored := tmp_path / "dvc" / digest[:2] / digest[2:]).parent.mkdir(
            parents=True, exist_ok=True
        )
        stored.write_bytes(file.read_bytes())
        (links / file.name).symlink_to(stored)
    assert (run(links, PRUNE)[0] / "LICENSE").read_text() == "terms"


def test_licences_come_along_and_look_alikes_do_not(run, source):
    licences = {"MODEL_LICENSE", "license.md", "LICENSES/MIT.txt"}
    others = {"use_model.py", "license_key.txt"}
    (source / "LICENSES").mkdir()
    for name in licences | others:
        (source / name).write_text("text")
    result = run(source, PRUNE)[0]
    assert {name for name in licences | others if (result / name).exists()} == licences


def test_new_embedding_prompts_are_not_served_from_the_cache(run, source):
    run(source, PRUNE)
    (source / "config_sentence_transformers.json").write_text('{"prompts": {"q": "the river: "}}')
    assert not run(source, PRUNE)[1].stages[1].cached
