"""Coordinates the processes that `torchrun` or `accelerate launch` started.

All ranks run the same stages and split the forward passes, so each must call these functions in the
same order. Only rank 0, the main process, reads the cache and writes. Without a launcher, the world
size is 1 and nothing is exchanged.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.common.errors import UsageError, WorkbenchError
from workbench.runtime.settings import Runtime

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")
_TIMEOUT = timedelta(days=1)
"""Rank 0 may work alone for a long time. If a process dies, the launcher stops the others."""
_state: Any = None
_alone = ContextVar("alone", default=False)


def join_process_group(runtime: Runtime) -> Runtime:
    """Joins the launcher's process group, if there is one, and returns this process's runtime.

    Only commands call this: a user's distributed script may use the workbench on one rank alone.
    """
    global _state
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) < 2:
        return runtime
    import accelerate
    import torch

    if ":" in runtime.device:
        raise UsageError(
            f"Under a launcher, each process takes its own device, and not {runtime.device}."
        )
    found = torch.accelerator.current_accelerator(check_available=True)
    # MPS has no collective operations.
    on_cpu = runtime.device == "cpu" or found is None or found.type == "mps"
    _state = accelerate.PartialState(cpu=on_cpu, timeout=_TIMEOUT)
    if world_size() != int(os.environ["WORLD_SIZE"]):
        raise WorkbenchError(f"Accelerate cannot join processes on {found}. Use --device cpu.")
    atexit.register(_state.destroy_process_group)
    return replace(runtime, device="cpu") if on_cpu else runtime


def world_size() -> int:
    """Returns the number of processes, or 1 inside `from_leader` or `scatter_gather`."""
    return 1 if _state is None or _alone.get() else int(_state.num_processes)


def rank() -> int:
    """Returns this process's index, from 0."""
    return 0 if _state is None else int(_state.process_index)


def is_main_process() -> bool:
    """Returns whether this is rank 0."""
    return rank() == 0


def from_leader(work: Callable[[], R]) -> R:
    """Runs `work` on the main process only, and broadcasts its result to all ranks."""
    if world_size() == 1:
        return work()
    with _single_process():
        result: list[Any] = [work() if is_main_process() else None]
    with _collectives() as utils:
        utils.broadcast_object_list(result)
    shared: R = result[0]
    return shared


def scatter_gather(work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """Splits the items between the ranks round-robin, and returns all results in order.

    `work` must return one result for each item that it is given.
    """
    count = world_size()
    if count == 1:
        return work(items)
    with _single_process():
        local = work(items[rank() :: count])
    with _collectives() as utils:
        by_rank = utils.gather_object([local])
    return [by_rank[index % count][index // count] for index in range(len(items))]


def all_reduce(tensor: "Tensor") -> "Tensor":
    """Returns the sum of the tensor over all ranks."""
    with _collectives() as utils:
        total: Tensor = utils.reduce(tensor.contiguous(), "sum")
    return total


@contextmanager
def _single_process() -> Iterator[None]:
    """Makes `world_size()` return 1, so that nested calls exchange nothing."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@contextmanager
def _collectives() -> Iterator[Any]:
    """Yields Accelerate's collective operations, and turns their failures into user errors."""
    from accelerate import utils

    try:
        yield utils
    except RuntimeError as error:
        raise WorkbenchError(
            f"Rank {rank()} lost its connection to another process: {error}"
        ) from None
