"""The processes that `torchrun` or `accelerate launch` started together.

All run the same stages and divide the forward passes, so each must reach these functions in the
same order. Rank 0 leads: it alone reads the cache and writes. A lone process is a team of one.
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
_PATIENCE = timedelta(days=1)
"""The leader may work alone for long. If a process dies, the launcher stops the others."""
_state: Any = None
_alone = ContextVar("alone", default=False)


def join(runtime: Runtime) -> Runtime:
    """Joins the launcher's process group, if there is one, and gives this process's runtime.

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
    on_cpu = (
        runtime.device == "cpu" or found is None or found.type == "mps"
    )  # MPS has no collectives.
    _state = accelerate.PartialState(cpu=on_cpu, timeout=_PATIENCE)
    if world_size() != int(os.environ["WORLD_SIZE"]):
        raise WorkbenchError(f"Accelerate cannot join processes on {found}. Use --device cpu.")
    atexit.register(_state.destroy_process_group)
    return replace(runtime, device="cpu") if on_cpu else runtime


def world_size() -> int:
    """Within a process's own share of some work, it is 1."""
    return 1 if _state is None or _alone.get() else int(_state.num_processes)


def rank() -> int:
    return 0 if _state is None else int(_state.process_index)


def is_main_process() -> bool:
    return rank() == 0


def from_leader(work: Callable[[], R]) -> R:
    """Under a launcher, only rank 0 does the work. All processes get its result."""
    if world_size() == 1:
        return work()
    with _by_itself():
        result: list[Any] = [work() if is_main_process() else None]
    with _exchange() as utils:
        utils.broadcast_object_list(result)
    shared: R = result[0]
    return shared


def scatter_gather(work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
    """`work` gives a result for each of its items. Processes take the items in turn."""
    if (count := world_size()) == 1:
        return work(items)
    with _by_itself():
        own = work(items[rank() :: count])
    with _exchange() as utils:
        shares = utils.gather_object([own])
    return [shares[place % count][place // count] for place in range(len(items))]


def all_reduce(tensor: "Tensor") -> "Tensor":
    with _exchange() as utils:
        total: Tensor = utils.reduce(tensor.contiguous(), "sum")
    return total


@contextmanager
def _by_itself() -> Iterator[None]:
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@contextmanager
def _exchange() -> Iterator[Any]:
    from accelerate import utils

    try:
        yield utils
    except RuntimeError as error:
        raise WorkbenchError(f"Rank {rank()} lost touch with another process: {error}") from None
