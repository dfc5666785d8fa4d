"""Converts `pytorch_model.bin` to safetensors in the cache, without running its pickled code."""

import os
import zipfile
from pathlib import Path
from pickle import UnpicklingError

from workbench.common.cache import converted_file, digest
from workbench.common.errors import WorkbenchError
from workbench.common.files import replacing, stamps


def as_safetensors(path: Path) -> Path:
    """Returns the path of the file's safetensors copy, converting it on first use."""
    converted = converted_file(digest(stamps([path])))
    if not converted.exists():
        try:
            with replacing(converted) as partial:
                _convert(path, partial)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot convert {path} into {converted.parent}: {error.strerror}. "
                "Set WORKBENCH_CACHE to a folder with room."
            ) from None
    os.utime(converted)
    return converted


def _convert(path: Path, destination: Path) -> None:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except UnpicklingError:
        raise WorkbenchError(
            f"{path} holds more than weights, or is damaged. Loading it could run code."
        ) from None
    except Exception as error:
        raise WorkbenchError(f"{path} is damaged or incomplete: {error}") from None
    if not (isinstance(stored, dict) and all(map(torch.is_tensor, stored.values()))):
        raise WorkbenchError(f"{path} is not a model's weights by their names.")
    tensors = {}
    storages = set()  # safetensors refuses tensors that share memory.
    views = set()
    for name, tensor in stored.items():
        view = (tensor.data_ptr(), tensor.shape)
        storage = tensor.untyped_storage().data_ptr()
        if not (view in views and name.endswith("lm_head.weight")):  # Skip a tied head.
            tensors[name] = (tensor.clone() if storage in storages else tensor).contiguous()
        storages.add(storage)
        views.add(view)
    try:
        save_file(tensors, destination)
    except SafetensorError as error:
        raise WorkbenchError(f"Cannot convert {path} into {destination.parent}: {error}") from None
