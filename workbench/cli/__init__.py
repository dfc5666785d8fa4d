"""The `workbench` command. Each subcommand imports slow modules only when it runs."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable
from io import TextIOWrapper
from pathlib import Path

import typer

from workbench.cli import app, cache, check, measure, new_plugin, plugins, run, schema, watch
from workbench.common.errors import UsageError, WorkbenchError, did_you_mean, without_secrets
from workbench.report.display.text import visible
from workbench.runtime.garbage import rare_garbage_collection

_COMMANDS: dict[str, Callable[..., None]] = {
    "app": app.open_app,
    "run": run.run,
    "watch": watch.watch,
    "inspect": measure.inspect,
    "eval": measure.evaluate,
    "check": check.check,
    "plugins": plugins.list_plugins,
    "new-plugin": new_plugin.new_plugin,
    "schema": schema.print_schema,
    "cache": cache.cache_command,
}

cli = typer.Typer(
    help="Change a language model's vocabulary. `workbench [RECIPE | MODEL]` opens the app.",
    epilog="With --no-plugins, any command leaves out third-party plugins.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name, _command in _COMMANDS.items():
    cli.command(_name)(_command)


@rare_garbage_collection()
def main() -> None:
    """Runs the command line, and prints expected errors without a traceback."""
    atexit.register(gc.freeze)  # Skips the garbage collection at exit.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _use_utf8()
    arguments = [argument for argument in sys.argv[1:] if argument != "--no-plugins"]
    no_plugins = arguments != sys.argv[1:]
    try:
        cli(_with_command(arguments), prog_name="workbench", obj=no_plugins)
    except (WorkbenchError, OSError) as error:
        print(visible(without_secrets(error)), file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))


def _use_utf8() -> None:
    """Switches stdio to UTF-8: a Windows code page or the C locale cannot encode all tokens."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdin, TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")


def _with_command(arguments: list[str]) -> list[str]:
    """Prepends `app` if no command is given. Raises for what looks like a misspelled command."""
    first = next(iter(arguments), "")
    if first in (*_COMMANDS, "-h", "--help", "--install-completion", "--show-completion"):
        return arguments
    looks_like_command = first.replace("-", "").isalpha() and not Path(first).exists()
    if looks_like_command and (hint := did_you_mean(first, _COMMANDS)):
        raise UsageError(f"There is no command '{first}'.{hint}")
    return ["app", *arguments]
