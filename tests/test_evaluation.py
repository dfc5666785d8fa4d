import json
import random

import numpy as np
import pytest

import tiny
import truth
from workbench import Corpus
from workbench.display.figures import verdict
from workbench.evaluation import scoring
from workbench.evaluation.bootstrap import paired_interval
from workbench.evaluation.texts import cut
from workbench.runs.folder import EventReader

ENGLISH = tiny.SAMPLE / "english.txt"
DOCUMENTS = list(Corpus(ENGLISH).documents())


@pytest.mark.parametrize("family", ["llama", "mistral", "phi", "gemma2", "gpt_neox"])
def test_scores_are_those_of_the_saved_model_in_stock_transformers(
    run, tokenizers, tmp_path, monkeypatch, family
):
    monkeypatch.setattr("workbench.forward.decoder._BLOCK_VALUES", {"cpu": 50_000})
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
    assert verdict(0.05, (-0.01, 0.09)) == verdict(-0.0002, (-0.0003, -0.0001)) == "same"
