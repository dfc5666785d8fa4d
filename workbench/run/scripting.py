"""Runs recipes and steps from a script or a notebook."""

from collections.abc import Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from workbench.common.errors import WorkbenchError
from workbench.plugin.registry import Registry
from workbench.plugin.step import Step
from workbench.recipe.document import RecipeDocument
from workbench.report.display.monitor import Monitor
from workbench.report.report import Report
from workbench.run import folder, runner
from workbench.run.plan import prepare
from workbench.runtime.garbage import rare_garbage_collection
from workbench.runtime.settings import Runtime

AnyPath = str | PathLike[str]
AnyStep = Step | tuple[str, Mapping[str, Any]]


def run_recipe(
    recipe: AnyPath | Mapping[str, Any],
    *,
    out: AnyPath | None = None,
    evaluate: bool = True,
    force: bool = False,
    quiet: bool = False,
    device: object = None,
    dtype: object = None,
    max_memory: str | None = None,
) -> Report:
    """Runs a recipe, given as a file or as its content, as `workbench run` does.

    A failure raises `WorkbenchError`. With `quiet`, no progress goes to stderr.
    """
    document = (
        RecipeDocument(deepcopy(dict(recipe)))
        if isinstance(recipe, Mapping)
        else RecipeDocument.read(Path(recipe).expanduser())
    )
    return _run(
        document,
        Registry.installed(),
        out,
        evaluate,
        force,
        quiet,
        Runtime.parse(device, dtype, max_memory),
    )


def run_steps(
    model: AnyPath,
    *steps: AnyStep,
    out: AnyPath | None = None,
    evaluate: bool | Mapping[str, Any] = True,
    seed: int = 0,
    force: bool = False,
    quiet: bool = False,
    device: object = None,
    dtype: object = None,
    max_memory: str | None = None,
) -> Report:
    """Runs steps on a model. Each is a name with its options, or a `Step`, installed or not.

    `evaluate` is a bool, or the mapping that a recipe has under `eval`.
    """
    registry = Registry.installed()
    registry.steps |= {step.name: type(step) for step in steps if isinstance(step, Step)}
    pairs = [(s.name, s) if isinstance(s, Step) else (s[0], dict(s[1])) for s in steps]
    data = {
        "model": str(model),
        "seed": seed,
        "steps": [{"use": name, "with": options} for name, options in pairs],
        "eval": dict(evaluate) if isinstance(evaluate, Mapping) else None,
    }
    return _run(
        RecipeDocument(data),
        registry,
        out,
        evaluate is not False,
        force,
        quiet,
        Runtime.parse(device, dtype, max_memory),
    )


def _run(
    document: RecipeDocument,
    registry: Registry,
    out: AnyPath | None,
    evaluate: bool,
    force: bool,
    quiet: bool,
    runtime: Runtime,
) -> Report:
    """Validates and runs a recipe, and raises unless it finishes."""
    recipe = document.validate(registry)
    with rare_garbage_collection(), Monitor(quiet=quiet) as monitor:
        plan = prepare(recipe, evaluate=evaluate, listener=monitor, runtime=runtime)
        run_folder = Path(out).expanduser() if out else folder.new_folder(document.path)
        report = runner.execute(plan, run_folder, force=force, listener=monitor)
    if report.outcome == "cancelled":
        raise KeyboardInterrupt
    if report.outcome != "done":
        raise WorkbenchError(report.error)
    return report
