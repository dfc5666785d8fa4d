"""A model that is larger than its device: Accelerate's `device_map` says where each layer goes."""

from collections import ChainMap
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from workbench.runtime import distributed
from workbench.runtime.device import free_bytes
from workbench.runtime.settings import Runtime

_WEIGHTS_SHARE = 0.8
"""Of a device's free memory. Activations need the rest."""


def fits(size: int, device: torch.device, runtime: Runtime) -> bool:
    room = runtime.max_memory
    if room is None and (free := free_bytes(device)) is not None:
        room = int(_WEIGHTS_SHARE * free)
    return room is None or size <= room


def device_map(empty: Any, device: torch.device, runtime: Runtime) -> dict[str, int | str]:
    """Layers fill `device`, then other accelerators, main memory and the disk.

    `empty` is the model on the meta device. The tables stay on `device`, as stages swap them.
    """
    import accelerate

    number = torch.empty(0, device=device).device.index or 0
    main: int | str = device.type if device.type in ("cpu", "mps") else number
    tables = [empty.get_input_embeddings(), empty.get_output_embeddings()]
    room = _room(accelerate.utils.get_max_memory(), main, runtime)
    room[main] = max(0, room[main] - sum(table.weight.nbytes for table in tables))
    unsplit = list(empty._no_split_modules or ())
    placed: dict[str, int | str] = accelerate.infer_auto_device_map(empty, room, unsplit)
    # transformers takes the place of the first parameter for the model's.
    first = next(name for name, _ in empty.named_parameters()).rpartition(".")[0]
    for name in (first, *(name for name, module in empty.named_modules() if module in tables)):
        _single_out(name, placed, empty)
        placed[name] = main
    return placed


def _room(free: dict[int | str, int], main: int | str, runtime: Runtime) -> dict[int | str, int]:
    """A named device stays alone, and so does each process's own."""
    with_others = runtime.device == "auto" and main != "cpu" and distributed.world_size() == 1
    room = {place: int(_WEIGHTS_SHARE * size) for place, size in free.items()}
    own = [place for place in room if place == main or (with_others and place != "cpu")]
    most = runtime.max_memory
    return {"cpu": room.get("cpu", 0)} | {p: room[p] if most is None else most for p in own}


def _single_out(name: str, placed: dict[str, int | str], model: torch.nn.Module) -> None:
    """Entries for the modules around this one give way to entries for their parts."""
    path = name.split(".")
    for depth in range(len(path)):
        if (around := ".".join(path[:depth])) in placed:
            place = placed.pop(around)
            module = model.get_submodule(around)
            own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
            parts = (part for part, _ in chain(module.named_children(), own))
            placed |= {".".join([*path[:depth], part]): place for part in parts}


def set_weight(model: torch.nn.Module, name: str, values: torch.Tensor, spill: Path) -> None:
    """An offloaded weight is fetched anew for each pass, so its new values go to the disk."""
    parameter = model.get_parameter(name)
    if not parameter.is_meta:
        parameter.data = values.to(parameter)
        return
    from accelerate.utils import OffloadedWeightsLoader, offload_state_dict

    module, _, attribute = name.rpartition(".")
    offload_state_dict(spill / name, {attribute: values.to(parameter.dtype)})
    hook: Any = model.get_submodule(module)._hf_hook
    hook.weights_map = ChainMap(OffloadedWeightsLoader(save_folder=spill / name), hook.weights_map)
