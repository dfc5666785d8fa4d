"""Run a bundled recipe in the app, and save a picture of the result as `screenshot.svg`."""

import asyncio
import os
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.plugin.registry import Registry
from workbench.tui.app import Workbench
from workbench.tui.work import Work

DOCS = Path(__file__).resolve().parent


async def picture() -> str:
    registry = Registry.installed()
    work = Work.open(str(DOCS.parent / "recipes/en-pt-4bit.yaml"), registry)
    app = Workbench(registry, work, run_at_once=True)
    async with app.run_test(size=(132, 32)) as pilot:
        while work.running:
            await pilot.pause(1)
        if work.report.outcome != "done":
            raise SystemExit(work.problem or work.report.error)
        await pilot.press("1")
        return app.export_screenshot(title="workbench", simplify=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ.pop("NO_COLOR", None)
        os.environ.update(XDG_STATE_HOME=folder, WORKBENCH_CACHE=folder, COLORTERM="truecolor")
        svg = asyncio.run(picture())
    # The picture fetches no font.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    (DOCS / "screenshot.svg").write_text(svg, encoding="utf-8")
