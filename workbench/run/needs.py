"""Estimates the disk space and memory that a run needs, before it starts."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from workbench.common.errors import WorkbenchError
from workbench.report.display.text import megabytes
from workbench.run.plan import Plan

# Rough allowances for the memory estimate, chosen by hand.
_LIBRARIES_BYTES = 400_000_000
_TORCH_BYTES = 700_000_000
_COPIES_OF_TABLES = 2


@dataclass(frozen=True)
class Needs:
    """A run's estimated disk and memory use, and how much of each is free."""

    disk_bytes: int
    free_disk_bytes: int
    memory_bytes: int
    free_memory_bytes: int


def check_needs(plan: Plan, folder: Path) -> Needs:
    """Returns the run's estimated needs, and raises if it cannot fit.

    It raises only if even the best case is too large, such as a prune that removes every row.
    """
    base = plan.base
    steps = [stage.entry.step for stage in plan.stages if stage.entry]
    tensors = base.checkpoint.tensors
    table_bytes = sum(tensors[name].nbytes for name in base.table_names)
    droppable_bytes = sum(tensors[name].nbytes for name in base.spare_tensors)
    export_bytes = sum(step.file_bytes(base) for step in steps)
    existing = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    free_disk = shutil.disk_usage(existing).free
    disk = len(plan.ends) * base.size_bytes + export_bytes
    if disk - len(plan.ends) * (table_bytes + droppable_bytes) > free_disk:
        raise WorkbenchError(
            f"The run writes about {megabytes(disk)}, and {existing} has {megabytes(free_disk)} "
            "free. Make room, or choose another --out."
        )

    free_memory = (
        min(psutil.virtual_memory().available, _container_limit()) + psutil.swap_memory().free
    )
    memory = _LIBRARIES_BYTES + _COPIES_OF_TABLES * table_bytes
    runs_model = any(step.runs_model for step in steps)
    if plan.texts or runs_model:
        weights = _weights_in_memory(plan, free_memory)
        if weights > free_memory:
            hint = "" if runs_model else " With --no-eval, this recipe needs no such copy."
            raise WorkbenchError(
                f"Running the model takes {megabytes(weights)} of memory, and "
                f"{megabytes(free_memory)} is free. Try --dtype bfloat16, another --device, or "
                "--max-memory, which leaves the rest on the disk." + hint
            )
        memory += _TORCH_BYTES + weights
    return Needs(disk, free_disk, memory, free_memory)


def _container_limit() -> int:
    """Returns the cgroup's memory limit, since psutil reports the memory of the whole host."""
    with suppress(OSError, ValueError):
        return int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii"))
    return sys.maxsize


def _weights_in_memory(plan: Plan, free: int) -> int:
    """Returns the bytes of CPU memory that the loaded weights take.

    It assumes float32 on the CPU. Only if that does not fit does it import torch, which is slow, to
    find the real device and dtype.
    """
    checkpoint = plan.base.checkpoint
    spare = plan.base.spare_tensors
    parameters = sum(
        tensor.size for name, tensor in checkpoint.tensors.items() if name not in spare
    )
    float32_bytes = 4 * parameters
    upper_bound = min(float32_bytes, plan.runtime.max_memory or float32_bytes)
    if upper_bound <= free:
        return upper_bound
    from workbench.runtime.device import device_and_dtype

    device, dtype = device_and_dtype(checkpoint.tensors[checkpoint.embedding].dtype, plan.runtime)
    return parameters * dtype.itemsize if device.type == "cpu" else 0
