"""`workbench plugins`."""

import inspect
import json
from dataclasses import asdict
from typing import Annotated

import typer

from workbench.cli.options import AsJson
from workbench.display.text import visible
from workbench.errors import UsageError
from workbench.options import Option, options_of
from workbench.registry import Registry


def list_plugins(
    name: Annotated[str | None, typer.Argument(help="A step, to see its options.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the installed steps, and any plugin that failed to load."""
    registry = Registry.installed()
    if name is not None and name not in registry.steps:
        raise UsageError(registry.no_such_step(name))
    steps = [step for step in registry.steps.values() if name in (None, step.name)]
    if as_json:
        listed = [
            {"name": s.name, "summary": s.summary(), "options": list(map(asdict, options_of(s)))}
            for s in steps
        ]
        print(json.dumps({"steps": listed, "broken": registry.broken}, indent=2))
        return
    if name:
        lines = [name, "", inspect.cleandoc(steps[0].__doc__ or ""), ""]
        lines += map(_describe, options_of(steps[0]))
    else:
        width = max(map(len, registry.steps), default=0)
        lines = [f"{step.name:{width}}  {step.summary()}" for step in steps]
        lines += [f"broken plugin {plugin}: {reason}" for plugin, reason in registry.broken.items()]
    print(visible("\n".join(lines)))


def _describe(option: Option) -> str:
    facts = [" | ".join(map(str, option.choices)) or option.type]
    if option.required:
        facts.append("required")
    elif option.default not in (None, []):
        facts.append(f"default {json.dumps(option.default)}")
    return f"  {option.name} ({', '.join(facts)})\n      {option.description}"
