"""Computes the cache keys of stages. A key changes whenever any input of its stage does."""

from workbench.common.cache import digest, unique_key
from workbench.common.files import Stamp
from workbench.model.checkpoint import Checkpoint
from workbench.plugin.fingerprint import code_stamps, fingerprint
from workbench.plugin.registry import library_versions
from workbench.plugin.step import Step
from workbench.runtime.settings import Runtime


def model_key(checkpoint: Checkpoint) -> str:
    """Returns the base stage's key, from the source files, this package and its libraries."""
    source = checkpoint.source.pinned().root, checkpoint.stamps
    return digest(code_stamps("workbench"), library_versions(), source)


def step_key(parent_key: str, step: Step, seed: int, inputs: list[Stamp], runtime: Runtime) -> str:
    """Returns the key of a step applied to its parent. `inputs` are the step's `input_stamps`."""
    if not step.cacheable:  # A fresh key also prevents reuse of its scores and later steps.
        return unique_key()
    resolved_runtime = None
    if step.uses_device:
        from workbench.runtime import device

        resolved_runtime = device.fingerprint(runtime)
    plugin = fingerprint(type(step), step, inputs)
    return digest(parent_key, plugin, seed * step.seeded, resolved_runtime)
