"""Finds the installed steps and metrics, through the `workbench` entry points and pluggy."""

import inspect
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points, version
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import pluggy

from workbench.common.errors import describe, did_you_mean
from workbench.plugin.metric import Metric
from workbench.plugin.step import Step

T = TypeVar("T", Step, Metric)
DISTRIBUTION = "vocab-workbench"
_NO_PLUGINS = "WORKBENCH_NO_PLUGINS"
_listed_by: dict[type, EntryPoint] = {}
_hookspec = pluggy.HookspecMarker("workbench")


class Hooks:
    """The pluggy hooks that a plugin may implement."""

    @_hookspec
    def workbench_steps(self) -> list[type[Step]]:  # type: ignore[empty-body]
        """Return the steps that this plugin provides."""

    @_hookspec
    def workbench_metrics(self) -> list[type[Metric]]:  # type: ignore[empty-body]
        """Return the metrics that this plugin provides."""


class Origin(NamedTuple):
    """The distribution that a step or a metric comes from."""

    name: str
    version: str


@dataclass
class Registry:
    """The available steps and metrics, by name."""

    steps: dict[str, type[Step]] = field(default_factory=dict)
    metrics: dict[str, type[Metric]] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each plugin that could not be used failed."""
    built_in_only: bool = False

    @property
    def child_variables(self) -> dict[str, str]:
        """The environment variables under which a child process finds the same plugins."""
        return {_NO_PLUGINS: "1"} if self.built_in_only else {}

    @classmethod
    def installed(cls, *, built_in_only: bool = False) -> Self:
        """Loads the plugins. `WORKBENCH_NO_PLUGINS` also leaves out those of third parties."""
        switched_off = os.environ.get(_NO_PLUGINS, "").lower() not in ("", "0", "false", "no")
        registry = cls(built_in_only=built_in_only or switched_off)
        # Built-in plugins go first, so that no other can take their names.
        points = entry_points(group="workbench")
        for point in sorted(points, key=lambda p: (not _is_built_in(p.module), p.name)):
            if registry.built_in_only and not _is_built_in(point.module):
                continue
            try:  # pluggy's loader would let one broken plugin stop them all.
                with redirect_stdout(sys.stderr):
                    registry.add(point.load())
                for provided in (*registry.steps.values(), *registry.metrics.values()):
                    _listed_by.setdefault(provided, point)
            except (Exception, SystemExit) as error:
                registry.broken[point.name] = describe(error)
        return registry

    def add(self, plugin: object) -> None:
        """Registers all of a plugin's steps and metrics, or raises and registers none."""
        manager = pluggy.PluginManager("workbench")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise TypeError("it has no workbench_steps or workbench_metrics under @hookimpl")
        steps = _merged(self.steps, manager.hook.workbench_steps(), Step, "run")
        metrics = _merged(self.metrics, manager.hook.workbench_metrics(), Metric, "measure")
        for name in steps.keys() - self.steps.keys():
            if not is_built_in(steps[name]):
                steps[name].model_json_schema()  # Fail now if its form cannot be built.
        self.steps = steps
        self.metrics = metrics

    def no_such(self, kind: str, name: object) -> str:
        """Returns the error message for a `step` or a `metric` that is not installed."""
        known = list(self.steps if kind == "step" else self.metrics)
        listed = f" The {kind}s are: {', '.join(known)}." if known else " No plugin has any."
        broken = f" These plugins failed to load: {', '.join(self.broken)}." if self.broken else ""
        off = " Third-party plugins are switched off." if self.built_in_only else ""
        return f"There is no {kind} '{name}'.{did_you_mean(name, known) or listed}{broken}{off}"


def summary(provided: type) -> str:
    """Returns the first line of a step's or a metric's docstring."""
    return inspect.cleandoc(provided.__doc__ or "").partition("\n")[0]


def origin(provided: type) -> Origin | None:
    """Returns the distribution that provides a class, or None if none does, as in a notebook."""
    point = _listed_by.get(provided)
    return _origin_of(point.dist) if point and point.dist else None


@cache
def _origin_of(distribution: Distribution) -> Origin:
    return Origin(distribution.name, distribution.version)


def library_versions() -> dict[str, str]:
    """Returns the versions of the workbench and of the libraries that affect its results."""
    names = (DISTRIBUTION, "torch", "transformers", "tokenizers", "numpy")
    return {name: version(name) for name in names}


def credit(provided: type) -> str:
    """Returns ", from the plugin NAME VERSION" for a third party's class, and otherwise nothing."""
    source = None if is_built_in(provided) else origin(provided)
    return f", from the plugin {source.name} {source.version}" if source else ""


def _merged(
    known: dict[str, type[T]], provided: list[Any], kind: type, method: str
) -> dict[str, type[T]]:
    """Validates the classes that the hooks returned, and returns `known` with them, by name."""
    result: dict[str, Any] = dict(known)
    for cls in chain.from_iterable(provided):
        if not (inspect.isclass(cls) and issubclass(cls, kind)) or inspect.isabstract(cls):
            raise TypeError(f"{cls!r} is not a {kind.__name__} class with a {method} method")
        name = getattr(cls, "name", None)
        if not isinstance(name, str):
            raise TypeError(f'{cls.__name__} needs a name, as in name: ClassVar[str] = "my-name"')
        if name in result:
            raise ValueError(f"the {kind.__name__.lower()} name '{name}' is taken")
        result[name] = cls
    return dict(sorted(result.items()))


def is_built_in(provided: type) -> bool:
    """Returns whether a step or a metric ships with the workbench."""
    return _is_built_in(provided.__module__)


def _is_built_in(module: str) -> bool:
    return module.startswith("workbench_plugins.")
