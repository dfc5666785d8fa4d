"""Two batches at a time on a processor, each on half of its threads.

Threads that share one operation wait for each other, and all wait while Python runs.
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
    threads = torch.get_num_threads()
    model = decoder.subject.torch_model()
    offloaded = any(parameter.is_meta for parameter in model.parameters())
    if decoder.device.type != "cpu" or offloaded or min(threads, len(items)) < 2:
        return [work(decoder, item) for item in items]
    idle = SimpleQueue[Decoder]()
    for own in (decoder, decoder.twin):
        idle.put(own)

    def run(item: T) -> R:
        own = idle.get()
        try:
            return work(own, item)
        finally:
            idle.put(own)

    pool = ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(threads // 2,))
    try:
        return list(pool.map(run, items))
    except BaseException:  # A batch can take minutes, and Ctrl-C reaches only this thread.
        with register_module_forward_pre_hook(_give_up):
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown()
        torch.set_num_threads(threads)


def _give_up(*_: object) -> None:
    raise CancelledError
