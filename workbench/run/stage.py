"""One step of a run: from the cache if it is there, and otherwise run and put there."""

import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.model.subject import Subject, isolated
from workbench.plugin.registry import is_built_in
from workbench.plugin.step import Context, Step
from workbench.report.events import Event, Listing, Note, Point, Statistics
from workbench.run import stage_cache
from workbench.runtime import distributed


def restore_stage(subject: Subject, context: Context, key: str) -> Subject | None:
    if (found := stage_cache.load(key, subject)) is None or not found.whole:
        return None
    for event in found.events:
        context.emit(event)
    return found.subject


def run_stage(step: Step, subject: Subject, context: Context) -> stage_cache.Result:
    said: list[Event] = []
    files: list[str] = []

    def emit(event: Event) -> None:
        if isinstance(event, Statistics | Note | Listing | Point):
            said.append(event)
        context.emit(event)

    def output(name: str) -> Path:
        files.append(name)
        return context.output(name)

    own = replace(context, emit=emit, output=output)
    with suppress(OSError):  # Most steps do without.
        context.scratch.mkdir(parents=True, exist_ok=True)
    result = _run(step, subject, own)
    subject.checkpoint.check_unchanged()
    if distributed.world_size() > 1 and result is not subject:
        # All must score the model that is saved, though a step may differ between processes.
        result = stage_cache.unpack_model(
            distributed.from_leader(partial(stage_cache.pack_model, result)), subject
        )
    context.scored = own.scored
    context.explanation = own.explanation
    shutil.rmtree(context.scratch, ignore_errors=True)
    return stage_cache.Result(result, said, whole=not (files or own.scored))


def _run(step: Step, subject: Subject, context: Context) -> Subject:
    """Built-in steps change nothing in place, so they are spared the copies."""
    with nullcontext(subject) if is_built_in(type(step)) else isolated(subject) as given:
        result = step.run(given, context)
    if not isinstance(result, Subject):
        raise WorkbenchError("its run method must return a model.")
    if given is subject:
        return result
    context.scored = context.scored and context.scored.on(subject.checkpoint)
    return subject if result is given else result.on(subject.checkpoint)
