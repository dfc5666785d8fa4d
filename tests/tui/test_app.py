"""The app's flows up to a run: starting, editing and running."""

import sys
from contextlib import nullcontext

import psutil
import pytest

import tiny
import truth
from driving import SIZES, add_step, enter_text, opened, press, screen, submit, until
from workbench.recipe.document import RecipeDocument
from workbench.tui.app import Workbench
from workbench.tui.screens.form import Form

both_sizes = pytest.mark.parametrize("size", SIZES)


@pytest.fixture(autouse=True)
def _work_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@both_sizes
async def test_from_nothing_to_a_saved_run_that_replays(
    registry, llama, tokenizers, workbench, size
):
    app = Workbench(registry, None)
    async with app.run_test(size=size) as pilot:
        await until(pilot, "Bundled recipes")
        await submit(pilot, "./nowhere")
        assert "Nothing is at" in screen(app)
        await enter_text(pilot, str(llama)[:-2])
        await press(pilot, "tab", "enter")
        await until(pilot, "1,503")

        await add_step(pilot, "prune")
        await press(pilot, "tab")
        await submit(pilot, "700")
        await add_step(pilot, "fvt-init")
        await submit(pilot, tokenizers["spm"])
        await press(pilot, "K", "s")
        await submit(pilot, "mine")
        await press(pilot, "r")
        assert "safe to disconnect" in screen(app)
        await until(pilot, "Done. Saved in runs/")
        stages = app.work.report.stages
        assert [stage.step for stage in stages] == ["base", "fvt-init", "prune"]
        assert f"{stages[2].domains['english']['delta']:+.3f}" in screen(app)
    workbench("cache", "--clear")
    workbench("run", "mine.yaml", "--out", "again", "--no-eval")
    saved = app.work.run.folder / "model"
    assert truth.read_json(saved / "config.json")["vocab_size"] == 700
    assert truth.contents(saved) == truth.contents(saved.parents[2] / "again/model")


@both_sizes
async def test_editing_keeps_comments_and_odd_text(registry, recipe, size):
    app = opened(recipe, registry)
    async with app.run_test(size=size) as pilot:
        await press(pilot, "j", "enter", "tab")
        await enter_text(pilot, "[/INST]")
        await until(pilot, "valid integer")
        await press(pilot, "enter")
        assert isinstance(app.screen, Form)
        await enter_text(pilot, "600")
        await press(pilot, "tab", "tab", "tab")
        await submit(pilot, '[/INST], "a, b", 007, \x1b[31m')
        assert "[/INST]" in screen(app)
        await press(pilot, "enter")
        assert "\x1b" not in screen(app)
        await press(pilot, "enter", "space")
        assert "disabled" in screen(app)
        await press(pilot, "d", "u", "u", "U", "space", "s", "enter")
    step = RecipeDocument.read(recipe).validate(registry).steps[0].step
    assert (step.size, step.keep) == (600, ["[/INST]", "a, b", "007", "\x1b[31m"])
    assert "# My recipe" in recipe.read_text()
    assert "# small" in recipe.read_text()


@both_sizes
async def test_editing_the_evaluation(registry, recipe, tmp_path, size):
    (tmp_path / "held-out.txt").write_text("Some text.")
    app = opened(recipe, registry)
    async with app.run_test(size=size) as pilot:
        await press(pilot, "j", "j", "enter")
        await submit(pilot, "7")
        await press(pilot, "n", "h", "e", "tab", "enter", "n")
        await submit(pilot, "held-out.txt")
        assert list(app.work.draft.domains) == ["held-out", "held-out-2"]
        await press(pilot, "d", "enter", "tab", "tab")
        await submit(pilot, "[b]中文")
        assert "[b]中文" in screen(app)
    settings = app.work.draft.validate().eval
    assert (settings.documents, list(settings.domains)) == (7, ["[b]中文"])


@both_sizes
async def test_a_draft_outlives_the_app(registry, recipe, size):
    async with opened(recipe, registry).run_test(size=size) as pilot:
        await press(pilot, "j", "space")
    assert "enabled" not in recipe.read_text()
    async with Workbench(registry, None).run_test(size=size) as pilot:
        await until(pilot, "recipe.yaml  not saved")
        await press(pilot, "enter")
        assert "disabled" in screen(pilot.app)
    recipe.write_text(recipe.read_text().replace("700", "650"))
    async with opened(recipe, registry).run_test(size=size) as pilot:
        await until(pilot, "size=650")
        await press(pilot, "u")
        assert "disabled" in screen(pilot.app)


@both_sizes
async def test_the_external_editor_loses_no_text(registry, recipe, monkeypatch, tmp_path, size):
    script = tmp_path / "editor.py"
    script.write_text(
        "import pathlib, sys\nfile = pathlib.Path(sys.argv[1])\ntext = file.read_text()\n"
        "file.write_text(text.replace('[[', '') if '[[' in text else text.replace('700', '[[555'))"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} {script}")
    monkeypatch.setattr(Workbench, "suspend", lambda _: nullcontext())
    async with opened(recipe, registry).run_test(size=size, notifications=True) as pilot:
        await press(pilot, "e")
        await until(pilot, "not valid YAML")
        await press(pilot, "e")
        assert "size=555" in screen(pilot.app)


@both_sizes
async def test_help_and_the_palette(registry, recipe, size):
    async with opened(recipe, registry).run_test(size=size) as pilot:
        await press(pilot, "question_mark")
        assert "Edit the recipe in $EDITOR" in screen(pilot.app)
        await press(pilot, "escape", "j", "colon")
        await enter_text(pilot, "disable or")
        await until(pilot, "key: space")
        await press(pilot, "down", "enter")
        await until(pilot, "disabled")


@both_sizes
async def test_choosing_a_size_on_the_curve(registry, recipe, llama, run, size):
    app = opened(recipe, registry)
    async with app.run_test(size=size) as pilot:
        await press(pilot, "j", "z")
        await until(pilot, lambda: "saves" in (shown := screen(app)) and "sizes)" not in shown)
        await press(pilot, "left", "left")
        shown = screen(app).replace("\xa0", " ")
        await press(pilot, "enter")
    chosen = app.work.draft.steps[0]["with"]["size"]
    assert chosen < 700
    result, _ = run(llama, ("prune", {"size": chosen}))
    documents = (tiny.SAMPLE / "english.txt").read_text().split("\n\n")[:2]
    before, after = (
        sum(map(len, truth.pieces(truth.tokenizer_file(m), documents))) for m in (llama, result)
    )
    assert f"size {chosen}" in shown
    assert f"english {after / before - 1:+.1%}" in shown


async def test_a_bundled_recipe_opens_as_a_copy(registry):
    async with Workbench(registry, None).run_test() as pilot:
        await until(pilot, "Bundled recipes")
        await enter_text(pilot, "demo")
        await press(pilot, "down", "enter")
        assert (pilot.app.work.draft.document.path, pilot.app.work.problem) == (None, None)


async def test_a_wrong_recipe_opens_and_runs_only_once_mended(registry, recipe):
    recipe.write_text(recipe.read_text().replace("use: prune", "use: prnue"))
    app = opened(recipe.name, registry, run_at_once=True)
    async with app.run_test(size=(200, 36)) as pilot:
        await until(pilot, "recipe.yaml:4")
        assert app.work.run is None
        await press(pilot, "j", "d")
        assert "recipe.yaml:4" not in screen(app)


async def test_saving_asks_before_it_replaces_what_another_wrote(registry, recipe, llama):
    before = recipe.read_text()
    async with opened(llama, registry).run_test() as pilot:
        await press(pilot, "s", "enter")
        assert "recipe.yaml exists" in screen(pilot.app)
        await press(pilot, "enter")
    async with opened(recipe, registry).run_test() as pilot:
        recipe.write_text(before := before + "seed: 3\n")
        await press(pilot, "s", "enter")
        assert "has changed since" in screen(pilot.app)
    assert recipe.read_text() == before


@pytest.mark.parametrize(("how", "size"), [("stop", SIZES[0]), ("kill", SIZES[1])])
async def test_a_run_that_ends_early(registry, recipe, how, size):
    app = opened(recipe, registry, run_at_once=True)
    async with app.run_test(size=size) as pilot:
        await until(pilot, lambda: app.work.run and app.work.report.stages)
        process = psutil.Process(truth.read_json(app.work.run.folder / ".process")["pid"])
        await press(pilot, "x") if how == "stop" else process.kill()
        await until(pilot, "Stopped." if how == "stop" else "The run died")
        await until(pilot, lambda: not process.is_running())
        await press(pilot, "5")
        await until(pilot, "base: working")
    assert not (app.work.run.folder / "model").exists()


async def test_a_failure_before_the_first_event_is_shown(registry, tmp_path):
    app = opened(tmp_path, registry, run_at_once=True)
    async with app.run_test(size=(200, 40)) as pilot:
        await until(pilot, "The run failed")
        await until(pilot, "config.json")


async def test_a_search_opens_its_first_match_and_the_cursor_shows_without_colour(registry):
    app = Workbench(registry, None)
    async with app.run_test() as pilot:
        await until(pilot, "Bundled recipes")
        await submit(pilot, "4bi")
        await until(pilot, "export-gguf")
        await press(pilot, "j")
        lines = [app.recipe_list.render_line(y) for y in range(3)]
        assert [all(part.style.reverse for part in line) for line in lines] == [False, True, False]


async def test_choices_are_picked_with_arrows_and_enter_accepts_the_form(registry, llama):
    app = opened(llama, registry)
    async with app.run_test() as pilot:
        await add_step(pilot, "export-gguf")
        await press(pilot, "right", "enter")
        assert app.work.draft.steps == [{"use": "export-gguf", "with": {"type": "q4_0"}}]
