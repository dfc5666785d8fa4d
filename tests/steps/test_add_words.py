"""add-words on tiny models: the merges, the verdicts, the probe and the training."""

import json
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tiny
import truth
from workbench import Context, Decoder, Subject
from workbench.common.errors import UsageError
from workbench.training import loop
from workbench_plugins.add_words import AddWords
from workbench_plugins.add_words.lexicon import Probe
from workbench_plugins.add_words.projection import procrustes
from workbench_plugins.training.text import TrainingText

WORDS = ["coração", "čaj", "żółć", "kot", "kotlet", "abababab", "العربية", "中文", "Straße"]
UNTRAINED = {"gate": False, "init": "mean", "refine_tokens": 0}
TRAINED = {
    "min_documents": 1,
    "gate": False,
    "corpus": str(tiny.CORPUS),
    "count": 12,
    "refine_tokens": 1500,
}


def verdicts(report):
    return {row["word"]: row for row in report.stages[-1].tables["words"]}


def added(report):
    return [word for word, row in verdicts(report).items() if row["verdict"] == "added"]


def assert_old_rows_stay(source, result):
    old, new = truth.tensors(source), truth.tensors(result)
    assert all(torch.equal(new[name][: len(tensor)], tensor) for name, tensor in old.items())


@pytest.mark.parametrize("kind", ["bytes", "llama3", "spm"])
def test_each_word_is_one_token_and_other_text_keeps_its_ids(run, tokenizers, tmp_path, kind):
    source = tiny.model(tmp_path / "source", tokenizers[kind])
    generator = random.Random(1)
    words = WORDS + ["".join(generator.choices("abeinrst", k=6)) for _ in range(60)]
    result, report = run(source, ("add-words", {"words": words, **UNTRAINED}))
    assert set(WORDS) <= set(added(report))
    before, after = truth.tokenizer_file(source), truth.stock_tokenizer(result)
    frame = len(after.encode("a x", add_special_tokens=False))
    for word in added(report):
        ids = after.encode(f"a {word} x", add_special_tokens=False)
        assert len(ids) == frame + 1
        assert after.decode(ids) == f"a {word} x"

    texts, size = tiny.random_texts(2, 300), before.get_vocab_size()
    pairs = [(before.encode(text).ids, after.encode(text)) for text in texts]
    untouched = [old == new for old, new in pairs if max(new) < size]
    assert len(untouched) > 30
    assert all(untouched)
    truth.assert_no_new_loss(source, result, texts + words)
    assert_old_rows_stay(source, result)


def test_every_word_gets_a_verdict(run, llama):
    words = ["the", "H2O", "New York", "a<|end|>", "zyzzyva", "x" * 70]
    _, report = run(llama, ("add-words", {"words": words, "init": "mean", "refine_tokens": 0}))
    assert [row["reason"] for row in verdicts(report).values()] == [
        "already one token",
        "split by the pre-tokenizer",
        "split by the pre-tokenizer",
        "holds an added token",
        "not in the inner lexicon",
        "longer than 64 characters",
    ]
    assert verdicts(report)["zyzzyva"]["decoded"] is not None
    assert report.stages[1].stats["vocab_size"] == report.stages[0].stats["vocab_size"]


def test_a_word_is_never_merged_into_an_old_token(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["llama3"])  # No merge makes " zyzzyva".
    result, report = run(source, ("add-words", {"words": ["zyzzyvas"], **UNTRAINED}))
    assert added(report) == ["zyzzyvas"]
    tokenizer = truth.tokenizer_file(result)
    assert "Ġzyzzyva" not in tokenizer.encode(" zyzzyvaq").tokens


def test_mined_words_rank_by_tokens_saved_and_skip_the_evaluation_text(run, llama, tmp_path):
    scored = json.dumps({"text": "so" + " qqqzzzqqq" * 50})
    text = json.dumps({"text": "so" + " jxj" * 5 + " wqwqwqwq" * 3 + " the" * 40})
    (tmp_path / "eval.jsonl").write_text(scored)
    (tmp_path / "train.jsonl").write_text(f"{scored}\n{text}")
    options = {"corpus": str(tmp_path / "train.jsonl"), "min_documents": 1, **UNTRAINED}
    evaluate = {"domains": {"own": str(tmp_path / "eval.jsonl")}}
    result, report = run(llama, ("add-words", options), evaluate=evaluate)
    tokenizer = truth.tokenizer_file(llama)
    assert [(word, row["tokens_saved"]) for word, row in verdicts(report).items()] == [
        ("wqwqwqwq", 3 * (len(tokenizer.encode(" wqwqwqwq")) - 1)),
        ("jxj", 5 * (len(tokenizer.encode(" jxj")) - 1)),
    ]
    assert "| wqwqwqwq | added |" in (result.parent / "report.md").read_text()


def test_word_files_as_people_save_them(run, llama, tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffčaj \r\n\r\n kot,\r\nčaj\r\n".encode())
    for words in (str(path), [str(path)]):
        assert added(run(llama, ("add-words", {"words": words, **UNTRAINED}))[1]) == ["čaj", "kot"]
    path.write_text("kot\npies\t12\n")
    with pytest.raises(Exception, match=r"words.txt:2: expected one word a line"):
        run(llama, ("add-words", {"words": str(path), **UNTRAINED}))


def test_unrefined_projected_rows_are_never_saved(run, llama):
    with pytest.raises(UsageError, match="Unrefined"):
        run(llama, ("add-words", {"words": WORDS, "refine_tokens": 0}))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "qwen3_5_text"])
@pytest.mark.parametrize("options", [{}, {"prompt": "{}, {}, {},", "patch": "input"}])
def test_the_probe_equals_greedy_decoding_with_a_patch(tokenizers, tmp_path, family, options):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family)
    step = AddWords(words=["a"], **{"prompt": "So a -> a, {} ->", "contrast": 0} | options)
    subject, model = Subject.load(source), truth.stock_model(source)
    probe, tokenizer = Probe(step, Decoder(subject)), truth.tokenizer_file(source)
    start, slot = subject.start_id, tokenizer.encode(" x").ids[-1]
    first, *parts = (tokenizer.encode(p).ids for p in step.prompt.replace(" {}", "{}").split("{}"))
    prompt = [start, *first, *(id_ for part in parts for id_ in (slot, *part))]
    layers = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))

    def greedy(word):
        ids = torch.tensor([[start, *tokenizer.encode("List of terms:\n-").ids, *word]])
        state, written = model(ids, output_hidden_states=True).hidden_states[1][0, -1], []

        def patch(_, given):
            given[0][0, [i for i, id_ in enumerate(prompt) if id_ == slot]] = state

        with layers[step.patch == "layer"].register_forward_pre_hook(patch):
            while len(written) < len(word) and written == word[: len(written)]:
                written.append(int(model(torch.tensor([prompt + written])).logits[0, -1].argmax()))
        return written

    words = [tokenizer.encode(f" {word}").ids for word in WORDS]
    words += [[greedy(word)[0], *word[1:]] for word in words]  # Some of these begin right.
    context = Context(0, 1, lambda _: None, None, tmp_path)
    assert [said for _, said in probe.run(words, context)] == list(map(greedy, words))


def test_procrustes_finds_a_planted_rotation():
    torch.manual_seed(0)
    rows = 3 * torch.nn.functional.normalize(torch.randn(200, 16))
    states = (rows @ torch.linalg.qr(torch.randn(16, 16)).Q) * (1 + 9 * torch.rand(200, 1))
    unit = states / states.square().mean(1, keepdim=True).sqrt()
    torch.testing.assert_close(unit @ procrustes(states, rows), rows, atol=1e-4, rtol=0)


def test_soft_labels_equal_plain_counting(llama):
    vocabulary = Subject.load(llama).vocabulary
    texts = tiny.texts(tiny.CORPUS)
    ids = np.unique(vocabulary.encode(texts)[0][:40])
    text = TrainingText(vocabulary, texts, ids)
    tokens, places = text.tokens.tolist(), np.arange(10, 200, 7)
    (labels,) = text.soft_labels([places], np.arange(len(ids)))
    for place, row in zip(places, labels, strict=True):
        expected = text.frequencies
        for length, weight in enumerate((100, 30, 15, 10), 1):
            context = tokens[place - length : place]
            after = [t for i, t in enumerate(tokens) if tokens[max(i - length, 0) : i] == context]
            counts = np.array([after.count(id_) for id_ in ids])
            expected = (counts + weight * expected) / (len(after) + weight)
        np.testing.assert_allclose(row, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"untie": True}),
        ("llama", {"init": "distill"}),
        ("llama", {"refine": "matrices", "untie": True}),
        ("llama", {"corpus": None, "words": WORDS}),
        ("phi", {"init": "mean"}),
        ("phi", {"refine": "matrices"}),
        ("gemma2", {}),
        ("gpt2", {"untie": True}),
        ("qwen3_5_text", {"untie": True, "refine_tokens": 400}),
    ],
)
def test_trained_models_behave_as_scored(run, tokenizers, tmp_path, family, options):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family)
    document = tiny.texts(tiny.CORPUS)[0][:150].strip()
    (tmp_path / "eval.jsonl").write_text(json.dumps({"text": document}))
    evaluate = {"domains": {"own": str(tmp_path / "eval.jsonl")}}
    result, report = run(source, ("add-words", TRAINED | options), evaluate=evaluate)
    assert report.stages[1].curves
    assert_old_rows_stay(source, result)
    figures = report.stages[1].domains["own"]
    assert (figures["bits_per_byte"], figures["top1"]) == pytest.approx(
        truth.score(result, [document]), rel=1e-4
    )
    model, was = truth.stock_model(result), truth.stock_model(source)
    tied = [
        m.get_input_embeddings().weight is m.get_output_embeddings().weight for m in (was, model)
    ]
    assert tied[1] == (tied[0] and not options.get("untie"))


def test_refinement_predicts_new_tokens_as_often_as_they_occur(run, llama):
    result, _ = run(llama, ("add-words", TRAINED | {"count": 60, "refine_tokens": 6000}))
    size, tokenizer = truth.tokenizer_file(llama).get_vocab_size(), truth.tokenizer_file(result)
    ids = torch.tensor(tokenizer.encode("".join(tiny.texts(tiny.CORPUS))).ids).unfold(0, 80, 80)
    start = torch.full((len(ids), 1), tokenizer.token_to_id("<|text|>"))
    predicted = truth.stock_model(result)(torch.cat([start, ids], 1)).logits.softmax(-1)
    share = float(predicted[:, 2:, size:].sum(-1).mean())
    assert share == pytest.approx(float((ids >= size).float().mean()), rel=0.4)


def test_an_untied_model_can_be_pruned(run, llama):
    steps = [("add-words", {"words": WORDS, "untie": True, **UNTRAINED}), ("prune", {"size": 600})]
    result, _ = run(llama, *steps)
    assert load_file(result / "model.safetensors")["lm_head.weight"].shape[0] == 600
    truth.assert_kept_logits_unchanged(llama, result, "The river")


def test_new_token_figures_equal_plain_counting(run, llama, tmp_path):
    document = " ".join(reversed(tiny.texts(tiny.CORPUS)[0][:1500].split()))
    (tmp_path / "eval.jsonl").write_text(json.dumps({"text": document}))
    evaluate = {"domains": {"own": str(tmp_path / "eval.jsonl")}, "speed": True}
    result, report = run(llama, ("add-words", TRAINED | {"count": 80}), evaluate=evaluate)
    before, after = truth.tokenizer_file(llama), truth.tokenizer_file(result)
    ids, size = torch.tensor(after.encode(document).ids), before.get_vocab_size()
    inputs = torch.cat([torch.tensor([after.token_to_id("<|text|>")]), ids[:-1]])
    guesses = truth.stock_model(result)(inputs[None]).logits[0].argmax(-1)
    figures = report.stages[1].domains["own"]
    assert figures["new_top1"] == pytest.approx((guesses == ids)[ids >= size].float().mean())
    assert figures["false_new_rate"] == pytest.approx(
        ((guesses != ids) & (guesses >= size)).float().mean()
    )
    assert figures["tokens_saved"] == pytest.approx(1 - len(ids) / len(before.encode(document)))
    base = report.stages[0].domains["own"]
    assert figures["speedup"] == pytest.approx(
        figures["bytes_per_second"] / base["bytes_per_second"]
    )
    assert figures["speedup_interval"][0] < figures["speedup_interval"][1]


def test_an_interrupted_refinement_resumes_to_the_same_rows(run, llama, monkeypatch, tmp_path):
    step = ("add-words", TRAINED | {"refine_tokens": 3000})
    whole, _ = run(llama, step)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "other-cache"))
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    plot = Context.plot

    def interrupt(self, curve, x, y):
        if "followers" in curve and x == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Context, "plot", interrupt)
    run(llama, step, outcome="cancelled")
    monkeypatch.setattr(Context, "plot", plot)
    resumed, report = run(llama, step)
    assert "Resumed after step 5 of predicting followers." in report.stages[1].messages
    assert truth.contents(resumed) == truth.contents(whole)
