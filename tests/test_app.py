import asyncio
import io
import os
import random
import signal

import pytest
from rich.console import Console
from textual.widgets import Input

import truth
from workbench.recipe.document import RecipeDocument
from workbench.tui.app import Workbench
from workbench.tui.draft import Draft
from workbench.tui.step_form import StepForm

SIZES = [(80, 24), (120, 36)]


@pytest.fixture(autouse=True)
def _work_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def screen(app):
    console = Console(file=io.StringIO(), width=app.size.width)
    console.print(app.screen._compositor)
    return console.file.getvalue()


async def until(pilot, condition):
    async with asyncio.timeout(180):
        while not condition():
            await pilot.pause(0.05)
    await pilot.pause()


async def press(pilot, *keys):
    for key in keys:
        await pilot.press(key)
        await pilot.pause()


async def submit(pilot, text):
    assert isinstance(pilot.app.focused, Input)
    pilot.app.focused.value = str(text)
    await press(pilot, "enter")


@pytest.mark.parametrize("size", SIZES)
async def test_from_a_model_to_a_saved_run_that_replays(
    registry, llama, tokenizers, workbench, size
):
    app = Workbench(registry, None)
    async with app.run_test(size=size) as pilot:
        await pilot.pause()
        await submit(pilot, "./nowhere")
        assert "Nothing is at" in screen(app)
        await submit(pilot, llama)
        await until(pilot, lambda: "1,503" in screen(app))

        await press(pilot, "a")
        assert all(name in screen(app) for name in ("prune", "fvt-init", "random-init"))
        await press(pilot, "down", "enter", "tab")
        await submit(pilot, "700")
        await press(pilot, "a", "down", "down", "enter")
        await submit(pilot, tokenizers["spm"])
        await press(pilot, "K", "s")
        await submit(pilot, "mine")
        await press(pilot, "r")
        assert app.running
        await until(pilot, lambda: not app.running)
        assert [stage.step for stage in app.report.stages] == ["base", "fvt-init", "prune"]
        assert f"{app.report.stages[2].domains['english']['delta']:+.3f}" in screen(app)
        assert "The model is in runs/" in screen(app)
    workbench("run", "mine.yaml", "--out", "again", "--no-eval")
    saved = app.job.folder / "model"
    assert truth.read_json(saved / "config.json")["vocab_size"] == 700
    assert truth.contents(saved) == truth.contents(saved.parents[2] / "again/model")


@pytest.mark.parametrize("size", SIZES)
async def test_editing_keeps_comments_and_odd_text(registry, recipe, size):
    app = Workbench(registry, Draft.open(str(recipe), registry))
    async with app.run_test(size=size) as pilot:
        await press(pilot, "j", "enter", "tab")
        await submit(pilot, "[/INST]")
        assert isinstance(app.screen, StepForm)
        assert "valid integer" in screen(app)
        app.focused.value = "600"
        await press(pilot, "tab", "tab", "tab")
        await submit(pilot, '[/INST], "a, b", 007, \x1b[31m')
        assert "[/INST]" in screen(app)
        await press(pilot, "enter")
        assert "\x1b" not in screen(app)
        await press(pilot, "enter", "q")
        assert "not saved" in screen(app)
        await press(pilot, "enter", "s", "enter")
    step = RecipeDocument.read(recipe).validate(registry).steps[0].step
    assert (step.size, step.keep) == (600, ["[/INST]", "a, b", "007", "\x1b[31m"])
    assert "# My recipe" in recipe.read_text()
    assert "# small" in recipe.read_text()


async def test_a_wrong_recipe_opens_and_runs_only_once_mended(registry, recipe):
    recipe.write_text(recipe.read_text().replace("use: prune", "use: prnue"))
    app = Workbench(registry, Draft.open(recipe.name, registry), run_at_once=True)
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.pause()
        assert "recipe.yaml:4" in screen(app)
        assert app.job is None
        await press(pilot, "j", "d")
        assert "recipe.yaml:4" not in screen(app)


async def test_saving_asks_before_it_replaces_another_file(registry, recipe, llama):
    before = recipe.read_text()
    async with Workbench(registry, Draft.open(str(llama), registry)).run_test() as pilot:
        await press(pilot, "s", "enter")
        assert "recipe.yaml exists" in screen(pilot.app)
        await press(pilot, "enter")
    assert recipe.read_text() == before


@pytest.mark.parametrize(("how", "shown"), [("stop", "Stopped."), ("kill", "Killed by signal 9")])
async def test_a_run_that_ends_early(registry, recipe, how, shown):
    app = Workbench(registry, Draft.open(str(recipe), registry), run_at_once=True)
    async with app.run_test() as pilot:
        await until(pilot, lambda: app.job and app.report.stages)
        if how == "stop":
            await press(pilot, "x")
        else:
            os.kill(app.job._process.pid, signal.SIGKILL)
        await until(pilot, lambda: not app.running)
        assert shown in screen(app)
    assert not (app.job.folder / "model").exists()


async def test_a_failure_before_the_first_event_is_shown(registry, tmp_path):
    app = Workbench(registry, Draft.open(str(tmp_path), registry), run_at_once=True)
    async with app.run_test(size=(200, 40)) as pilot:
        await until(pilot, lambda: app.job and not app.running)
        assert "config.json" in screen(app)


COMMENTED = """\
# top
model: a  # the model
steps:@
  # first
  - use: prune  # a step
    with:
      # an option
      size: 600  # small

  # second
  - {use: prune, with: {size: 500}, note: why}
  - use: prune
    # options
    with: {size: 400}
eval:
  documents: 2  # few
"""


@pytest.mark.parametrize("seed", range(40))
def test_any_edits_of_a_commented_recipe_save_what_they_mean(registry, recipe, seed):
    recipe.write_text(COMMENTED.replace("@", "  # all" * (seed % 2)))
    draft, sizes = Draft.open(str(recipe), registry), [600, 500, 400]
    generator = random.Random(seed)
    for size in range(1, 13):
        action = generator.choice(["delete", "delete", "move", "edit", "add"]) if sizes else "add"
        one, other = (generator.randrange(len(sizes) or 1) for _ in range(2))
        if action == "delete":
            draft.delete_step(one)
            del sizes[one]
        elif action == "move":
            draft.move_step(one, other)
            sizes[one], sizes[other] = sizes[other], sizes[one]
        else:
            if action == "add":
                draft.add_step("prune")
                one = len(sizes)
            draft.set_step(one, {"size": size}, generator.choice(["", "a: b"]))
            sizes[one : one + 1] = [size]
        draft.save(recipe)
        saved = RecipeDocument.read(recipe).validate(registry)
        assert ([entry.step.size for entry in saved.steps], saved.eval.documents) == (sizes, 2)
        assert all(comment in recipe.read_text() for comment in ("# top", "# the model", "# few"))
        assert not draft.unsaved


@pytest.mark.parametrize("index", range(3))
def test_editing_a_step_leaves_those_that_share_its_anchor(registry, recipe, index):
    steps = "[&s {use: prune, with: &o {size: 600}}, {use: prune, with: *o}, *s]"
    recipe.write_text(f"model: a\nsteps: {steps}")
    draft = Draft.open(str(recipe), registry)
    draft.set_step(index, {"size": 500}, "")
    sizes = [entry.step.size for entry in draft.validate().steps]
    assert sizes == [500 if place == index else 600 for place in range(3)]
