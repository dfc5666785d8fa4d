"""Working the app through Textual's pilot."""

import asyncio
import io

from rich.console import Console
from textual.widgets import Input

from workbench.tui.app import Workbench
from workbench.tui.work import Work

SIZES = [(80, 24), (120, 36)]


def opened(target, registry, **options):
    return Workbench(registry, Work.open(str(target), registry), **options)


def screen(app):
    console = Console(file=io.StringIO(), width=app.size.width)
    console.print(app.screen._compositor)
    return console.file.getvalue()


async def until(pilot, condition):
    """`condition` is a function, or text that must come onto the screen."""
    holds = condition if callable(condition) else lambda: condition in screen(pilot.app)
    try:
        async with asyncio.timeout(120):
            while not holds():
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise AssertionError(f"{condition} did not come:\n{screen(pilot.app)}") from None
    await pilot.pause()


async def press(pilot, *keys):
    for key in keys:
        await pilot.press(key)
        await pilot.pause()


async def enter_text(pilot, text):
    assert isinstance(pilot.app.focused, Input)
    pilot.app.focused.value = str(text)
    await pilot.pause()


async def submit(pilot, text):
    await enter_text(pilot, text)
    await press(pilot, "enter")


async def add_step(pilot, name):
    await press(pilot, "a", *["down"] * list(pilot.app.registry.steps).index(name))
    assert name in screen(pilot.app)
    await press(pilot, "enter")
