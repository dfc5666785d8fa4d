"""Compares a checkpoint's tensors with those that its class in transformers expects.

That takes torch, whose import costs as much as a whole prune. So a run that needs no forward pass
asks a process of its own while the steps work, and the answer is cached.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from importlib.metadata import version
from threading import Lock, Thread

import numpy as np

from workbench import stock
from workbench.cache import store
from workbench.checkpoint.configs import ROW_COUNTS
from workbench.errors import WorkbenchError, describe, examples
from workbench.files import Json
from workbench.finding import Finding
from workbench.stock.worker import model_class_faults
from workbench.subject import Subject

Shapes = Mapping[str, tuple[int, ...]]

_with_torch = stock.Worker("--torch")
_asking = Lock()
_answers: dict[str, Json] = {}


def against_class(config: Json, shapes: Shapes, *, complete: bool = True) -> Iterator[Finding]:
    """Unless `shapes` is `complete`, with all of the model's tensors, none counts as missing."""
    mend = "Restore it from the model's source, or correct config.json."
    try:
        faults = _faults(config, shapes)
    except stock.StockError as error:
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
    unknown_counts = [
        key for key in subject.text_config if "vocab" in key and key not in ROW_COUNTS
    ]
    if not (subject.dropped_parts or subject.added_head or unknown_counts):
        subject = subject.source
    shapes = {subject.saved_name(name): shape for name, shape in subject.shapes.items()}
    return against_class(subject.saved_config, shapes)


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


def _faults(config: Json, shapes: Shapes) -> Json:
    key = store.digest("model class", config, sorted(shapes.items()), version("transformers"))
    with _asking:
        if key not in _answers and (cached := store.read_alone(key)):
            _answers[key] = json.loads(cached["faults"].item())
        if key not in _answers:
            _answers[key] = _ask(deepcopy(config), {n: list(s) for n, s in shapes.items()})
            store.write(key, {"faults": np.array(json.dumps(_answers[key]))})
        return _answers[key]


def _ask(config: Json, shapes: dict[str, list[int]]) -> Json:
    if "torch" not in sys.modules:
        try:
            return dict(_with_torch.ask("model_class_faults", config=config, shapes=shapes))
        finally:
            _with_torch.stop()
    try:
        return dict(json.loads(json.dumps(model_class_faults(config, shapes))))
    except Exception as error:  # Each class has its own way to refuse a config.
        raise stock.StockError(describe(error)) from None
