"""What a run will do: its stages, checked before any work.

A plain recipe's stages are a chain. A study's are a tree, in which equal beginnings stand once.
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
from workbench.report.events import Event, Place, Progress
from workbench.run.cache_keys import model_key, step_key
from workbench.runtime.settings import Runtime


@dataclass(frozen=True)
class PlannedStage:
    key: str
    """What names its results in the cache."""
    place: Place = field(default_factory=Place)
    entry: StepEntry | None = None
    """None for the base."""
    depth: int = 0
    seed: int = 0
    inputs: list[Stamp] = field(default_factory=list)
    """The state of the step's files that `key` stands for."""

    @property
    def name(self) -> str:
        return self.entry.use if self.entry else "base"


@dataclass(frozen=True)
class Plan:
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
        steps = (stage.entry.step for stage in self.stages if stage.entry)
        return bool(self.texts) or any(step.uses_device or step.runs_model for step in steps)


def prepare(
    recipe: Recipe,
    *,
    evaluate: bool,
    listener: Callable[[Event], None],
    runtime: Runtime | None = None,
) -> Plan:
    """All that can fail early. It writes nothing, so an earlier run outlives such a failure."""
    size_cap()  # A wrong setting is told before the work.
    if recipe.limits.delta is not None and not evaluate:
        raise UsageError("limits.delta needs scores, so this recipe cannot run with --no-eval.")
    texts = read_texts(recipe.eval) if evaluate else {}
    listener(Progress(label=f"loading {recipe.model.name}"))
    base = Subject.load(recipe.model, runtime)
    # A recipe's own domains stay out of its corpora without scoring too, for the same model.
    finder = OverlapFinder(texts or (read_texts(recipe.eval) if recipe.eval.domains else {}))
    chains = {"steps": recipe.steps, "variants": recipe.variants}
    recipe = recipe.model_copy(update=map_options(chains, Corpus, lambda c: c.excluding(finder)))
    with base.checkpoint.runtime.activated():
        return Plan(recipe, base, texts, finder, *_stages(recipe, base))


def _stages(recipe: Recipe, base: Subject) -> tuple[list[PlannedStage], dict[str, list[int]]]:
    stages = [PlannedStage(model_key(base.checkpoint))]
    vocabularies = [base.vocabulary]
    numbers: dict[object, int] = {}
    ends: dict[str, list[int]] = {}
    for seed in recipe.seeds or [recipe.seed]:
        for variant, own in (recipe.variants or {"": []}).items():
            number = 0
            chain = [*recipe.steps, *own]
            for depth, entry in enumerate(chain, 1):
                step = entry.step
                parent = number
                same = (parent, entry.use, step.model_dump_json(), seed if step.seeded else None)
                if (number := numbers.setdefault(same, len(stages))) < len(stages):
                    continue
                seeded = step.seeded or stages[parent].place.seed is not None
                place = Place(
                    parent=parent,
                    variant=variant if depth > len(recipe.steps) else "",
                    last=depth == len(chain),
                    seed=seed if seeded and len(recipe.seeds) > 1 else None,
                )
                with blaming(depth, entry.step, place.variant):
                    inputs = input_stamps(step)  # Before the check, which may read them.
                    step.check(base, vocabularies[parent])
                    vocabularies.append(step.foresee(vocabularies[parent]))
                    for corpus in find_options(step, Corpus):
                        next(corpus.documents())  # A wrong field or format shows at once.
                    key = step_key(stages[parent].key, step, seed, inputs, base.checkpoint.runtime)
                stages.append(PlannedStage(key, place, entry, depth, seed, inputs))
            if twin := next((v for v, own in ends.items() if number in own and v != variant), None):
                raise UsageError(f"The variants '{twin}' and '{variant}' have the same steps.")
            place = stages[number].place
            if variant and number and not (place.variant and place.last):  # It ends within another.
                place = place.model_copy(update={"variant": variant, "last": True})
                stages[number] = replace(stages[number], place=place)
            ends.setdefault(variant, []).append(number)
    return stages, ends


@contextmanager
def blaming(depth: int, step: Step, variant: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        where = f"Step {depth} ({step.name}{credit(type(step))})" + f" of {variant}" * bool(variant)
        raise WorkbenchError(f"{where}: {describe(error)}") from error
