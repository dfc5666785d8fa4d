"""Turns a recipe into a plan: its stages, validated before any work starts.

A plain recipe's stages form a chain. A study's form a tree, in which variants share the steps that
they begin with.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from workbench.common.cache import size_cap
from workbench.common.errors import UsageError, WorkbenchError, describe
from workbench.common.files import Stamp
from workbench.data.corpus import Corpus
from workbench.evaluation.texts import OverlapFinder, Texts, read_texts
from workbench.model.subject import Subject
from workbench.plugin.fingerprint import input_stamps
from workbench.plugin.options import find_options, map_options
from workbench.plugin.registry import credit
from workbench.plugin.step import Step
from workbench.recipe.schema import Recipe, StepEntry
from workbench.report.events import Event, Progress, StagePosition
from workbench.run.cache_keys import model_key, step_key
from workbench.runtime.settings import Runtime


@dataclass(frozen=True)
class PlannedStage:
    """The base model, or one step applied to its parent stage."""

    key: str
    """The cache key of its results."""
    place: StagePosition = field(default_factory=StagePosition)
    """Its position in the tree: parent, variant and seed."""
    entry: StepEntry | None = None
    """None for the base."""
    depth: int = 0
    seed: int = 0
    inputs: list[Stamp] = field(default_factory=list)
    """The stamps of the step's input files when `key` was computed."""

    @property
    def name(self) -> str:
        return self.entry.use if self.entry else "base"


@dataclass(frozen=True)
class Plan:
    """A validated recipe with its base model, evaluation texts and stages."""

    recipe: Recipe
    base: Subject
    texts: Texts
    """Empty when nothing is to be scored."""
    find_overlap: OverlapFinder
    stages: list[PlannedStage]
    ends: dict[str, list[int]]
    """Each variant's last stage, under each seed. A plain recipe is one variant with no name."""

    @property
    def runtime(self) -> Runtime:
        return self.base.checkpoint.runtime

    @property
    def uses_device(self) -> bool:
        """Whether scoring or any step computes on a torch device."""
        steps = (stage.entry.step for stage in self.stages if stage.entry)
        return bool(self.texts) or any(step.uses_device or step.runs_model for step in steps)


def prepare(
    recipe: Recipe,
    *,
    evaluate: bool,
    listener: Callable[[Event], None],
    runtime: Runtime | None = None,
) -> Plan:
    """Loads the base model and the texts, validates every step, and returns the plan.

    It writes nothing to the run folder, so a failure here leaves an earlier run intact.
    """
    size_cap()  # Raises now if the cache size setting is invalid.
    if (recipe.limits.delta is not None or recipe.limits.metrics) and not evaluate:
        limit = "metrics" if recipe.limits.metrics else "delta"
        raise UsageError(f"limits.{limit} needs scores, so this recipe cannot run with --no-eval.")
    texts = read_texts(recipe.eval) if evaluate else {}
    listener(Progress(label=f"loading {recipe.model.name}"))
    base = Subject.load(recipe.model, runtime)
    # The recipe's domains are excluded from its corpora even with --no-eval, so that the saved
    # model is the same either way.
    finder = OverlapFinder(texts or (read_texts(recipe.eval) if recipe.eval.domains else {}))
    chains = {"steps": recipe.steps, "variants": recipe.variants}
    recipe = recipe.model_copy(update=map_options(chains, Corpus, lambda c: c.excluding(finder)))
    with base.checkpoint.runtime.activated():
        return Plan(recipe, base, texts, finder, *_plan_stages(recipe, base))


def _plan_stages(recipe: Recipe, base: Subject) -> tuple[list[PlannedStage], dict[str, list[int]]]:
    """Returns the tree's stages, parents first, and each variant's last stage for each seed."""
    stages = [PlannedStage(model_key(base.checkpoint))]
    vocabularies = [base.vocabulary]
    numbers: dict[object, int] = {}
    ends: dict[str, list[int]] = {}
    for seed in recipe.seeds or [recipe.seed]:
        for variant, variant_steps in (recipe.variants or {"": []}).items():
            number = 0
            chain = [*recipe.steps, *variant_steps]
            for depth, entry in enumerate(chain, 1):
                step = entry.step
                parent = number
                step_seed = seed if step.seeded else None
                identity = (parent, entry.use, step.model_dump_json(), step_seed)
                number = numbers.setdefault(identity, len(stages))
                if number < len(stages):  # An earlier variant or seed has planned this stage.
                    continue
                seeded = step.seeded or stages[parent].place.seed is not None
                place = StagePosition(
                    parent=parent,
                    variant=variant if depth > len(recipe.steps) else "",
                    last=depth == len(chain),
                    seed=seed if seeded and len(recipe.seeds) > 1 else None,
                )
                with errors_with_step(depth, entry.step, place.variant):
                    inputs = input_stamps(step)  # Before the check, which may read them.
                    step.check(base, vocabularies[parent])
                    vocabularies.append(step.foresee(vocabularies[parent]))
                    for corpus in find_options(step, Corpus):
                        next(corpus.documents())  # Fail early on a wrong field or format.
                    key = step_key(stages[parent].key, step, seed, inputs, base.checkpoint.runtime)
                stages.append(PlannedStage(key, place, entry, depth, seed, inputs))
            for other, last_stages in ends.items():
                if other and other != variant and number in last_stages:
                    raise UsageError(f"The variants '{other}' and '{variant}' have the same steps.")
            place = stages[number].place
            if variant and number and not (place.variant and place.last):
                # This variant is a prefix of another, so mark the shared stage as its end.
                place = place.model_copy(update={"variant": variant, "last": True})
                stages[number] = replace(stages[number], place=place)
            ends.setdefault(variant, []).append(number)
    return stages, ends


@contextmanager
def errors_with_step(depth: int, step: Step, variant: str) -> Iterator[None]:
    """Re-raises any error with the step's number, name, plugin and variant in its message."""
    try:
        yield
    except Exception as error:
        where = f"Step {depth} ({step.name}{credit(type(step))})"
        if variant:
            where += f" of {variant}"
        raise WorkbenchError(f"{where}: {describe(error)}") from error
