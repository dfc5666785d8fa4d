"""The entry point of the helper process that `tui/helper.py` starts."""

from importlib import import_module
from typing import Any

from workbench.common.helper_process import Send, serve


def dispatch(name: str, arguments: dict[str, Any], send: Send) -> None:
    """Calls `module.function`, which sends its answers through its first argument."""
    module, _, function = name.partition(".")
    getattr(import_module(f"workbench.tui.backend.{module}"), function)(send, **arguments)


if __name__ == "__main__":
    serve(dispatch)
