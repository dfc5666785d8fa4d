"""`.ci/wheel` runs this where only the wheel and two plugins are installed."""

import asyncio
import subprocess
import sys
from pathlib import Path

import workbench
from workbench.plugin.registry import Registry
from workbench.recipe.bundled import bundled_recipes
from workbench.tui.app import Workbench
from workbench.tui.screens.form import Form
from workbench.tui.work import Work

RECIPES = {path.stem: path for path in bundled_recipes()}


def test_a_bundled_recipe_runs_through_to_a_gguf(tmp_path):
    assert Path(workbench.__file__).is_relative_to(sys.prefix)
    assert Path(workbench.__file__).with_name("py.typed").exists()
    shorter = ["--set", "eval.documents=1", "--set", "steps.1.with.tokens=500"]
    subprocess.run(["workbench", "run", "en-pt-4bit", *shorter, "--out", tmp_path], check=True)
    (file,) = tmp_path.glob("*.gguf")
    tokenize = ["llama-tokenize", "--model", file, "--prompt", "Bom dia", "--log-disable"]
    assert "dia" in subprocess.check_output(tokenize, text=True)


def test_the_app_opens_and_a_new_step_has_its_form():
    async def fields():
        registry = Registry.installed()
        app = Workbench(registry, Work.open(str(RECIPES["demo"]), registry))
        async with app.run_test(size=(120, 36)) as pilot:
            await pilot.pause()
            await pilot.press("a", *["down"] * list(registry.steps).index("my-step"), "enter")
            await pilot.pause()
            assert isinstance(app.screen, Form)
            return [field.name for field in app.screen.query("Field")]

    assert asyncio.run(fields()) == ["longest", "note"]
