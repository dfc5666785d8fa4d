"""Compares a checkpoint's tensors with those that its class in transformers expects.

This needs torch, whose import takes as long as a whole prune. So a run without forward passes does
the check in a child process while the steps work, and caches the result.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from threading import Lock, Thread
from typing import Any

import numpy as np

from workbench.common import cache
from workbench.common.errors import WorkbenchError, describe, examples
from workbench.common.files import Json
from workbench.common.finding import Finding
from workbench.common.helper_process import HelperProcess, RemoteError
from workbench.model.configs import ROW_COUNTS
from workbench.model.kinds import ModelKind
from workbench.model.subject import Subject
from workbench.model.tensors import short_name
from workbench.runtime import transformers_server

Shapes = Mapping[str, tuple[int, ...]]

_torch_worker = HelperProcess(transformers_server.__name__, "--torch")
_faults_lock = Lock()
_faults_by_key: dict[str, Json] = {}


def against_class(
    config: Json, kind: ModelKind, shapes: Shapes, *, complete: bool = True
) -> Iterator[Finding]:
    """Yields a finding for tensors that are missing or have the wrong shape.

    `complete` says that `shapes` lists all of the model's tensors. Otherwise none counts as
    missing.
    """
    fix = "Restore it from the model's source, or correct config.json."
    try:
        faults = _faults(config, kind, shapes)
    except RemoteError as error:
        yield Finding("error", "shapes", f"transformers cannot build this model. {error}", fix)
        return
    for name, found, expected in faults["mismatched"][:3]:
        fault = f"{name} has the shape {found}, but the model's class expects {expected}."
        yield Finding("error", "shapes", fault, fix)
    if complete and faults["missing"]:
        missing = examples(faults["missing"])
        fault = f"These tensors are missing, and would be randomly initialized: {missing}."
        yield Finding("error", "shapes", fault, fix)


def subject_against_class(subject: Subject) -> Iterator[Finding]:
    """Yields findings for a stage's tensors, including any that a step left unused.

    If only vocabulary rows changed, the source is checked instead, since rows have a separate
    check.
    """
    source = subject.source
    unknown_counts = [key for key in source.text_config if "vocab" in key and key not in ROW_COUNTS]
    same_names = subject.tensors.keys() == source.tensors.keys()
    if same_names and subject.weights.same_architecture(source.weights) and not unknown_counts:
        subject = source
    kind = subject.checkpoint.kind
    # transformers would silently ignore a tensor that a step left behind.
    if subject is not source and (leftover := _unused_tensors(subject) - _unused_tensors(source)):
        fault = f"The model's class does not use {examples(sorted(leftover))}."
        yield Finding("error", "shapes", fault, "Drop them, or change the config to match.")
    yield from against_class(subject.saved_config, kind, subject.shapes)


def _unused_tensors(subject: Subject) -> set[str]:
    try:
        faults = _faults(subject.saved_config, subject.checkpoint.kind, subject.shapes)
    except RemoteError:
        return set()  # `against_class` reports this error.
    return set(map(short_name, faults["unused"])) - set(map(short_name, subject.spare_tensors))


@contextmanager
def checking_ahead(base: Subject, *, in_process: bool) -> Iterator[None]:
    """Checks the source in the background, unless this process will import torch anyway."""

    def check() -> None:
        with suppress(WorkbenchError):  # Verification meets the same error, and reports it.
            list(subject_against_class(base))

    if not (in_process or "torch" in sys.modules):
        Thread(target=check, daemon=True).start()
    try:
        yield
    finally:
        _torch_worker.stop()


def _faults(config: Json, kind: ModelKind, shapes: Shapes) -> Json:
    """Returns the `mismatched`, `missing` and `unused` tensors, cached in memory and on disk."""
    key = cache.digest("class faults", config, sorted(shapes.items()), version("transformers"))
    with _faults_lock:
        if key not in _faults_by_key and (cached := cache.read(key)):
            _faults_by_key[key] = json.loads(cached["faults"].item())
        if key not in _faults_by_key:
            _faults_by_key[key] = _compute_faults(
                config=config, shapes=shapes, class_mappings=kind.class_mappings
            )
            cache.write(key, {"faults": np.array(json.dumps(_faults_by_key[key]))})
        return _faults_by_key[key]


def _compute_faults(**arguments: Any) -> Json:
    """Runs the check in this process if torch is already imported, or else in a child process."""
    if "torch" not in sys.modules:
        try:
            return dict(_torch_worker.call("model_class_faults", **arguments))
        finally:
            _torch_worker.stop()
    try:
        return dict(json.loads(json.dumps(transformers_server.model_class_faults(**arguments))))
    except Exception as error:  # Model classes raise all kinds of errors for a bad config.
        raise RemoteError(describe(error)) from None
