"""`workbench cache`: shows or clears the cache."""

import json
from typing import Annotated

import typer

from workbench.cli.options import AsJson
from workbench.report.display.text import megabytes, visible


def cache_command(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all cached results.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the folder and size of the cache of steps and scores, or clear it."""
    from workbench.common import cache

    if clear:
        cache.clear()
    folder = cache.cache_folder()
    used = cache.used_bytes()
    cap = cache.size_cap()
    if as_json:
        print(json.dumps({"folder": str(folder), "bytes": used, "cap_bytes": cap}, indent=2))
    else:
        print(visible(f"{folder} holds {megabytes(used)}, of at most {megabytes(cap)}."))
