"""A recipe's way from the source model to the saved one."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from workbench.cache.keys import model_key, step_key
from workbench.cache.store import scratch_folder, size_cap
from workbench.checkpoint.save import save_model
from workbench.errors import WorkbenchError
from workbench.evaluation.comparison import Comparison
from workbench.evaluation.texts import Texts, read_texts, shared_documents
from workbench.files import write_text
from workbench.recipe.document import to_yaml
from workbench.recipe.schema import Recipe
from workbench.runs import folder as files
from workbench.runs.card import model_card
from workbench.runs.events import (
    Event,
    FileSaved,
    Finished,
    Progress,
    StageDone,
    Started,
    Statistics,
)
from workbench.runs.recorder import Recorder
from workbench.runs.report import Report
from workbench.runs.stage import restore_stage, run_stage
from workbench.step import Context
from workbench.subject import Subject


@dataclass(frozen=True)
class Plan:
    """A recipe whose inputs are at hand, and whose steps have passed their checks."""

    recipe: Recipe
    base: Subject
    texts: Texts
    """Empty when nothing is to be scored."""
    held_out: list[frozenset[str]]
    """For each stage, the evaluation documents that its step's corpora hold."""
    keys: list[str]
    """What names each stage's results in the cache."""


def prepare(recipe: Recipe, *, evaluate: bool, listener: Callable[[Event], None]) -> Plan:
    """All that can fail early. It writes nothing, so an earlier run outlives such a failure."""
    size_cap()  # A wrong setting is told before the work.
    texts = read_texts(recipe.eval) if evaluate else {}
    listener(Progress(label=f"loading {recipe.model.name}"))
    base = Subject.load(recipe.model)
    vocabulary, held_out, keys = base.vocabulary, [frozenset[str]()], [model_key(recipe.model)]
    for stage, entry in enumerate(recipe.steps, 1):
        with _blaming(stage, entry.use):
            entry.step.check(base, vocabulary)
            vocabulary = entry.step.foresee(vocabulary)
            held_out.append(shared_documents(recipe.eval, entry.step))
            keys.append(step_key(keys[-1], entry.step, recipe.seed, held_out[-1]))
    return Plan(recipe, base, texts, held_out, keys)


def execute(plan: Plan, folder: Path, *, force: bool, listener: Callable[[Event], None]) -> Report:
    """Run the plan into `folder`. Once it has started, a failure is told in the report."""
    with files.claim(folder, plan.base.checkpoint.folder, force=force) as claim:
        recorder = Recorder(claim.work, listener)
        try:
            _run(plan, claim, recorder)
            end = Finished(outcome="done", saved=str(folder / files.MODEL))
        except KeyboardInterrupt:
            end = Finished(outcome="cancelled")
        except Exception as error:
            recorder.log(traceback.format_exc())
            end = Finished(
                outcome="failed", error=f"{_describe(error)}\nThe log is {claim.work / files.LOG}."
            )
        recorder.emit(end)
        return recorder.report


def _run(plan: Plan, claim: files.Claim, recorder: Recorder) -> None:
    recipe, folder, emit = plan.recipe, claim.work, recorder.emit
    stages = ["base", *(entry.use for entry in recipe.steps)]
    notes = ["", *(entry.note for entry in recipe.steps)]
    emit(Started(model=recipe.model.name, stages=stages, notes=notes, keys=plan.keys))
    write_text(folder / files.RECIPE, to_yaml(recipe.pinned().to_data()))

    subject, comparison = plan.base, None
    for stage, name in enumerate(stages):
        began = time.monotonic()
        emit(Progress(stage=stage, label="working"))
        key, restored = plan.keys[stage], None
        context = Context(
            recipe.seed, stage, emit, claim.stage_file, scratch_folder(key), plan.held_out[stage]
        )
        if shared := len(context.held_out):
            context.note(f"Its corpus holds {shared:,} of the evaluation documents.")
        if stage:
            step = recipe.steps[stage - 1].step
            with _blaming(stage, name):
                restored = restore_stage(step, subject, context, key)
                subject = restored or run_stage(step, subject, context, key)
        # A step's own figures win, such as the size of the file that it wrote.
        stats = subject.statistics() | recorder.report.stages[stage].stats
        emit(Statistics(stage=stage, stats=stats))
        if plan.texts:
            comparison = comparison or Comparison(plan.texts, recipe.eval.window, recipe.seed, emit)
            comparison.add(context.scored or subject, key)
            if stage or not recipe.steps:  # The base waits, to be scored beside the first step.
                comparison.score(range(stage + 1))
        seconds = round(time.monotonic() - began, 2)
        emit(StageDone(stage=stage, seconds=seconds, cached=restored is not None))

    if comparison and recipe.eval.speed:
        comparison.time_generation()

    emit(Progress(label="saving and verifying the model"))
    save_model(subject, folder / files.MODEL, model_card(recipe, recorder.report))
    for file in claim.staged_files():
        name = claim.free_name(file.name)  # Someone may have taken it during the run.
        emit(FileSaved(name=name))
        file.rename(folder / name)


@contextmanager
def _blaming(stage: int, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise WorkbenchError(f"Step {stage} ({name}): {_describe(error)}") from error


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
