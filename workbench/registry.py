"""Finding the installed steps, through the `workbench` entry points and one pluggy hook."""

import inspect
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Self

import pluggy

from workbench.errors import did_you_mean
from workbench.step import Step


class Hooks:
    @pluggy.HookspecMarker("workbench")
    def workbench_steps(self) -> list[type[Step]]:  # type: ignore[empty-body]
        """Return the steps that this plugin provides."""


@dataclass
class Registry:
    steps: dict[str, type[Step]] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that could not be used failed."""

    @classmethod
    def installed(cls) -> Self:
        registry = cls()
        # Built-in plugins go first, so that no other can take their names.
        points = entry_points(group="workbench")
        for point in sorted(
            points, key=lambda p: (not p.module.startswith("workbench_plugins."), p.name)
        ):
            try:  # pluggy's own loader would let one broken plugin stop them all.
                registry.add(point.load())
            except Exception as error:
                registry.broken[point.name] = f"{type(error).__name__}: {error}"
        return registry

    def add(self, plugin: object) -> None:
        manager = pluggy.PluginManager("workbench")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        steps = [step for provided in manager.hook.workbench_steps() for step in provided]
        for step in steps:
            if not issubclass(step, Step) or inspect.isabstract(step):
                raise TypeError(f"{step.__name__} is not a Step with a run method")
            if step.name in self.steps:
                raise ValueError(f"the step name '{step.name}' is taken")
        self.steps = dict(sorted((self.steps | {step.name: step for step in steps}).items()))

    def no_such_step(self, name: object) -> str:
        hint = did_you_mean(name, self.steps) or f" The steps are: {', '.join(self.steps)}."
        broken = f" These plugins failed to load: {', '.join(self.broken)}." if self.broken else ""
        return f"There is no step '{name}'.{hint}{broken}"
