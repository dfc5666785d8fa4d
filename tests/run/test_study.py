"""Variants, seeds, group ratios, limits and the reports."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import tiny
import truth
from driving import SIZES, opened, press, screen, until
from workbench import WorkbenchError
from workbench.common.errors import UsageError
from workbench.evaluation.bootstrap import group_ratio
from workbench.recipe.document import RecipeDocument, to_yaml
from workbench.run.folder import check_folder

GROUPS = {"english": "prose", "polish": "prose", "python": "formal"}
SCORED = {
    "documents": 3,
    "domains": {n: {"text": str(tiny.SAMPLE / f"{n}.txt"), "group": g} for n, g in GROUPS.items()},
    "ratios": [{"of": "formal", "over": "prose", "threshold": 1.15}],
}
PRUNE = ("prune", {"size": 900})


@pytest.fixture
def variants(tokenizers):
    target = {"tokenizer": str(tokenizers["spm"])}
    fvt = {"use": "fvt-init", "with": target}
    return {
        "smaller": [fvt, {"use": "prune", "with": {"size": 700}}],
        "fvt": [fvt],
        "random": [{"use": "random-init", "with": target}],
    }


def test_each_variant_equals_its_own_run(run, llama, variants, monkeypatch, tmp_path):
    folder, report = run(llama, PRUNE, variants=variants, seeds=[3, 4], evaluate=SCORED)
    labels = ["base", "prune", "fvt", "smaller", "random seed 3", "random seed 4"]
    assert [stage.label for stage in report.stages] == labels
    assert [stage.parent for stage in report.stages] == [0, 0, 1, 2, 1, 1]
    assert report.outputs == ["model-smaller", "model-fvt", "model-random"]
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "empty"))
    for name, number in (("smaller", 3), ("random", 4)):
        steps = [(step["use"], step["with"]) for step in variants[name]]
        alone, own = run(llama, PRUNE, *steps, seed=3, evaluate=SCORED)
        assert truth.contents(alone) == truth.contents(folder.with_name(f"model-{name}"))
        for key in ("delta", "step_delta"):
            wanted = own.stages[-1].domains["polish"][key]
            assert report.stages[number].domains["polish"][key] == pytest.approx(wanted, abs=1e-5)
    deltas = [{n: own["delta"] for n, own in s.domains.items()} for s in report.stages[4:]]
    assert deltas[0] != deltas[1]
    ratio = report.stages[4].ratios["formal / prose"]["ratio"]
    assert ratio == pytest.approx(
        2 * deltas[0]["python"] / (deltas[0]["english"] + deltas[0]["polish"])
    )
    mean = (deltas[0]["python"] + deltas[1]["python"]) / 2
    assert f"{mean:+.3f} ±" in folder.with_name("report.md").read_text().split("over seeds")[1]
    with pytest.raises(UsageError, match="would write to the source"):
        check_folder(folder.parent, folder.with_name("model-fvt"), force=True)


def test_force_replaces_a_study_also_after_a_kill_in_the_last_moves(workbench, recipe, tmp_path):
    recipe.write_text(recipe.read_text() + "variants: {a: [], 12: [{use: drop-parts}]}")
    command, out = ("run", recipe, "--no-eval", "--out", "out"), tmp_path / "out"
    workbench(*command)
    names = sorted(path.name for path in out.iterdir())
    workbench(*command, "--force", "--set", "variants.12.0.note=b")
    assert sorted(path.name for path in out.iterdir()) == names
    (out / ".replacement").mkdir()
    for name in ("model-12", "events.jsonl"):
        (out / name).rename(out / ".replacement" / name)
    (out / "events.jsonl").touch()
    (out / ".replacement/.written.json").write_bytes((out / ".written.json").read_bytes())
    assert "holds a finished run" in workbench(*command, code=2).stderr
    assert sorted(path.name for path in out.iterdir()) == names


def test_evaluation_lines_in_a_corpus_are_found_wherever_documents_are_cut(run, llama, tmp_path):
    lines = [f"{number} {'word ' * 25}" for number in range(90)]
    (tmp_path / "all.txt").write_text("\n".join(lines))
    (tmp_path / "end.txt").write_text("\n".join(lines[70:]))
    step = ("prune", {"corpus": str(tmp_path / "all.txt")})
    _, report = run(llama, step, evaluate={"domains": {"end": str(tmp_path / "end.txt")}})
    assert "Evaluation text occurs in 2 of its corpus's documents" in report.stages[1].messages[0]


def domain(generator, delta, count=40):
    base = np.column_stack([generator.normal(200, 20, count), np.full(count, 100.0)])
    damage = generator.normal(100 * delta, 15, count)
    return base + np.column_stack([damage, np.zeros(count)]), base


def test_ratio_intervals_cover_the_true_ratio():
    generator, covered = np.random.default_rng(0), 0
    for seed in range(100):
        above, below = [domain(generator, 0.6)], [domain(generator, 0.3), domain(generator, 0.5)]
        low, high = group_ratio(above, below, 1, seed)["interval"]
        covered += low < 1.5 < high
    assert 88 <= covered <= 99
    verdicts = [group_ratio(above, below, t, 0)["verdict"] for t in (1, (low + high) / 2, 2)]
    assert verdicts == ["above", "unclear", "below"]
    opposed = [below[0], below[0][::-1]]
    assert group_ratio(above, opposed, 1, 0)["verdict"] == "undefined"


def test_limits_fail_the_run_and_save_nothing(workbench, recipe, tmp_path):
    recipe.write_text(recipe.read_text() + "limits: {delta: -9, file_mb: 0.01}\n")
    done = workbench("run", recipe, "--out", "out", code=1)
    assert re.search(r"prune: the delta on polish is \S+, above -9", done.stderr)
    assert re.search(r"prune: the size is \S+ MB, above 0.01", done.stderr)
    assert not (tmp_path / "out/model").exists()
    assert json.loads((tmp_path / "out/report.json").read_text())["outcome"] == "failed"
    assert "needs scores" in workbench("run", recipe, "--no-eval", code=2).stderr


def test_limits_by_domain(run, llama):
    _, report = run(llama, PRUNE, evaluate=SCORED)
    delta = report.stages[1].domains["python"]["delta"]
    run(llama, PRUNE, evaluate=SCORED, limits={"delta": {"python": delta + 1e-3}})
    limits = {"delta": {"python": delta - 1e-3}}
    _, report = run(llama, PRUNE, evaluate=SCORED, limits=limits, outcome="failed")
    assert report.error.count("the delta on") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants:\n  ../x: []", r"r.yaml:3: variants.../x: A variant names a folder"),
        ("variants:\n  a:\n    - use: prune\n      with: {siz: 3}", r":5: .*Did you mean 'size'"),
        ("eval:\n  ratios: [{of: a, over: b}]", r":3: .*No domain has the group 'a'"),
        ("limits: {delta: {pl: 1}}", r":2: limits: eval has no domain 'pl'"),
        ("limits: {delta: big}", r":2: limits.delta: Input should be a valid number"),
        ("limits: {filemb: 1}", r"Did you mean 'file_mb'"),
        ("seeds: [-1]", r":2: seeds.0"),
    ],
)
def test_mistakes_in_a_study(registry, tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        RecipeDocument.parse(f"model: a/b\n{text}", tmp_path / "r.yaml").validate(registry)


def test_a_variant_that_cannot_finish_fails_before_any_runs(run, llama, variants):
    variants["random"][0]["with"] = variants["fvt"][0]["with"] | {"rows": 5}
    with pytest.raises(WorkbenchError, match=r"Step 1 \(random-init\) of random: rows is 5"):
        run(llama, variants=variants)


def test_the_page_has_plots_fetches_nothing_and_keeps_text_as_text(run, llama):
    odd = '<script src="x">\x1b&amp;'
    evaluate = {"documents": 2, "domains": {odd: str(tiny.SAMPLE / "polish.txt")}}
    heal = ("heal", {"corpus": str(tiny.CORPUS), "tokens": 2000, "rehearse": False})
    folder, report = run(llama, heal, evaluate=evaluate)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(folder.with_name("report.html").read_text())
    assert {"svg", "line", "polyline"} <= {name for name, _ in tags}
    assert not [tag for tag in tags if tag[0] == "script" or {"src", "href"} & dict(tag[1]).keys()]
    assert odd.replace("\x1b", "\\x1b") in texts
    assert f"{report.stages[1].domains[odd]['bits_per_byte']:.3f}" in "".join(texts)


def test_the_published_study_is_valid_with_its_nine_files(registry, tmp_path):
    text = (tiny.ROOT / "recipes/own-text/init-damage-published.yaml").read_text()
    for name in re.findall(r"text: (\S+jsonl)", text):
        (tmp_path / name).write_text('{"text": "a"}')
    recipe = RecipeDocument.parse(text, tmp_path / "r.yaml").validate(registry)
    assert [domain.group for domain in recipe.eval.domains.values()].count("formal") == 3
    assert len(recipe.eval.domains) == 9


@pytest.mark.parametrize("size", SIZES)
async def test_a_study_in_the_app(llama, variants, registry, tmp_path, monkeypatch, size):
    monkeypatch.chdir(tmp_path)
    data = {"model": str(llama), "variants": variants, "eval": SCORED}
    (tmp_path / "study.yaml").write_text(to_yaml(data))
    app = opened("study.yaml", registry, run_at_once=True)
    async with app.run_test(size=size) as pilot:
        await until(pilot, "Done.")
        assert re.search(r"├ smaller fvt-init, prune +done", screen(app))
        assert re.search(r"base +fvt +smaller +random|\d more: .*base .*random", screen(app))
        await press(pilot, "left_square_bracket", "2")
        await until(pilot, "smaller: ")
