"""The one training loop. It shows its loss, and goes on where an interrupted run stopped."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from workbench import Context, WorkbenchError

T = TypeVar("T")
Random = np.random.Generator
SECONDS_BETWEEN_CHECKPOINTS = 20.0
_POINTS = 40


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
    ) -> None:
        """Rates hold for the first third of the steps, and then fall to zero."""
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"]]
        rates = [group["lr"] for group in groups]
        done, points = self._resume(name, parameters, optimizers)
        losses, saved_at = [], time.monotonic()
        for step in range(done, steps):
            for group, rate in zip(
                (g for o in optimizers for g in o.param_groups), rates, strict=True
            ):
                group["lr"] = rate * min(1, 1.5 * (1 - step / steps))
            loss = loss_of(self.random(name, step))
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise WorkbenchError(f"Training diverged while {name}: the loss is not finite.")
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            due = time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS or step + 1 == steps
            if due or len(losses) * _POINTS >= steps:
                points.append((step + 1, fmean(losses)))
                losses.clear()
                if due:
                    states = [optimizer.state_dict() for optimizer in optimizers]
                    self._save(name, (step + 1, points, parameters, states))
                    saved_at = time.monotonic()
                self.context.plot(f"loss, {name}", *points[-1])
                self.context.progress(name, step + 1, steps)

    def _resume(
        self, name: str, parameters: list[Tensor], optimizers: Sequence[torch.optim.Optimizer]
    ) -> tuple[int, list[tuple[int, float]]]:
        if (saved := self._load(name)) is None:
            return 0, []
        done, points, values, states = saved
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.copy_(value)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        for point in points:
            self.context.plot(f"loss, {name}", *point)
        self.context.note(f"Resumed after step {done:,} of {name}.")
        return done, points

    def _load(self, name: str) -> Any:
        path = self.context.scratch / name
        return torch.load(path, weights_only=True) if path.exists() else None

    def _save(self, name: str, value: object) -> None:
        self.context.scratch.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=self.context.scratch, delete=False) as file:
            torch.save(value, file)
        Path(file.name).replace(self.context.scratch / name)
