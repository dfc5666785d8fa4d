"""Runs one step of a run, or restores its result from the cache."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.model.edits import computed_once
from workbench.model.subject import Subject, isolated
from workbench.plugin.registry import is_built_in
from workbench.plugin.step import Context, Step
from workbench.report.events import Event, Listing, Note, Point, Statistics
from workbench.run import stage_cache
from workbench.runtime import distributed


def restore_stage(subject: Subject, context: Context, key: str) -> Subject | None:
    """Returns the step's cached model and replays its events, or None if the step must run."""
    if (found := stage_cache.load(key, subject)) is None or not found.whole:
        return None
    for event in found.events:
        context.emit(event)
    return found.subject


def run_stage(step: Step, subject: Subject, context: Context) -> stage_cache.Result:
    """Runs the step, and returns its model with the events that are worth caching."""
    events: list[Event] = []
    files: list[str] = []

    def emit(event: Event) -> None:
        if isinstance(event, Statistics | Note | Listing | Point):
            events.append(event)
        context.emit(event)

    def output(name: str) -> Path:
        files.append(name)
        return context.output(name)

    step_context = replace(context, emit=emit, output=output)
    with suppress(OSError):  # Most steps never use the scratch folder.
        context.scratch.mkdir(parents=True, exist_ok=True)
    result = _run(step, subject, step_context)
    subject.checkpoint.check_unchanged()
    if distributed.world_size() > 1 and result is not subject:
        # A step's result may differ between processes, and all must score the one that is saved.
        result = stage_cache.unpack_model(
            distributed.from_leader(partial(stage_cache.pack_model, result)), subject
        )
    context.scored = step_context.scored
    context.explanation = step_context.explanation
    shutil.rmtree(context.scratch, ignore_errors=True)
    return stage_cache.Result(result, events, whole=not (files or step_context.scored))


def _run(step: Step, subject: Subject, context: Context) -> Subject:
    """Calls the step. A third-party step gets an isolated copy, since it may edit in place."""
    if is_built_in(type(step)):
        return step.run(subject, context)
    folder = context.scratch.parent if context.scratch.is_dir() else None

    def detached(model: Subject) -> Subject:
        return model.with_weights(computed_once(model.tensors, folder)).on(subject.checkpoint)

    with isolated(subject) as given:
        result = step.run(given, context)
        if not isinstance(result, Subject):
            raise WorkbenchError("its run method must return a model.")
        context.scored = context.scored and detached(context.scored)
        return subject if result is given else detached(result)
