"""Plugins as their authors have them: an example in the docs, or an installed distribution."""

import os
import re

import tiny


def documented(page, number=0):
    """One of the page's examples in Python."""
    return re.findall(r"```python\n(.*?)```", (tiny.ROOT / "docs" / page).read_text(), re.S)[number]


def install(folder, **modules):
    """Make the modules an installed distribution, for a process with this environment."""
    info = folder / "extra-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[workbench]\n" + "".join(f"{m} = {m}\n" for m in modules)
    )
    for name, code in modules.items():
        (folder / f"{name}.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(folder)}
