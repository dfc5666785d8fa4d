"""calibrate and heal on tiny models, and the hand-over to real training."""

import json
import re
import runpy
import sys
from collections import Counter

import numpy as np
import pytest
import torch

import tiny
import truth
from workbench import Context, Corpus, Subject
from workbench.evaluation.texts import cut
from workbench.training import loop
from workbench_plugins.heal import next_token
from workbench_plugins.training.text import TrainingText

HEAL = ("heal", {"corpus": str(tiny.CORPUS), "tokens": 4000})


@pytest.fixture
def text(tmp_path):
    return {"corpus": tiny.shuffled_words(tmp_path / "train.txt", 0)}


@pytest.mark.parametrize("family", ["llama", "phi", "gemma2", "gpt2"])
def test_the_chain_changes_only_rows_and_behaves_as_scored(run, tokenizers, tmp_path, text, family):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family, padding=5)
    swap = ("fvt-init", {"tokenizer": str(tokenizers["spm"])})
    scored = tiny.shuffled_words(tmp_path / "eval.txt", 1, 4)
    windows = [window for document in Corpus(scored).documents() for window in cut(document, 90)]
    steps = swap, ("calibrate", text), ("heal", text | {"tokens": 4000})
    result, report = run(source, *steps, evaluate={"window": 90, "domains": {"pl": scored}})
    _, fvt, calibrated, healed = (s.domains["pl"]["bits_per_byte"] for s in report.stages)
    assert healed < calibrated <= fvt
    assert healed == pytest.approx(truth.score(result, windows)[0], rel=1e-4)
    before, after = truth.tensors(source), truth.tensors(result)
    assert before.keys() == after.keys()
    body = [name for name in before if before[name].shape == after[name].shape]
    assert len(body) >= len(before) - 3
    assert all(torch.equal(before[name], after[name]) for name in body)
    old, new = (truth.stock_model(m).get_output_embeddings().weight for m in (source, result))
    old_end, new_end = (truth.stock_tokenizer(m).eos_token_id for m in (source, result))
    assert torch.equal(old[old_end], new[new_end])


def test_calibration_predicts_new_tokens_as_often_as_they_occur(run, llama, text):
    extend = ("extend", text | {"count": 60})

    def error(folder):
        new = truth.read_json(folder / "token_map.json")["new_rows"]
        model, tokenizer = truth.stock_model(folder), truth.tokenizer_file(folder)
        predicted = occurring = 0
        for document in Corpus(text["corpus"]).documents():
            ids = torch.tensor([[model.config.bos_token_id, *tokenizer.encode(document).ids]])
            predicted += model(ids).logits[0].softmax(1)[:, new].sum().item()
            occurring += torch.isin(ids, torch.tensor(new)).sum().item()
        return abs(np.log(predicted / occurring))

    assert error(run(llama, extend, ("calibrate", text))[0]) < 0.15
    assert error(run(llama, extend)[0]) > 1


def test_training_that_does_harm_is_thrown_away(run, llama, monkeypatch):
    monkeypatch.setattr("workbench_plugins.training.hyperparameters.HEAL_OFFSET_LR", 500.0)
    result, report = run(llama, HEAL)
    assert "unchanged" in report.stages[1].messages[0]
    assert report.stages[1].stats["held_out_after"] == report.stages[1].stats["held_out_before"]
    before, after = truth.tensors(llama), truth.tensors(result)
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_the_loop_keeps_the_state_that_the_judge_liked_best(tmp_path):
    value, seen, verdicts = torch.zeros(1, requires_grad=True), [], iter([3.0, 1.0, 2.0])

    def judge():
        seen.append(value.item())
        return next(verdicts)

    trainer = loop.Trainer(Context(0, 1, id, tmp_path.joinpath, tmp_path))
    trainer.fit("x", [torch.optim.SGD([value], 1)], lambda _: value.sum(), 9, validate=judge)
    assert seen[0] > value.item() == seen[1] > seen[2]


def test_an_interrupted_heal_resumes_to_the_same_rows(run, llama, monkeypatch, tmp_path, text):
    steps = ("extend", text | {"count": 60}), ("heal", text | {"tokens": 4000})
    whole, _ = run(llama, *steps)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "other cache"))
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    batch, calls = next_token._batch, iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return batch(*arguments)

    monkeypatch.setattr(next_token, "_batch", interrupted)
    run(llama, *steps, outcome="cancelled")
    resumed, report = run(llama, *steps)
    assert "Resumed after step 3 of healing." in report.stages[2].messages
    assert truth.contents(resumed) == truth.contents(whole)


def test_untying_and_a_model_with_no_new_rows(run, llama, text):
    result, report = run(
        llama, ("calibrate", text), ("heal", text | {"tokens": 4000, "untie": True})
    )
    assert "no new rows" in report.stages[1].messages[0]
    assert report.stages[2].stats["held_out_after"] < report.stages[2].stats["held_out_before"]
    assert not truth.stock_model(result).config.tie_word_embeddings


def test_too_little_text_is_refused(run, llama, tmp_path):
    (tmp_path / "t.txt").write_text("Ala ma kota.")
    _, report = run(llama, ("heal", {"corpus": str(tmp_path / "t.txt")}), outcome="failed")
    assert "too little text" in report.error


def test_alternatives_come_from_the_same_context_but_never_from_the_same_place(llama):
    vocabulary = Subject.load(str(llama)).vocabulary
    text = TrainingText(vocabulary, ["a!"] * 300 + ["a?"] * 100 + ["a;"], np.zeros(0, int))
    one, two, three = (ids[-1] for ids in vocabulary.encode(["a!", "a?", "a;"]))
    drawn = text.sample_ngram_labels(
        np.flatnonzero(text.tokens == three), 4000, np.random.default_rng(0)
    )
    counts = Counter(drawn[0].tolist())
    assert counts[one] / counts[two] == pytest.approx(3, rel=0.1)
    assert counts[one] + counts[two] > 3950
    assert not counts[three]
    place = np.flatnonzero(text.tokens == two)[:1]
    drawn = text.sample_ngram_labels(place, 20_000, np.random.default_rng(0))
    assert (drawn == two).mean() == pytest.approx(text.ngram_probabilities[place[0]], abs=0.01)


def chats(path):
    lines = [line for line in tiny.texts(tiny.SAMPLE)[1].splitlines() if line]
    turns = [
        [{"role": "user", "content": line[:30]}, {"role": "assistant", "content": line[30:]}]
        for line in lines
    ]
    path.write_text("".join(json.dumps({"messages": own}) + "\n" for own in turns))
    return turns


def test_chats_are_trained_on_through_the_template(run, llama, tmp_path):
    chats(file := tmp_path / "chats.jsonl")
    result, _ = run(llama, ("heal", {"corpus": str(file), "rehearse": False}))
    line_end = truth.tokenizer_file(llama).encode("\n").ids[0]  # Only the template writes it.
    assert line_end in truth.read_json(result / "token_map.json")["changed_rows"]


def test_chats_that_cannot_be_rendered_name_their_line(workbench, llama, tokenizers, tmp_path):
    chats(tmp_path / "chats.jsonl")
    plain = tiny.model(tmp_path / "plain", tokenizers["spm"])
    recipe = f"model: {plain}\nsteps: [{{use: heal, with: {{corpus: chats.jsonl}}}}]"
    done = workbench("run", "-", "--no-eval", input=recipe, code=1)
    assert "chats.jsonl:1: the model has no chat template" in done.stderr
    (tmp_path / "bad.jsonl").write_text('\n{"messages": [{"speaker": "human", "value": "a"}]}')
    done = workbench("inspect", llama, "--text", "c=bad.jsonl", code=1)
    assert "bad.jsonl:2: 'messages' has a message without" in done.stderr


def test_the_docs_example_trains_only_the_new_rows(run, llama, tokenizers, tmp_path, monkeypatch):
    result, _ = run(llama, ("fvt-init", {"tokenizer": str(tokenizers["spm"])}))
    token_map = truth.read_json(result / "token_map.json")
    old, new = truth.stock_tokenizer(llama), truth.stock_tokenizer(result)
    assert token_map["old_to_new"][old.vocab["Ġthe"]] == new.vocab["▁the"]
    assert token_map["old_to_new"][old.eos_token_id] == new.eos_token_id
    (example,) = re.findall(
        r"```python\n(.*?)```", (tiny.ROOT / "docs/saved-models.md").read_text(), re.S
    )
    (tmp_path / "train.py").write_text(example)
    arguments = [tmp_path / "train.py", result, tiny.CORPUS / "polish.txt", tmp_path / "out"]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(sys.argv[0])
    before, after = (
        truth.stock_model(folder).get_output_embeddings().weight
        for folder in (result, tmp_path / "out")
    )
    assert (before != after).any(1).nonzero()[:, 0].tolist() == token_map["new_rows"]
    truth.assert_no_new_loss(result, tmp_path / "out", tiny.random_texts(0))
