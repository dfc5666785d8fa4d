"""The one training loop. It shows its loss, and goes on where an interrupted run stopped."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from workbench import Context, WorkbenchError, from_leader, replacing

T = TypeVar("T")
Random = np.random.Generator
Best = tuple[float, list[Tensor]]
SECONDS_BETWEEN_CHECKPOINTS = 20.0
_POINTS = 40
_JUDGEMENTS = 3


class Trainer:
    def __init__(self, context: Context) -> None:
        self.context = context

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
        done, points, best = self._resume(name, parameters, optimizers)
        judged = {math.ceil(steps * turn / _JUDGEMENTS) for turn in range(1, _JUDGEMENTS + 1)}
        losses, saved_at = [], time.monotonic()
        for step in range(done, steps):
            for group, rate in zip(
                (g for o in optimizers for g in o.param_groups), rates, strict=True
            ):
                group["lr"] = rate * min(1, (step + 1) / warm_up, 1.5 * (1 - step / steps))
            loss = loss_of(self.random(name, step))
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise WorkbenchError(f"Training diverged while {name}: the loss is not finite.")
            loss.backward()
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
                    self._save(name, (step + 1, points, best, parameters, states))
                    saved_at = time.monotonic()
                self.context.plot(f"loss, {name}", *points[-1])
                self.context.progress(name, step + 1, steps)
        if best:
            _assign(parameters, best[1])

    def _resume(
        self, name: str, parameters: list[Tensor], optimizers: Sequence[torch.optim.Optimizer]
    ) -> tuple[int, list[tuple[int, float]], Best | None]:
        if (saved := self._load(name)) is None:
            return 0, [], None
        done, points, best, values, states = saved
        _assign(parameters, values)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        for point in points:
            self.context.plot(f"loss, {name}", *point)
        self.context.note(f"Resumed after step {done:,} of {name}.")
        return done, points, best

    def _load(self, name: str) -> Any:
        """None if it is missing or damaged."""
        return from_leader(lambda: _read(self.context.scratch / name))

    def _save(self, name: str, value: object) -> None:
        """A checkpoint that cannot be written only costs time after an interruption."""
        with suppress(OSError, RuntimeError), replacing(self.context.scratch / name) as partial:
            torch.save(value, partial)


def _read(path: Path) -> Any:
    """It may come from another device. The archive has checksums, which torch ignores."""
    with suppress(OSError, BadZipFile, RuntimeError), ZipFile(path) as archive:
        return None if archive.testzip() else torch.load(path, "cpu", weights_only=True)
    return None


def _assign(parameters: list[Tensor], values: list[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.data.copy_(value)
