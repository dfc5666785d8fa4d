"""`workbench plugins`."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from workbench.cli.options import AsJson, installed_plugins
from workbench.common.errors import UsageError
from workbench.common.files import Json
from workbench.plugin.options import Option, options_of
from workbench.plugin.registry import Registry, credit, origin, summary
from workbench.report.display.text import visible


def _names() -> list[str]:
    registry = Registry.installed()
    return [*registry.steps, *registry.metrics]


def list_plugins(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(help="A step, to see its options.", autocompletion=_names)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the installed steps and metrics, and any broken plugin."""
    registry = installed_plugins(context)
    steps = {own: step for own, step in registry.steps.items() if name in (None, own)}
    metrics = {own: metric for own, metric in registry.metrics.items() if name in (None, own)}
    if name is not None and not (steps or metrics):
        raise UsageError(registry.no_such("step", name))
    if as_json:
        listing = {
            "steps": [
                _facts(own, step) | {"options": list(map(asdict, options_of(step)))}
                for own, step in steps.items()
            ],
            "metrics": [_facts(own, metric) for own, metric in metrics.items()],
            "broken": registry.broken,
        }
        print(json.dumps(listing, indent=2))
    elif name:
        one: type = steps.get(name) or metrics[name]
        options = map(_describe, options_of(steps[name])) if steps else ()
        lines = [name + credit(one), "", inspect.cleandoc(one.__doc__ or ""), "", *options]
        print(visible("\n".join(lines)))
    else:
        print(visible("\n".join(_overview(registry))))


def _facts(name: str, provided: type) -> Json:
    own = origin(provided)
    return {"name": name, "summary": summary(provided), "plugin": own and own._asdict()}


def _overview(registry: Registry) -> Iterator[str]:
    listed: dict[str, type] = {**registry.steps}
    listed |= {f"metric {name}": metric for name, metric in registry.metrics.items()}
    width = max(map(len, listed), default=0)
    yield from (f"{name:{width}}  {summary(provided)}" for name, provided in listed.items())
    yield from (f"broken plugin {plugin}: {reason}" for plugin, reason in registry.broken.items())


def _describe(option: Option) -> str:
    facts = [" | ".join(map(str, option.choices)) or option.type]
    if option.required:
        facts.append("required")
    elif option.default not in (None, []):
        facts.append(f"default {json.dumps(option.default)}")
    return f"  {option.name} ({', '.join(facts)})\n      {option.description}"
