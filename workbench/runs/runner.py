"""A plan's way from the source model to the saved one."""

import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench import team
from workbench.cache.store import scratch_folder
from workbench.errors import describe
from workbench.evaluation.comparison import Comparison
from workbench.events import (
    Event,
    FileSaved,
    Finished,
    Note,
    Progress,
    StageDone,
    Started,
    Statistics,
)
from workbench.files import write_text
from workbench.recipe.document import to_yaml
from workbench.report import Report
from workbench.runs import folder as files
from workbench.runs.card import model_card
from workbench.runs.limits import check_limits
from workbench.runs.needs import check_needs
from workbench.runs.plan import Plan, blaming
from workbench.runs.recorder import Recorder
from workbench.runs.stage import restore_stage, run_stage
from workbench.runs.versions import differences, versions_for
from workbench.saving.save import save_model
from workbench.saving.shards import ShardWriter
from workbench.step import Context
from workbench.subject import Subject


def execute(plan: Plan, folder: Path, *, force: bool, listener: Callable[[Event], None]) -> Report:
    """Run the plan into `folder`. Once it has started, a failure is told in the report."""
    with files.claim(folder, plan.base.checkpoint.folder, force=force) as claim:
        check_needs(plan, folder)  # By now, what an unfinished run left behind is gone.
        recorder = Recorder(claim.work, listener)
        try:
            with ShardWriter(plan.base, claim.work / files.BODY) as shards:
                subjects = _run_stages(plan, claim, recorder)
                check_limits(plan, recorder.report)
                name = _save(plan, subjects, claim, recorder, shards)
            end = Finished(outcome="done", saved=str(folder / name))
        except KeyboardInterrupt:
            end = Finished(outcome="cancelled")
        except Exception as error:
            recorder.log(traceback.format_exc())
            end = Finished(
                outcome="failed", error=f"{describe(error)}\nThe log is {claim.work / files.LOG}."
            )
        recorder.emit(end)
        return recorder.report


def assist(plan: Plan) -> None:
    """A process that does not lead its team runs the same stages, and keeps nothing."""
    with TemporaryDirectory(prefix="workbench-") as name:
        folder = Path(name)
        _run_stages(plan, files.Claim(folder, folder), Recorder(folder, lambda _: None))


def _run_stages(plan: Plan, claim: files.Claim, recorder: Recorder) -> list[Subject]:
    recipe, emit, versions = plan.recipe, recorder.emit, versions_for(plan.recipe)
    emit(
        Started(
            model=recipe.model.name,
            stages=[stage.name for stage in plan.stages],
            notes=[stage.entry.note if stage.entry else "" for stage in plan.stages],
            keys=[stage.key for stage in plan.stages],
            places=[stage.place for stage in plan.stages],
            versions=versions,
        )
    )
    for text in differences(recipe.versions, versions):
        emit(Note(stage=0, text=text))
    pinned = recipe.pinned().to_data() | {"versions": versions}
    write_text(claim.work / files.RECIPE, to_yaml(pinned))
    comparison = Comparison(plan.texts, recipe.eval, recipe.seed, emit)
    subjects: list[Subject] = []
    for number, stage in enumerate(plan.stages):
        began, subject, restored = time.monotonic(), plan.base, None
        emit(Progress(stage=number, label="working"))
        context = _context(plan, number, claim, emit)
        if shared := len(context.held_out):
            context.note(f"Evaluation text occurs in {shared:,} of its corpus's documents.")
        if stage.entry:
            step, before = stage.entry.step, subjects[stage.place.parent]
            with blaming(stage.depth, step, stage.place.variant):
                restored = restore_stage(before, context, stage.key)
                subject = restored or run_stage(step, before, context, stage.key)
        subjects.append(subject)
        # A step's own figures win, such as the size of the file that it wrote.
        stats = subject.statistics() | recorder.report.stages[number].stats
        emit(Statistics(stage=number, stats=stats))
        if plan.texts:
            comparison.add(context.scored or subject, stage.key, stage.place.parent)
            if number or len(plan.stages) == 1:  # The base is scored beside the first step.
                comparison.score(range(number + 1))
        seconds = round(time.monotonic() - began, 2)
        emit(StageDone(stage=number, seconds=seconds, cached=restored is not None))
    if plan.texts and recipe.eval.speed:
        comparison.time_generation()
    return subjects


def _context(plan: Plan, number: int, claim: files.Claim, emit: Callable[[Event], None]) -> Context:
    """A step knows only its place in its own chain, so that a study changes none of its results."""
    stage = plan.stages[number]

    def emit_here(event: Event) -> None:
        emit(event.model_copy(update={"stage": number}) if getattr(event, "stage", 0) else event)

    def output(name: str) -> Path:
        seed = "" if stage.place.seed is None else f"seed-{stage.place.seed}"
        return claim.stage_file("-".join(filter(None, (stage.place.variant, seed, name))))

    scratch = scratch_folder(stage.key) if team.leads() else claim.work / stage.key
    return Context(stage.seed, stage.depth, emit_here, output, scratch, stage.held_out)


def _save(
    plan: Plan, subjects: list[Subject], claim: files.Claim, recorder: Recorder, shards: ShardWriter
) -> str:
    """Each variant is saved under its first seed. Gives the name of the first one's folder."""
    names = []
    for variant, (number, *_) in plan.ends.items():
        recorder.emit(Progress(label=f"saving and verifying {variant or 'the model'}"))
        names.append(claim.free_name(f"{files.MODEL}-{variant}") if variant else files.MODEL)
        if variant:
            recorder.emit(FileSaved(name=names[-1], stage=number))
        card = model_card(plan.recipe, recorder.report.chain(number))
        save_model(subjects[number], claim.work / names[-1], card, shards)
    for file in claim.staged_files():
        name = claim.free_name(file.name)  # Someone may have taken it during the run.
        recorder.emit(FileSaved(name=name))
        file.rename(claim.work / name)
    return names[0]
