"""`workbench run`: runs a recipe without the app."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli.options import (
    AsJson,
    ComputeDtype,
    Device,
    MaxMemory,
    installed_plugins,
    parse_argument,
)
from workbench.common.errors import UsageError
from workbench.common.source import Source
from workbench.report.display.text import megabytes, visible
from workbench.runtime import distributed
from workbench.runtime.settings import Runtime

if TYPE_CHECKING:
    from workbench.recipe.document import RecipeDocument
    from workbench.run.plan import Plan


def run(
    context: typer.Context,
    recipe: Annotated[
        Path, typer.Argument(help="A YAML file, a bundled recipe's name, or - for stdin.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The run folder. Default: new, in ./runs/.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Use this model instead of the recipe's.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as steps.0.with.size=32000."),
    ] = None,
    no_eval: Annotated[bool, typer.Option("--no-eval", help="Score nothing.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and show the plan.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a finished run.")] = False,
    device: Device = None,
    dtype: ComputeDtype = None,
    max_memory: MaxMemory = None,
    as_json: AsJson = False,
) -> None:
    """Run a recipe, and save the model with its report."""
    from workbench.runtime import transformers_worker

    runtime = distributed.join_process_group(Runtime.parse(device, dtype, max_memory))
    document = _read_recipe(recipe, model, settings or [])
    validated = document.validate(installed_plugins(context))
    if not dry_run:
        transformers_worker.start()

    from workbench.cli.output import finish_run
    from workbench.report.display.monitor import Monitor
    from workbench.run import folder, runner
    from workbench.run.plan import prepare

    # Whatever a plugin prints is progress, and must not mix with the result.
    with Monitor() as monitor, redirect_stdout(sys.stderr):
        plan = prepare(validated, evaluate=not no_eval, listener=monitor, runtime=runtime)
        if not distributed.is_main_process():
            if not dry_run:
                runner.run_worker(plan)
            return
        out = out.expanduser() if out else folder.new_folder(document.path, create=not dry_run)
        report = None if dry_run else runner.execute(plan, out, force=force, listener=monitor)
    if report is None:
        folder.check_folder(out, plan.base.checkpoint.folder, force=force)
        _print_plan(plan, out, as_json)
        return
    finish_run(report, out, as_json=as_json)


def _read_recipe(path: Path, model: str | None, settings: list[str]) -> "RecipeDocument":
    """Reads the recipe, and applies the `--model` and `--set` overrides."""
    from workbench.recipe.bundled import local_or_bundled
    from workbench.recipe.document import RecipeDocument, from_yaml

    document = (
        RecipeDocument.parse(_read_stdin())
        if str(path) == "-"
        else RecipeDocument.read(local_or_bundled(path))
    )
    if model is not None:
        document.override("model", parse_argument(Source, model, "--model").root, "--model")
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UsageError(
                f"--set {setting}: expected KEY=VALUE, such as steps.0.with.size=32000."
            )
        document.override(key.strip(), from_yaml(value, f"--set {key}"), f"--set {key}")
    return document


def _read_stdin() -> str:
    from workbench.recipe.bounds import MOST_CHARACTERS

    try:
        return sys.stdin.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise UsageError("The recipe on standard input is not UTF-8 text.") from None


def _print_plan(plan: "Plan", out: Path, as_json: bool) -> None:
    """Prints the result of `--dry-run`: the pinned recipe, its stages and its estimated needs."""
    from workbench.recipe.document import to_yaml
    from workbench.run.needs import check_needs

    documents = {name: len(texts) for name, texts in plan.texts.items()}
    needs = asdict(check_needs(plan, out))
    if not as_json:
        needs = {name.removesuffix("_bytes"): megabytes(size) for name, size in needs.items()}
    summary = {
        "out": str(out),
        "recipe": plan.recipe.pinned().to_data(),
        "stages": [" ".join(filter(None, (s.place.variant, s.name))) for s in plan.stages],
        "documents": documents,
        "needs": needs,
    }
    print(json.dumps(summary, indent=2) if as_json else visible(to_yaml(summary)).rstrip())
