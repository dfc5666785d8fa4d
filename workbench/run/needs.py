"""The disk space and memory that a run will take, estimated before it starts."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from workbench.common.errors import WorkbenchError
from workbench.report.display.text import megabytes
from workbench.run.plan import Plan

_LIBRARIES_BYTES = 400_000_000
_TORCH_BYTES = 700_000_000
_COPIES_OF_TABLES = 2


@dataclass(frozen=True)
class Needs:
    disk_bytes: int
    free_disk_bytes: int
    memory_bytes: int
    free_memory_bytes: int


def check_needs(plan: Plan, folder: Path) -> Needs:
    """It refuses only what cannot fit even at best, as when a prune leaves no row."""
    base = plan.base
    steps = [stage.entry.step for stage in plan.stages if stage.entry]
    tensors = base.checkpoint.tensors
    tables = sum(tensors[name].nbytes for name in base.table_names)
    droppable = sum(tensors[name].nbytes for name in base.spare_tensors)
    files = sum(step.file_bytes(base) for step in steps)
    existing = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    free_disk = shutil.disk_usage(existing).free
    disk = len(plan.ends) * base.size_bytes + files
    if disk - len(plan.ends) * (tables + droppable) > free_disk:
        raise WorkbenchError(
            f"The run writes about {megabytes(disk)}, and {existing} has {megabytes(free_disk)} "
            "free. Make room, or choose another --out."
        )

    free_memory = (
        min(psutil.virtual_memory().available, _container_limit()) + psutil.swap_memory().free
    )
    memory = _LIBRARIES_BYTES + _COPIES_OF_TABLES * tables
    if plan.texts or any(step.runs_model for step in steps):
        weights = _weights_in_memory(plan, free_memory)
        if weights > free_memory:
            hint = " With --no-eval, this recipe needs no such copy."
            raise WorkbenchError(
                f"Running the model takes {megabytes(weights)} of memory, and "
                f"{megabytes(free_memory)} is free. Try --dtype bfloat16, another --device, or "
                "--max-memory, which leaves the rest on the disk."
                + hint
                * (not any(step.runs_model for step in steps))
            )
        memory += _TORCH_BYTES + weights
    return Needs(disk, free_disk, memory, free_memory)


def _container_limit() -> int:
    """psutil gives the host's memory, though a container or a cluster's job may use less."""
    with suppress(OSError, ValueError):
        return int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii"))
    return sys.maxsize


def _weights_in_memory(plan: Plan, free: int) -> int:
    """The size in float32. torch is slow to import, so it is asked only if that is too much."""
    checkpoint = plan.base.checkpoint
    spare = plan.base.spare_tensors
    values = sum(tensor.size for name, tensor in checkpoint.tensors.items() if name not in spare)
    most = plan.runtime.max_memory or 4 * values
    if min(4 * values, most) <= free:
        return min(4 * values, most)
    from workbench.runtime.device import device_and_dtype

    device, dtype = device_and_dtype(checkpoint.tensors[checkpoint.embedding].dtype, plan.runtime)
    return values * dtype.itemsize if device.type == "cpu" else 0
