"""Compares a checkpoint's tensors with those that its class in transformers expects.

That takes torch, whose import costs as much as a whole prune. So a run that needs no forward pass
asks a process of its own while the steps work, and the answer is cached.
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

_with_torch = HelperProcess(transformers_server.__name__, "--torch")
_asking = Lock()
_answers: dict[str, Json] = {}


def against_class(
    config: Json, kind: ModelKind, shapes: Shapes, *, complete: bool = True
) -> Iterator[Finding]:
    """Unless `shapes` is `complete`, with all of the model's tensors, none counts as missing."""
    mend = "Restore it from the model's source, or correct config.json."
    try:
        faults = _faults(config, kind, shapes)
    except RemoteError as error:
        yield Finding("error", "shapes", f"transformers cannot build this model. {error}", mend)
        return
    for name, found, expected in faults["mismatched"][:3]:
        fault = f"{name} has the shape {found}, but the model's class expects {expected}."
        yield Finding("error", "shapes", fault, mend)
    if complete and faults["missing"]:
        fault = f"These tensors are missing, and would be noise: {examples(faults['missing'])}."
        yield Finding("error", "shapes", fault, mend)


def subject_against_class(subject: Subject) -> Iterator[Finding]:
    """Where only rows changed, the source answers for the result: rows have their own check."""
    source = subject.source
    unknown_counts = [key for key in source.text_config if "vocab" in key and key not in ROW_COUNTS]
    same_names = subject.tensors.keys() == source.tensors.keys()
    if same_names and subject.weights.same_architecture(source.weights) and not unknown_counts:
        subject = source
    kind = subject.checkpoint.kind
    # transformers would pass over a tensor that a step left behind.
    if subject is not source and (stray := _unused_tensors(subject) - _unused_tensors(source)):
        fault = f"The model's class has no place for {examples(sorted(stray))}."
        yield Finding("error", "shapes", fault, "Drop them, or change the config to match.")
    yield from against_class(subject.saved_config, kind, subject.shapes)


def _unused_tensors(subject: Subject) -> set[str]:
    try:
        faults = _faults(subject.saved_config, subject.checkpoint.kind, subject.shapes)
    except RemoteError:
        return set()  # `against_class` tells it.
    return set(map(short_name, faults["unused"])) - set(map(short_name, subject.spare_tensors))


@contextmanager
def checking_ahead(base: Subject, *, in_process: bool) -> Iterator[None]:
    """Has the source checked in the background, unless this process will import torch anyway."""

    def check() -> None:
        with suppress(WorkbenchError):  # Verification meets the same error, and tells it.
            list(subject_against_class(base))

    if not (in_process or "torch" in sys.modules):
        Thread(target=check, daemon=True).start()
    try:
        yield
    finally:
        _with_torch.stop()


def _faults(config: Json, kind: ModelKind, shapes: Shapes) -> Json:
    key = cache.digest("class faults", config, sorted(shapes.items()), version("transformers"))
    with _asking:
        if key not in _answers and (cached := cache.read(key)):
            _answers[key] = json.loads(cached["faults"].item())
        if key not in _answers:
            _answers[key] = _ask(config=config, shapes=shapes, class_mappings=kind.class_mappings)
            cache.write(key, {"faults": np.array(json.dumps(_answers[key]))})
        return _answers[key]


def _ask(**question: Any) -> Json:
    if "torch" not in sys.modules:
        try:
            return dict(_with_torch.call("model_class_faults", **question))
        finally:
            _with_torch.stop()
    try:
        return dict(json.loads(json.dumps(transformers_server.model_class_faults(**question))))
    except Exception as error:  # Each class has its own way to refuse a config.
        raise RemoteError(describe(error)) from None
