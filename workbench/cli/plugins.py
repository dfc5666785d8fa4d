"""`workbench plugins`: lists the installed steps and metrics."""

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
    """Returns the names of all steps and metrics, for shell completion."""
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
    steps = {key: step for key, step in registry.steps.items() if name in (None, key)}
    metrics = {key: metric for key, metric in registry.metrics.items() if name in (None, key)}
    if name is not None and not (steps or metrics):
        raise UsageError(registry.no_such("step", name))
    if as_json:
        listing = {
            "steps": [
                _json_entry(key, step) | {"options": list(map(asdict, options_of(step)))}
                for key, step in steps.items()
            ],
            "metrics": [_json_entry(key, metric) for key, metric in metrics.items()],
            "broken": registry.broken,
        }
        print(json.dumps(listing, indent=2))
    elif name:
        plugin: type = steps.get(name) or metrics[name]
        options = map(_describe, options_of(steps[name])) if steps else ()
        lines = [name + credit(plugin), "", inspect.cleandoc(plugin.__doc__ or ""), "", *options]
        print(visible("\n".join(lines)))
    else:
        print(visible("\n".join(_overview(registry))))


def _json_entry(name: str, plugin_class: type) -> Json:
    package = origin(plugin_class)
    return {"name": name, "summary": summary(plugin_class), "plugin": package and package._asdict()}


def _overview(registry: Registry) -> Iterator[str]:
    """Yields one line for each step, metric and broken plugin."""
    listed: dict[str, type] = {**registry.steps}
    listed |= {f"metric {name}": metric for name, metric in registry.metrics.items()}
    width = max(map(len, listed), default=0)
    yield from (f"{name:{width}}  {summary(plugin_class)}" for name, plugin_class in listed.items())
    yield from (f"broken plugin {plugin}: {reason}" for plugin, reason in registry.broken.items())


def _describe(option: Option) -> str:
    """Returns the help text of an option: its type, default and description."""
    details = [" | ".join(map(str, option.choices)) or option.type]
    if option.required:
        details.append("required")
    elif option.default not in (None, []):
        details.append(f"default {json.dumps(option.default)}")
    return f"  {option.name} ({', '.join(details)})\n      {option.description}"
