import json
import random
import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest

import tiny
import truth
from workbench import Corpus
from workbench.evaluation import scoring
from workbench.evaluation.bootstrap import paired_interval
from workbench.evaluation.settings import EvalSettings
from workbench.evaluation.texts import cut, read_texts
from workbench.report.display.sections import verdict
from workbench.run.folder import EventReader

ENGLISH = tiny.SAMPLE / "english.txt"
DOCUMENTS = list(Corpus(ENGLISH).documents())


@pytest.mark.parametrize("family", ["llama", "mistral", "phi", "gemma2", "gpt_neox"])
def test_scores_are_those_of_the_saved_model_in_stock_transformers(
    run, tokenizers, tmp_path, monkeypatch, family
):
    monkeypatch.setattr("workbench.model.forward.decoder._BLOCK_VALUES", {"cpu": 50_000})
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], family, padding=30)
    steps = [("prune", {"size": 800}), ("fvt-init", {"tokenizer": tokenizers["spm"]})]
    result, report = run(source, *steps, evaluate={"domains": {"en": str(ENGLISH)}})
    base, last = report.stages[0].domains["en"], report.stages[2].domains["en"]
    for folder, figures in ((source, base), (result, last)):
        expected = truth.score(folder, DOCUMENTS)
        assert (figures["bits_per_byte"], figures["top1"]) == pytest.approx(expected, rel=1e-5)
    assert last["delta"] == pytest.approx(last["bits_per_byte"] - base["bits_per_byte"])
    assert last["interval"][0] < last["delta"] < last["interval"][1]


def test_a_later_stage_that_needs_shorter_windows_gives_them_to_all(
    run, tokenizers, tmp_path, monkeypatch
):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], "gpt2")
    seen, real = {}, scoring.predict

    def spy(decoder, windows):
        seen.setdefault(len(decoder.subject.vocabulary), []).extend(windows)
        return real(decoder, windows)

    monkeypatch.setattr(scoring, "predict", spy)
    steps = [("prune", {"size": 1450}), ("prune", {"size": 300})]
    result, report = run(source, *steps, evaluate={"domains": {"en": str(ENGLISH)}})
    windows = seen[300]
    assert "".join(windows) == "".join(DOCUMENTS)
    assert set(DOCUMENTS) & set(seen[1450]) - set(windows)
    for folder, stage in ((source, report.stages[0]), (result, report.stages[2])):
        expected = truth.score(folder, windows)[0]
        assert stage.domains["en"]["bits_per_byte"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_windows_cover_the_text_and_split_no_character(seed):
    text, size = "".join(tiny.random_texts(seed)), random.Random(seed).randint(16, 99)
    windows = list(cut(text, size))
    assert "".join(windows) == text
    assert all(size - 4 < len(window.encode()) <= size for window in windows[:-1])


def test_dropped_bytes_earn_no_credit(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["spm"])  # It loses a leading space.
    text = tmp_path / "text.jsonl"
    text.write_text(json.dumps({"text": " the river"}))
    _, report = run(source, evaluate={"domains": {"en": str(text)}})
    figures = report.stages[0].domains["en"]
    assert figures["bits_per_byte"] == pytest.approx(truth.score(source, ["the river"])[0])
    assert figures["dropped_bytes"] == 1
    assert "drops 1 bytes of en" in report.stages[0].messages[0]


def test_deltas_stream_as_documents_finish(run, llama):
    result, report = run(llama, ("prune", {"size": 500}), evaluate={})
    events = EventReader(result.parent).new_events()
    scores = [e for e in events if e.kind == "domain" and "scored" in e.figures]
    counts = [e.figures["scored"] for e in scores if (e.stage, e.domain) == (1, "english")]
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == len(DOCUMENTS)
    assert [event.stage for event in scores].index(1) < len(report.stages[0].domains)


def test_the_interval_is_paired_and_covers_the_truth():
    generator = np.random.default_rng(0)
    covered = 0
    for trial in range(200):
        size = generator.integers(200, 2000, 60).astype(float)
        base = size * generator.uniform(0.5, 3, 60)
        stage = base + size * generator.normal(0.05, 0.02, 60)
        low, high = paired_interval(np.c_[stage, size], np.c_[base, size], trial)
        assert high - low < 0.02  # Unpaired, it would be about 0.5.
        covered += low <= 0.05 <= high
    assert 180 <= covered <= 198
    assert paired_interval(np.ones((1, 2)), np.ones((1, 2)), 0) is None


def test_verdicts():
    assert verdict(0.05, (0.01, 0.09)) == "WORSE"
    assert verdict(-0.05, (-0.09, -0.01)) == "better"
    assert verdict(-0.0002, (-0.0003, -0.0001)) == verdict(0, (0, 0)) == "same"
    assert verdict(0.774, (-0.01, 1.5)) == verdict(0.0005, (-0.2, 0.2)) == "unclear"
    assert verdict(0.5, None) == "unclear"


@pytest.mark.parametrize("count", [2, 3, 5, 8, 20])
@pytest.mark.parametrize("noise", ["normal", "heavy tails", "by size"])
def test_false_verdicts_stay_within_five_percent_at_any_count(count, noise):
    generator, trials, false = np.random.default_rng(count), 1000, 0
    for trial in range(trials):
        size = generator.lognormal(6, 0.8, count)
        change = {
            "normal": generator.normal(0, 0.05, count),
            "heavy tails": 0.05 * generator.standard_t(3, count),
            "by size": generator.normal(0, 1, count) / size**0.5,
        }[noise]
        base = size * generator.uniform(0.5, 3, count)
        low, high = paired_interval(np.c_[base + size * change, size], np.c_[base, size], trial)
        false += not low <= 0 <= high
    assert false <= 64  # 5% of the trials, and two standard errors of this simulation.


@pytest.mark.parametrize("lengths", [[250, 30], [3, 250, 250], [1] * 500, [2, 2], [250]])
def test_a_domains_documents_come_from_every_file(tmp_path, lengths):
    for file, length in enumerate(lengths):
        (tmp_path / f"{file:03}.txt").write_text("\n\n".join(f"{file} {n}" for n in range(length)))
    (documents,) = read_texts(EvalSettings(domains={"a": tmp_path})).values()
    taken = Counter(int(document.split()[0]) for document in documents)
    assert len(documents) == min(200, sum(lengths))
    assert set(documents) == {f"{file} {n}" for file in taken for n in range(taken[file])}
    assert max(taken) >= len(lengths) - 3
    assert all(taken[f] >= min(n, 200 // len(lengths)) for f, n in enumerate(lengths))


@pytest.mark.parametrize(("name", "line_end"), [("a.py", "\r\n"), ("a.txt", "\n")])
def test_crlf_is_part_of_source_code_and_not_of_prose(run, llama, tmp_path, name, line_end):
    lines = ["def f(x):", "    return x", "print(f(1))"]
    (tmp_path / name).write_bytes("\r\n".join([*lines, ""]).encode())
    _, report = run(llama, evaluate={"domains": {"a": tmp_path / name}})
    expected, _ = truth.score(llama, [line_end.join(lines)])
    assert report.stages[0].domains["a"]["bits_per_byte"] == pytest.approx(expected, rel=1e-5)
    assert list(Corpus(tmp_path / name).running_text()) == [line_end.join([*lines, ""])]


def test_a_chat_is_scored_on_what_is_said(run, llama, tmp_path):
    turns = [("system", "Be brief. " * 30), ("user", "Where is the town?"), ("assistant", "Here.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": messages}))
    _, report = run(llama, evaluate={"domains": {"a": tmp_path / "a.jsonl"}})
    expected, _ = truth.score(llama, ["Where is the town?\nHere."])
    assert report.stages[0].domains["a"]["bits_per_byte"] == pytest.approx(expected, rel=1e-5)


def test_both_stages_divide_by_the_same_bytes_when_only_one_composes_accents(
    run, llama, tokenizers, tmp_path
):
    source = shutil.copytree(llama, tmp_path / "source")
    tiny.edit_json(source / "tokenizer.json", lambda t: t.update(normalizer={"type": "NFC"}))
    text = unicodedata.normalize("NFD", "Zażółć gęślą jaźń, coração é pão")
    (tmp_path / "a.txt").write_text(text)
    swap = ("fvt-init", {"tokenizer": tokenizers["llama3"]})
    result, report = run(source, swap, evaluate={"domains": {"a": tmp_path / "a.txt"}})
    for stage, folder in zip(report.stages, (source, result), strict=True):
        assert stage.domains["a"]["bits_per_byte"] == pytest.approx(truth.score(folder, [text])[0])
        assert stage.domains["a"]["dropped_bytes"] == 0


def test_a_model_that_drops_more_text_than_the_base_does_not_look_better(
    workbench, llama, tmp_path
):
    lossy = shutil.copytree(llama, tmp_path / "lossy")
    drop = {"type": "Replace", "pattern": {"Regex": "[aeiou]"}, "content": ""}
    tiny.edit_json(lossy / "tokenizer.json", lambda t: t.update(normalizer=drop))
    (tmp_path / "a.txt").write_text("the" + " aeiou" * 20)
    stages = json.loads(workbench("eval", llama, lossy, "--text", "a.txt", "--json").stdout)[
        "stages"
    ]
    assert stages[1]["domains"]["a"]["dropped_bytes"] == 101
    assert stages[1]["domains"]["a"]["delta"] > 0


def test_a_domain_that_meets_no_new_token_says_so(run, llama):
    words = {
        "words": ["zyzzyva", "不当得利", "H2O"],
        "gate": False,
        "init": "mean",
        "refine_tokens": 0,
    }
    for corpus, problem in ((None, "only after a space"), (tiny.CORPUS, "never has them")):
        step = ("add-words", words | {"corpus": corpus})
        _, report = run(llama, step, evaluate={"domains": {"en": ENGLISH}})
        rejected, idle, unmet = report.stages[1].messages
        assert rejected.startswith("Not added")
        assert "'H2O'" in rejected
        assert problem in idle
        assert "不当得利" in idle
        assert unmet.startswith("No new token occurs in en")
