"""The one training loop. It shows its loss, and goes on where an interrupted run stopped."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from workbench.common.errors import WorkbenchError
from workbench.common.files import replacing
from workbench.plugin.step import Context
from workbench.runtime.distributed import from_leader

T = TypeVar("T")
Random = np.random.Generator
Best = tuple[float, list[Tensor]]
SECONDS_BETWEEN_CHECKPOINTS = 20.0
_POINTS = 40
_JUDGEMENTS = 3
_FLOAT16_LOSS_SCALE = 4.0**8


class Trainer:
    def __init__(self, context: Context, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is the one that the model computes in."""
        self.context = context
        self._first_scale = _FLOAT16_LOSS_SCALE if dtype == torch.float16 else 1.0

    def random(self, topic: str, step: int = 0) -> Random:
        """Each step draws from its own stream, so a resumed run sees the same batches."""
        return np.random.default_rng([self.context.seed, crc32(topic.encode()), step])

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """The tensors or plain data that `compute` gives, or gave before an interruption."""
        if (saved := self._load(name)) is None:
            self._save(name, saved := compute())
        result: T = saved
        return result

    def fit(
        self,
        name: str,
        optimizers: Sequence[torch.optim.Optimizer],
        loss_of: Callable[[Random], Tensor],
        steps: int,
        *,
        warm_up: int = 1,
        judge: Callable[[], float] | None = None,
    ) -> None:
        """Rates hold for the first third of the steps, and then fall to zero.

        `judge` gives a held-out loss. It is asked a few times, and the best state is kept.
        """
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"]]
        rates = [group["lr"] for group in groups]
        done, points, best, scale = self._resume(name, parameters, optimizers)
        judged = {math.ceil(steps * turn / _JUDGEMENTS) for turn in range(1, _JUDGEMENTS + 1)}
        losses = []
        saved_at = time.monotonic()
        for step in range(done, steps):
            for group, rate in zip(
                (g for o in optimizers for g in o.param_groups), rates, strict=True
            ):
                group["lr"] = rate * min(1, (step + 1) / warm_up, 1.5 * (1 - step / steps))
            with _deterministic(parameters[0].device):
                loss, scale = self._backward(
                    partial(self._loss, loss_of, name, step), parameters, scale
                )
            losses.append(loss)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            if judge and step + 1 in judged:
                self.context.plot(f"held-out bits per byte, {name}", step + 1, score := judge())
                if best is None or score < best[0]:
                    best = (score, [parameter.detach().clone() for parameter in parameters])
            due = time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS or step + 1 == steps
            if due or len(losses) * _POINTS >= steps:
                points.append((step + 1, fmean(losses)))
                losses.clear()
                if due:
                    states = [optimizer.state_dict() for optimizer in optimizers]
                    self._save(name, (step + 1, points, best, scale, parameters, states))
                    saved_at = time.monotonic()
                self.context.plot(f"loss, {name}", *points[-1])
                self.context.progress(name, step + 1, steps)
        if best:
            _assign(parameters, best[1])

    def _loss(self, loss_of: Callable[[Random], Tensor], name: str, step: int) -> Tensor:
        loss = loss_of(self.random(name, step))
        if not loss.isfinite():
            raise WorkbenchError(f"Training diverged while {name}: the loss is not finite.")
        return loss

    def _backward(
        self, batch_loss: Callable[[], Tensor], parameters: list[Tensor], scale: float
    ) -> tuple[float, float]:
        """Fills the gradients, and gives the loss and the loss scale for the next step.

        Small gradients are zero in float16 unless the loss is scaled up. Where they overflow
        instead, the batch is run again at a lower scale: a short training has no step to skip.
        """
        while True:
            loss = batch_loss()
            (loss * scale).backward()
            if scale == 1:
                return loss.item(), scale
            gradients = [p.grad.div_(scale) for p in parameters if p.grad is not None]
            if all(gradient.sum().isfinite() for gradient in gradients):
                return loss.item(), scale
            scale /= 4
            for parameter in parameters:
                parameter.grad = None

    def _resume(
        self, name: str, parameters: list[Tensor], optimizers: Sequence[torch.optim.Optimizer]
    ) -> tuple[int, list[tuple[int, float]], Best | None, float]:
        if (saved := self._load(name)) is None:
            return 0, [], None, self._first_scale
        done, points, best, scale, values, states = saved
        _assign(parameters, values)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        for point in points:
            self.context.plot(f"loss, {name}", *point)
        self.context.note(f"Resumed after step {done:,} of {name}.")
        return done, points, best, scale

    def _load(self, name: str) -> Any:
        """None if it is missing or damaged."""
        return from_leader(lambda: _read(self.context.scratch / name))

    def _save(self, name: str, value: object) -> None:
        """A checkpoint that cannot be written only costs time after an interruption."""
        with suppress(OSError, RuntimeError), replacing(self.context.scratch / name) as file:
            torch.save(value, file)


@contextmanager
def _deterministic(device: torch.device) -> Iterator[None]:
    """An accelerator's default kernels add in any order, so a replay would give other bytes."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with sdpa_kernel(SDPBackend.MATH):  # With warn_only, the fused ones stay as they are.
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def _read(path: Path) -> Any:
    """It may come from another device. The archive has checksums, which torch ignores."""
    with suppress(OSError, BadZipFile, RuntimeError), ZipFile(path) as archive:
        return None if archive.testzip() else torch.load(path, "cpu", weights_only=True)
    return None


def _assign(parameters: list[Tensor], values: list[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.data.copy_(value)
