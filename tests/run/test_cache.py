"""Cached steps and scores: when they are used, and that they change nothing."""

import json
import os

import pytest
import torch

import tiny
import truth
from plugin_sources import documented, install
from workbench.common import cache
from workbench.evaluation import scoring
from workbench.run.follow import Follower

WORDS = {"words": ["čaj"], "gate": False, "init": "mean", "refine_tokens": 0, "untie": True}


def cached(report):
    return [stage.cached for stage in report.stages[1:]]


def figures(report):
    return [stage.model_dump(exclude={"seconds", "cached"}) for stage in report.stages]


def test_changing_the_last_step_runs_and_scores_only_that(run, tokenizers, tmp_path, monkeypatch):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"], dtype=torch.bfloat16, padding=5)
    steps = [("fvt-init", {"tokenizer": tokenizers["spm"]}), ("add-words", WORDS)]
    evaluate = {"documents": 2}
    run(source, *steps, ("prune", {"size": 800}), evaluate=evaluate)
    scored, real = set(), scoring.predict
    monkeypatch.setattr(scoring, "predict", lambda d, w: scored.add(d.subject.rows) or real(d, w))
    result, report = run(source, *steps, ("prune", {"size": 600}), evaluate=evaluate)
    assert (cached(report), scored) == ([True, True, False], {600})

    cache.clear()
    afresh, expected = run(source, *steps, ("prune", {"size": 600}), evaluate=evaluate)
    assert not any(cached(expected))
    assert figures(report) == figures(expected)
    assert truth.contents(result) == truth.contents(afresh)


def test_changed_files_and_seeds_are_noticed(run, tokenizers, tmp_path):
    source = tiny.model(tmp_path / "source", tokenizers["bytes"])
    (text := tmp_path / "corpus/a.txt").parent.mkdir()
    text.write_text("the river")
    step = ("prune", {"corpus": str(text.parent)})
    assert [cached(run(source, step)[1]) for _ in range(2)] == [[False], [True]]
    dates = text.stat()
    text.write_text("the water")
    os.utime(text, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert cached(run(source, step)[1]) == [False]
    text.with_name("b.txt").write_text("more")
    assert cached(run(source, step)[1]) == [False]
    tiny.edit_json(source / "config.json", lambda config: config.update(rms_norm_eps=0.1))
    assert cached(run(source, step)[1]) == [False]
    drawn = ("random-init", {"tokenizer": str(source)})
    assert cached(run(source, step, drawn)[1]) == [True, False]
    assert cached(run(source, step, drawn, seed=1)[1]) == [True, False]


def test_another_version_of_a_plugin_runs_again(workbench, llama, tmp_path):
    example = documented("plugins.md")
    environment = install(tmp_path / "site", good=example)

    def was_cached():
        recipe = f"model: {llama}\nsteps: [{{use: drop-long}}]"
        done = workbench("run", "-", "--no-eval", "--json", input=recipe, env=environment)
        return json.loads(done.stdout)["stages"][1]["cached"]

    assert [was_cached(), was_cached()] == [False, True]
    (tmp_path / "site/extra-1.0.dist-info/METADATA").write_text("Name: extra\nVersion: 1.1\n")
    assert not was_cached()


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_entry_is_computed_again(run, llama, damage):
    first, expected = run(llama, ("prune", {"size": 700}), evaluate={"documents": 2})
    for file in cache.cache_folder().rglob("*.npz"):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    again, report = run(llama, ("prune", {"size": 700}), evaluate={"documents": 2})
    assert cached(report) == [False]
    assert (figures(report), truth.contents(again)) == (figures(expected), truth.contents(first))


def test_the_cap_drops_what_was_used_longest_ago(run, llama, monkeypatch, workbench):
    run(llama, ("prune", {"size": 700}))
    cap = 2.5 * cache.used_bytes()
    monkeypatch.setenv("WORKBENCH_CACHE_GB", str(cap / 1e9))
    hits = [cached(run(llama, ("prune", {"size": n}))[1])[0] for n in (701, 700, 702, 700, 701)]
    assert hits == [False, True, False, True, False]
    assert 0 < json.loads(workbench("cache", "--json").stdout)["bytes"] <= cap
    assert json.loads(workbench("cache", "--clear", "--json").stdout)["bytes"] == 0


def test_the_loss_on_a_document_adds_up_to_its_change(run, llama):
    evaluate = {"domains": {"en": str(tiny.SAMPLE / "english.txt")}}
    result, _ = run(llama, ("prune", {"size": 400}), evaluate=evaluate)
    documents = Follower(result.parent).report.stages[1].worst["en", 0]
    changes = [document.after - document.before for document in documents]
    assert changes == sorted(changes, reverse=True)
    text = "".join(part for part, _ in documents[0].parts)
    expected = truth.score(result, [text])[0] - truth.score(llama, [text])[0]
    gained = sum(bits for _, bits in documents[0].parts) / len(text.encode())
    assert (changes[0], gained) == pytest.approx((expected, expected), abs=1e-3)
