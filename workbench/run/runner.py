"""Executes a plan: runs and scores each stage, checks the limits, and saves the result."""

import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.common.cache import scratch_folder, unique_key
from workbench.common.errors import describe
from workbench.common.files import flush
from workbench.data.corpus import Corpus
from workbench.evaluation.comparison import Comparison
from workbench.evaluation.texts import skipped_files
from workbench.model.shards import BodyCopy
from workbench.model.subject import Subject
from workbench.plugin.fingerprint import input_stamps
from workbench.plugin.options import find_options
from workbench.plugin.step import Context
from workbench.recipe.document import to_yaml
from workbench.report.events import (
    Event,
    FileSaved,
    Finished,
    Note,
    Progress,
    Rekeyed,
    StageDone,
    Started,
    Statistics,
)
from workbench.report.report import Report
from workbench.run import folder as files
from workbench.run import stage_cache
from workbench.run.card import model_card
from workbench.run.limits import check_limits
from workbench.run.needs import check_needs
from workbench.run.plan import Plan, errors_with_step
from workbench.run.recorder import Recorder
from workbench.run.save import save_model
from workbench.run.stage import restore_stage, run_stage
from workbench.run.versions import differences, versions_for
from workbench.runtime import distributed
from workbench.validation.model_class import checking_ahead


def execute(plan: Plan, folder: Path, *, force: bool, listener: Callable[[Event], None]) -> Report:
    """Runs the plan into `folder` and returns its report.

    Once the run has started, a failure is recorded in the report and not raised.
    """
    with files.claim(folder, plan.base.checkpoint.folder, force=force) as claim:
        check_needs(plan, folder)  # By now, what an unfinished run left behind is gone.
        recorder = Recorder(claim, listener)
        try:
            with (
                plan.runtime.activated(),
                checking_ahead(plan.base, in_process=plan.uses_device),
                BodyCopy(plan.base.weights, claim.work / files.BODY) as body_copy,
            ):
                subjects = _run_stages(plan, claim, recorder)
                check_limits(plan, recorder.report)
                name = _save(plan, subjects, claim, recorder, body_copy)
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


def run_worker(plan: Plan) -> None:
    """Runs the stages on a non-main process of a distributed run, and discards the output."""
    with TemporaryDirectory(prefix="workbench-") as name:
        claim = files.Claim(Path(name), Path(name))
        with plan.runtime.activated():
            _run_stages(plan, claim, Recorder(claim, lambda _: None))


def _run_stages(plan: Plan, claim: files.Claim, recorder: Recorder) -> list[Subject]:
    """Runs and scores every stage in order, and returns the model after each."""
    recipe = plan.recipe
    emit = recorder.emit
    _emit_start(plan, claim, emit)
    comparison = Comparison(plan.texts, recipe.eval, recipe.seed, emit)
    subjects: list[Subject] = []
    for number, stage in enumerate(plan.stages):
        began = time.monotonic()
        emit(Progress(stage=number, label="working"))
        subject = plan.base
        scored = plan.base
        cached = False
        if stage.entry:
            with errors_with_step(stage.depth, stage.entry.step, stage.place.variant):
                before = subjects[stage.place.parent]
                subject, scored, cached = _run_or_restore_step(
                    plan, number, before, claim, recorder
                )
        subjects.append(subject)
        # An export step has recorded its file's size, which overrides the model's.
        stats = subject.statistics() | recorder.report.stages[number].stats
        emit(Statistics(stage=number, stats=stats))
        if plan.texts:
            key = recorder.report.keys[number]
            comparison.add(scored, key, stage.place.parent, is_export=scored is not subject)
            if number or len(plan.stages) == 1:  # Score the base with the first step.
                comparison.score(range(number + 1))
        emit(StageDone(stage=number, seconds=round(time.monotonic() - began, 2), cached=cached))
    if plan.texts and recipe.eval.speed:
        comparison.time_generation()
    return subjects


def _emit_start(plan: Plan, claim: files.Claim, emit: Callable[[Event], None]) -> None:
    """Emits what is known before the first stage, and writes the pinned recipe."""
    recipe = plan.recipe
    versions = versions_for(plan.recipe)
    emit(
        Started(
            model=recipe.model.name,
            stages=[stage.name for stage in plan.stages],
            notes=[stage.entry.note if stage.entry else "" for stage in plan.stages],
            keys=[stage.key for stage in plan.stages],
            places=[stage.place for stage in plan.stages],
            versions=versions,
            runtime=plan.base.checkpoint.describe_runtime() if plan.uses_device else {},
        )
    )
    domains = find_options(recipe.eval, Corpus) if plan.texts else []
    for text in differences(recipe.versions, versions) + skipped_files(domains):
        emit(Note(stage=0, text=text))
    claim.write_text(files.RECIPE, to_yaml(recipe.pinned().to_data() | {"versions": versions}))


def _run_or_restore_step(
    plan: Plan, number: int, before: Subject, claim: files.Claim, recorder: Recorder
) -> tuple[Subject, Subject, bool]:
    """Returns the step's result, the model to score for it, and whether it came from the cache."""
    stage = plan.stages[number]
    emit = recorder.emit
    assert stage.entry
    step = stage.entry.step
    parent = stage.place.parent

    def current_key() -> str:
        """Returns the cache key, or a fresh one if an input file up to this step has changed."""
        keys = recorder.report.keys
        as_planned = keys[parent] == plan.stages[parent].key and input_stamps(step) == stage.inputs
        if keys[number] == stage.key and not as_planned:
            emit(Rekeyed(stage=number, key=unique_key()))
        return recorder.report.keys[number]

    context = _step_context(plan, number, current_key(), claim, emit)
    corpora = find_options(step, Corpus)
    for text in skipped_files(corpora):
        context.note(text)
    if leaks := sum(corpus.overlap().documents for corpus in corpora):
        context.note(
            f"Evaluation text occurs in {leaks:,} of its corpus's documents, and is left out."
        )
    if restored := restore_stage(before, context, recorder.report.keys[number]):
        return restored, restored, True
    result = run_stage(step, before, context)
    stage_cache.save(current_key(), before, result, context.explanation)
    return result.subject, context.scored or result.subject, False


def _step_context(
    plan: Plan, number: int, key: str, claim: files.Claim, emit: Callable[[Event], None]
) -> Context:
    """Builds the context that a step receives.

    A step sees only its depth in its chain, not its stage number, so that it gives the same result
    inside a study as alone.
    """
    stage = plan.stages[number]

    def emit_with_stage_number(event: Event) -> None:
        if getattr(event, "stage", 0):
            event = event.model_copy(update={"stage": number})
        emit(event)

    def output(name: str) -> Path:
        seed = "" if stage.place.seed is None else f"seed-{stage.place.seed}"
        return claim.stage_file("-".join(filter(None, (stage.place.variant, seed, name))))

    scratch = scratch_folder(key) if distributed.is_main_process() else claim.work / key
    return Context(
        stage.seed, stage.depth, emit_with_stage_number, output, scratch, plan.find_overlap
    )


def _save(
    plan: Plan, subjects: list[Subject], claim: files.Claim, recorder: Recorder, body_copy: BodyCopy
) -> str:
    """Saves each variant under its first seed, and returns the name of the first one's folder.

    Nothing is published until all is verified and on disk, so a failed run leaves no result.
    """
    ends = {variant: numbers[0] for variant, numbers in plan.ends.items()}
    for text in plan.base.checkpoint.notes:
        recorder.emit(Note(stage=0, text=text))
    for variant, number in ends.items():
        recorder.emit(Progress(label=f"saving and verifying {variant or 'the model'}"))
        card = model_card(subjects[number], recorder.report.chain(number))
        save_model(subjects[number], claim.stage_model(variant), card, body_copy)
    for file in claim.staged_files():
        flush(file)
    plan.base.checkpoint.check_unchanged()

    names = []
    for variant, number in ends.items():
        names.append(claim.free_name(f"{files.MODEL}-{variant}") if variant else files.MODEL)
        if variant:
            recorder.emit(FileSaved(name=names[-1], stage=number))
        claim.publish(claim.stage_model(variant), names[-1])
    for file in claim.staged_files():
        name = claim.free_name(file.name)  # Another file may have taken the name during the run.
        recorder.emit(FileSaved(name=name))
        claim.publish(file, name)
    return names[0]
