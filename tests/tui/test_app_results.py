"""The app's flows after a run, on tokens and text that tend to break terminals."""

import json
import re
import shutil

import pytest
import torch
from tokenizers import Tokenizer

import tiny
import truth
from driving import SIZES, enter_text, opened, press, screen, submit, until
from workbench import run_steps
from workbench.plugin.registry import Registry
from workbench.recipe.document import RecipeDocument
from workbench.report.display.text import visible
from workbench.run import runner
from workbench.run.plan import prepare

pytestmark = pytest.mark.parametrize("size", SIZES)

ODD = "a [/INST] \x1b[31m العربية 中文 😀"


@pytest.fixture(scope="module")
def place(tmp_path_factory, tokenizers):
    """A folder with two finished runs, and their cache."""
    place = tmp_path_factory.mktemp("place")
    shutil.copytree(tokenizers["bytes"], place / "tokenizer")
    tokenizer = Tokenizer.from_file(str(place / "tokenizer/tokenizer.json"))
    tokenizer.add_tokens(["[/INST]"])
    tokenizer.save(str(place / "tokenizer/tokenizer.json"))
    model = tiny.model(place / "model", place / "tokenizer")
    documents = [ODD, *tiny.texts(tiny.SAMPLE)[0].split("\n\n")[:2]]
    (place / "odd.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in documents))
    words = {"words": ["العربية", "中文", "[b]"], "gate": False, "init": "mean", "refine_tokens": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(place / "cache"))
        for name, tokens in (("first", 700), ("second", 900)):
            prune = {"corpus": str(tiny.CORPUS), "size": tokens}
            steps = [{"use": "prune", "with": prune}, {"use": "add-words", "with": words}]
            evaluate = {"domains": {"[/odd]": str(place / "odd.jsonl")}}
            document = RecipeDocument({"model": str(model), "steps": steps, "eval": evaluate})
            plan = prepare(document.validate(Registry.installed()), evaluate=True, listener=id)
            runner.execute(plan, place / "runs" / name, force=False, listener=id)
    return place


@pytest.fixture
def app(place, registry, monkeypatch):
    monkeypatch.chdir(place)
    monkeypatch.setenv("WORKBENCH_CACHE", str(place / "cache"))
    return opened("runs/first", registry)


async def test_results_and_the_worst_hit_documents(app, size):
    async with app.run_test(size=size) as pilot:
        figures = app.work.report.stages[2].domains["[/odd]"]
        await until(pilot, "add-words against base")
        assert f"{figures['delta']:+.3f}" in screen(app)
        await press(pilot, "b")
        assert "add-words against prune" in screen(app)
        assert f"{figures['step_delta']:+z.3f}" in screen(app)
        await press(pilot, "left_square_bracket", "1", "j", "j", "j", "enter")
        assert "[/odd]: prune against base" in screen(app)
        shown = screen(app)
        await press(pilot, "end")
        shown += screen(app)
        assert r"a [/INST] \x1b[31m العربية 中文" in shown


async def test_browsing_the_vocabulary(app, size, place):
    base, last = (
        truth.tokenizer_file(place / f).get_vocab() for f in ("model", "runs/first/model")
    )
    async with app.run_test(size=size) as pilot:
        await press(pilot, "2")
        await until(pilot, f"{len(base | last):,} tokens")
        await press(pilot, "f", "f")
        await until(pilot, f"{len(base.keys() - last.keys()):,} dropped tokens")
        await press(pilot, "G")
        final = max(base.keys() - last.keys(), key=base.get)
        await until(pilot, f"{base[final]:,} dropped")
        await press(pilot, "f", "w")
        await until(pilot, "Arabic")
        await press(pilot, "escape", "h")
        await until(pilot, "by length in bytes")
        await press(pilot, "escape", "f", "slash")
        for query, shown in [
            ("inst", "[/INST]"),
            ("\x1b", r"\x1b"),
            (r"\xe4", "‹E4›"),
            ("中文", "·中文"),
        ]:
            await enter_text(pilot, query.replace("\x1b", f"#{last['ě']}"))
            await until(pilot, shown)
        await press(pilot, "enter", "enter")
        await until(pilot, "merge tree")
        assert "·|‹E4›‹B8›|‹AD›" in screen(app)


async def test_each_words_verdict(app, size):
    async with app.run_test(size=size) as pilot:
        await press(pilot, "3")
        await until(pilot, "3 of 3 rows")
        assert "العربية" in screen(app)
        await press(pilot, "slash")
        await submit(pilot, "rejected")
        await press(pilot, "enter")
        assert "[b]" in screen(app)
        assert "split by the pre-tokenizer" in screen(app)


async def test_trying_text_and_generating_from_both_models(app, size, place):
    result = place / "runs/first/model"
    async with app.run_test(size=size) as pilot:
        await press(pilot, "4")
        await enter_text(pilot, "[/INST] 中文")
        await until(pilot, "[/INST]|·中文")
        assert "·|‹E4›|‹B8›" in screen(app)
        await submit(pilot, tiny.CHAT[0]["content"])
        await until(pilot, lambda: not app.query_one("TryIt")._busy)
        written = [str(box.content) for box in app.query(".answer")]
    for text, folder in zip(written, (place / "model", result), strict=True):
        tokenizer = truth.stock_tokenizer(folder)
        prompt = tokenizer.apply_chat_template(tiny.CHAT, add_generation_prompt=True)["input_ids"]
        ids = truth.stock_model(folder).generate(torch.tensor([prompt]), max_new_tokens=96)[
            0, len(prompt) :
        ]
        assert text == visible(tokenizer.decode(ids).removesuffix("<|end|>"))


async def test_comparing_two_runs(app, size):
    async with app.run_test(size=size) as pilot:
        await press(pilot, "c", "enter")
        assert re.search(r"prune: where the recipes differ.*\n.*size +700 +900", screen(app))


async def test_a_run_opens_without_its_cache(app, size, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    async with app.run_test(size=size) as pilot:
        await press(pilot, "2", "f", "f", "f")
        await until(pilot, f"{app.work.report.stages[2].stats['new_tokens']} new tokens")
        await press(pilot, "left_square_bracket")
        await until(pilot, "no longer in the cache")


async def test_an_export_answers_with_the_weights_of_its_file(registry, llama, tmp_path, size):
    report = run_steps(
        llama, ("export-gguf", {"type": "q4_0"}), out=tmp_path / "run", evaluate=False
    )
    app = opened(tmp_path / "run", registry)
    async with app.run_test(size=size) as pilot:
        await press(pilot, "4")
        await submit(pilot, tiny.CHAT[0]["content"])
        await until(pilot, lambda: not app.query_one("TryIt")._busy)
        unquantized, quantized = (str(box.content) for box in app.query(".answer"))
    model = truth.stock_model(tmp_path / "run", gguf_file=report.files[0])
    tokenizer = truth.stock_tokenizer(llama)
    prompt = tokenizer.apply_chat_template(tiny.CHAT, add_generation_prompt=True)["input_ids"]
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=96)[0, len(prompt) :]
    assert quantized == visible(tokenizer.decode(ids).removesuffix("<|end|>")) != unquantized


@pytest.mark.parametrize("signs", [(-1, -1), (-1, 1), (0, 0)])
async def test_every_screen_draws_at_any_size_with_any_sign(
    place, registry, tmp_path, monkeypatch, size, signs
):
    monkeypatch.setenv("WORKBENCH_CACHE", str(place / "cache"))
    run = shutil.copytree(place / "runs/first", tmp_path / "run")
    events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    for event in [event for event in events if "delta" in event.get("figures", ())]:
        delta = signs[event["stage"] - 1] / 3
        event["figures"] |= {"delta": delta, "interval": [delta * 0.9] * 2}
    (run / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    app = opened(run, registry)
    async with app.run_test(size=size) as pilot:
        await until(pilot, {-1: "better", 1: "WORSE", 0: "same"}[signs[1]])
        for keys in (
            ["1"],
            ["b", "left_square_bracket"],
            ["2"],
            ["3"],
            ["5"],
            ["1", "question_mark"],
        ):
            await press(pilot, *keys)
            for small in ((size[0] // 3, size[1] // 3), (4, 2), size):
                await pilot.resize_terminal(*small)
                await pilot.pause()
                assert screen(app)
