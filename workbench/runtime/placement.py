"""Offloads a model that is larger than its device, through Accelerate's `device_map`."""

from collections import ChainMap
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from workbench.runtime import distributed
from workbench.runtime.device import free_bytes
from workbench.runtime.settings import Runtime

_WEIGHTS_SHARE = 0.8
"""The share of free memory for weights, chosen by hand. Activations need the rest."""


def fits(size: int, device: torch.device, runtime: Runtime) -> bool:
    """Returns whether `size` bytes of weights fit on the device. True if no limit is known."""
    budget = runtime.max_memory
    if budget is None and (free := free_bytes(device)) is not None:
        budget = int(_WEIGHTS_SHARE * free)
    return budget is None or size <= budget


def device_map(empty: Any, device: torch.device, runtime: Runtime) -> dict[str, int | str]:
    """Assigns layers to `device` first, then to other accelerators, CPU memory and the disk.

    `empty` is the model on the meta device. The tables stay on `device`, since stages swap them.
    """
    import accelerate

    index = torch.empty(0, device=device).device.index or 0
    main: int | str = device.type if device.type in ("cpu", "mps") else index
    tables = [empty.get_input_embeddings(), empty.get_output_embeddings()]
    budget = _memory_budgets(accelerate.utils.get_max_memory(), main, runtime)
    budget[main] = max(0, budget[main] - sum(table.weight.nbytes for table in tables))
    unsplit = list(empty._no_split_modules or ())
    mapping: dict[str, int | str] = accelerate.infer_auto_device_map(empty, budget, unsplit)
    # transformers takes the first parameter's device as the model's.
    first = next(name for name, _ in empty.named_parameters()).rpartition(".")[0]
    for name in (first, *(name for name, module in empty.named_modules() if module in tables)):
        _split_ancestors(name, mapping, empty)
        mapping[name] = main
    return mapping


def _memory_budgets(
    free: dict[int | str, int], main: int | str, runtime: Runtime
) -> dict[int | str, int]:
    """Returns the bytes of weights that each device may hold.

    Other accelerators are used only with the device `auto`, in a single process.
    """
    with_others = runtime.device == "auto" and main != "cpu" and distributed.world_size() == 1
    usable = {device: int(_WEIGHTS_SHARE * size) for device, size in free.items()}
    budgets: dict[int | str, int] = {"cpu": usable.get("cpu", 0)}
    for device, size in usable.items():
        if device == main or (with_others and device != "cpu"):
            budgets[device] = size if runtime.max_memory is None else runtime.max_memory
    return budgets


def _split_ancestors(name: str, mapping: dict[str, int | str], model: torch.nn.Module) -> None:
    """Replaces the entries of a module's ancestors by their children's, so it can move alone."""
    path = name.split(".")
    for depth in range(len(path)):
        ancestor = ".".join(path[:depth])
        if ancestor in mapping:
            device = mapping.pop(ancestor)
            module = model.get_submodule(ancestor)
            tensors = chain(
                module.named_parameters(recurse=False), module.named_buffers(recurse=False)
            )
            parts = (part for part, _ in chain(module.named_children(), tensors))
            mapping |= {".".join([*path[:depth], part]): device for part in parts}


def set_weight(model: torch.nn.Module, name: str, values: torch.Tensor, spill: Path) -> None:
    """Sets a parameter's values. An offloaded one is written to the folder `spill`.

    Accelerate reloads an offloaded weight for each forward pass, so assigning to it would not last.
    """
    parameter = model.get_parameter(name)
    if not parameter.is_meta:
        parameter.data = values.to(parameter)
        return
    from accelerate.utils import OffloadedWeightsLoader, offload_state_dict

    module, _, attribute = name.rpartition(".")
    offload_state_dict(spill / name, {attribute: values.to(parameter.dtype)})
    hook: Any = model.get_submodule(module)._hf_hook
    hook.weights_map = ChainMap(OffloadedWeightsLoader(save_folder=spill / name), hook.weights_map)
