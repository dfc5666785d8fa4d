"""Runs two batches at a time on a CPU, each on half of the threads.

This keeps the cores busier: threads that share one operation wait for each other, and all of them
wait while Python runs.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from workbench.model.forward.decoder import Decoder

T = TypeVar("T")
R = TypeVar("R")


def in_streams(decoder: Decoder, work: Callable[[Decoder, T], R], items: Sequence[T]) -> list[R]:
    """Returns `work(decoder, item)` for each item in order, on two threads where that helps."""
    threads = torch.get_num_threads()
    model = decoder.subject.torch_model()
    offloaded = any(parameter.is_meta for parameter in model.parameters())
    if decoder.device.type != "cpu" or offloaded or min(threads, len(items)) < 2:
        return [work(decoder, item) for item in items]
    idle = SimpleQueue[Decoder]()
    for worker in (decoder, decoder.replica):
        idle.put(worker)

    def run(item: T) -> R:
        worker = idle.get()
        try:
            return work(worker, item)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(threads // 2,))
    try:
        return list(pool.map(run, items))
    except BaseException:  # A batch can take minutes, and Ctrl-C reaches only this thread.
        with register_module_forward_pre_hook(_cancel_forward):
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown()
        torch.set_num_threads(threads)


def _cancel_forward(*_: object) -> None:
    raise CancelledError
