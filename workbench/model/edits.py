"""Checks and applies a step's edits of tensors and config settings."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from workbench.common.errors import WorkbenchError, did_you_mean, examples
from workbench.common.files import Json
from workbench.model.configs import ROW_COUNTS
from workbench.model.tensors import FLOATS, ComputedTensor, LazyTensor, Table, Tensors, short_name

Change = Table | Callable[[], Table] | LazyTensor | None


def edited_tensors(tensors: Tensors, changes: Mapping[str, Change], like: str) -> Tensors:
    """Returns the tensors after `Subject.with_weights`. A new one gets the dtype of `like`."""
    edited = dict(tensors)
    for given, change in changes.items():
        name = given if given in edited else _full_name(given, edited)
        if name not in edited and (change is None or callable(change)):
            raise WorkbenchError(f"The model has no tensor {name}.{did_you_mean(name, edited)}")
        if change is None:
            del edited[name]
        elif isinstance(change, LazyTensor):
            edited[name] = change
        else:
            edited[name] = edited.get(name, tensors[like]).replaced(change)
    return edited


def _full_name(name: str, tensors: Tensors) -> str:
    """Returns the tensor that has this name under another prefix, or else the name itself.

    transformers would load both spellings into one parameter, and either might win.
    """
    matches = [other for other in tensors if short_name(other) == short_name(name)]
    if len(matches) > 1:
        raise WorkbenchError(f"{name} could be any of {examples(matches)}. Give its full name.")
    return matches[0] if matches else name


def checked_settings(settings: Mapping[str, Any], known: Collection[str]) -> Json:
    """Returns a copy of config settings as JSON values, and refuses any that would do nothing."""
    for key in settings:
        if key in (*ROW_COUNTS, "tie_word_embeddings"):
            raise WorkbenchError(f"{key} follows the tensors, so change those instead.")
        if key not in known:
            raise WorkbenchError(f"The config has no setting {key}.{did_you_mean(key, known)}")
    return dict(json.loads(json.dumps(settings, default=lambda value: value.tolist())))


def computed_once(tensors: Tensors, folder: Path | None) -> dict[str, Table]:
    """Calls each tensor's function now, and maps the results from a temporary file in `folder`.

    A function may be random, or read state that ends with its step. If it ran for each use, the
    model that is saved could differ from the one that was scored.
    """
    lazy = {name: t for name, t in tensors.items() if isinstance(t, ComputedTensor) and t.size}
    if not lazy:
        return {}
    with TemporaryFile(dir=folder) as file:
        offsets = {}
        for name, tensor in lazy.items():
            offsets[name] = file.seek(-file.tell() % 4, 1)  # Aligned for float32.
            file.write(np.ascontiguousarray(tensor.read()).reshape(-1).view(np.uint8).data)
        file.flush()
        data = np.memmap(file, mode="r")
    return {
        name: np.frombuffer(data, FLOATS[t.dtype], t.size, offsets[name]).reshape(t.shape)
        for name, t in lazy.items()
    }
