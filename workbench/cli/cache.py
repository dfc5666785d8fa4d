"""`workbench cache`: shows or clears the cache."""

import json
from typing import Annotated

import typer

from workbench.cli.options import AsJson
from workbench.report.display.text import megabytes, visible


def show_cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all cached results.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show where the cache of steps and scores is, and how full."""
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
