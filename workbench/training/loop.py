"""Runs the training loop of every step: schedule, loss curves, validation and checkpoints."""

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
"""The lowest validation loss so far, and the parameters that gave it."""

SECONDS_BETWEEN_CHECKPOINTS = 20.0
_PLOT_POINTS = 40
# These were chosen by hand.
_VALIDATIONS = 3
_DECAY_SLOPE = 1.5  # The learning rate decays over the last 1 / 1.5 of the steps.
_FLOAT16_LOSS_SCALE = 4.0**8
_LOSS_SCALE_BACKOFF = 4


class Trainer:
    """Trains tensors for a step, reproducibly, and resumes after an interruption.

    Checkpoints are files in `context.scratch`. Each `name` given to `once` or `fit` is a file name
    there, so it must be unique within the step. In a distributed run, every process must make the
    same calls in the same order.

    Example:
        trainer = Trainer(context, decoder.dtype)
        trainer.fit("fitting rows", [torch.optim.Adam([rows], 1e-3)], batch_loss, steps=100)
    """

    def __init__(self, context: Context, dtype: torch.dtype = torch.float32) -> None:
        """Creates a trainer for one run of a step.

        Args:
            context: The step's context, for its seed, scratch folder, progress and plots.
            dtype: The type that the model computes in. float16 turns on loss scaling.
        """
        self.context = context
        self._initial_scale = _FLOAT16_LOSS_SCALE if dtype == torch.float16 else 1.0

    def random(self, topic: str, step: int = 0) -> Random:
        """Returns a NumPy generator that depends only on the run's seed, `topic` and `step`.

        Each training step draws from a separate stream, so a resumed run sees the same batches.
        """
        return np.random.default_rng([self.context.seed, crc32(topic.encode()), step])

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """Returns `compute()`, or the result saved under `name` before an interruption.

        The result must be tensors or plain data, and not None. Saved tensors come back on the CPU.
        """
        saved = self._load(name)
        if saved is None:
            saved = compute()
            self._save(name, saved)
        result: T = saved
        return result

    def fit(
        self,
        name: str,
        optimizers: Sequence[torch.optim.Optimizer],
        loss_fn: Callable[[Random], Tensor],
        steps: int,
        *,
        warm_up: int = 1,
        validate: Callable[[], float] | None = None,
    ) -> None:
        """Trains the optimizers' parameters in place, from the last checkpoint if there is one.

        Each learning rate holds for the first third of the steps, and then falls linearly to zero.

        Args:
            name: Labels the progress and the curves, names the checkpoint, and seeds the batches.
            optimizers: All are stepped after each batch. Their rates are the schedule's peaks.
            loss_fn: Returns one batch's scalar loss. It must take all its randomness from the
                generator that it is given, since a batch may be run again.
            steps: The number of batches.
            warm_up: The number of steps over which the rates rise linearly.
            validate: Returns the held-out bits per byte of the current parameters. It is called
                after each third of the steps, and the parameters end at the best of those points.

        Raises:
            WorkbenchError: If a batch's loss is not finite.
        """
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"]]
        rates = [group["lr"] for group in groups]
        done, points, best, scale = self._resume(name, parameters, optimizers)
        # Loading a checkpoint replaces the optimizers' groups.
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        validation_steps = {
            math.ceil(steps * turn / _VALIDATIONS) for turn in range(1, _VALIDATIONS + 1)
        }
        losses = []
        saved_at = time.monotonic()
        for step in range(done, steps):
            schedule = min(1, (step + 1) / warm_up, _DECAY_SLOPE * (1 - step / steps))
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate * schedule
            batch_loss = partial(self._loss, loss_fn, name, step)
            with _deterministic(parameters[0].device):
                loss, scale = self._backward(batch_loss, parameters, scale)
            losses.append(loss)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            if validate and step + 1 in validation_steps:
                score = validate()
                self.context.plot(f"held-out bits per byte, {name}", step + 1, score)
                if best is None or score < best[0]:
                    best = (score, [parameter.detach().clone() for parameter in parameters])
            elapsed = time.monotonic() - saved_at
            checkpoint_due = elapsed >= SECONDS_BETWEEN_CHECKPOINTS or step + 1 == steps
            if checkpoint_due or len(losses) * _PLOT_POINTS >= steps:
                points.append((step + 1, fmean(losses)))
                losses.clear()
                if checkpoint_due:
                    states = [optimizer.state_dict() for optimizer in optimizers]
                    self._save(name, (step + 1, points, best, scale, parameters, states))
                    saved_at = time.monotonic()
                self.context.plot(f"loss, {name}", *points[-1])
                self.context.progress(name, step + 1, steps)
        if best:
            _assign(parameters, best[1])

    def _loss(self, loss_fn: Callable[[Random], Tensor], name: str, step: int) -> Tensor:
        """Returns the loss of one step's batch, and fails if it is not finite."""
        loss = loss_fn(self.random(name, step))
        if not loss.isfinite():
            raise WorkbenchError(f"Training diverged while {name}: the loss is not finite.")
        return loss

    def _backward(
        self, batch_loss: Callable[[], Tensor], parameters: list[Tensor], scale: float
    ) -> tuple[float, float]:
        """Fills the gradients, and returns the loss and the loss scale for the next step.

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
            scale /= _LOSS_SCALE_BACKOFF
            for parameter in parameters:
                parameter.grad = None

    def _resume(
        self, name: str, parameters: list[Tensor], optimizers: Sequence[torch.optim.Optimizer]
    ) -> tuple[int, list[tuple[int, float]], Best | None, float]:
        """Restores a checkpoint. Returns the steps done, loss curve, best state and loss scale."""
        if (saved := self._load(name)) is None:
            return 0, [], None, self._initial_scale
        done, points, best, scale, values, states = saved
        _assign(parameters, values)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        for point in points:
            self.context.plot(f"loss, {name}", *point)
        self.context.note(f"Resumed after step {done:,} of {name}.")
        return done, points, best, scale

    def _load(self, name: str) -> Any:
        """Returns the main process's checkpoint, or None if it is missing or damaged."""
        return from_leader(lambda: _read(self.context.scratch / name))

    def _save(self, name: str, value: object) -> None:
        """Writes a checkpoint. A failure is ignored: it only costs time after an interruption."""
        with suppress(OSError, RuntimeError), replacing(self.context.scratch / name) as file:
            torch.save(value, file)


@contextmanager
def _deterministic(device: torch.device) -> Iterator[None]:
    """Selects deterministic kernels on an accelerator.

    Its default kernels add in any order, so a replay would give other bytes.
    """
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
    """Loads a checkpoint onto the CPU, since another device may have written it.

    The archive's checksums are verified here because torch ignores them.
    """
    with suppress(OSError, BadZipFile, RuntimeError), ZipFile(path) as archive:
        return None if archive.testzip() else torch.load(path, "cpu", weights_only=True)
    return None


def _assign(parameters: list[Tensor], values: list[Tensor]) -> None:
    for parameter, value in zip(parameters, values, strict=True):
        parameter.data.copy_(value)
