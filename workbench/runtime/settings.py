"""Holds the device, dtype and memory limit that the user asked for.

These belong to the machine and not to a recipe, so their defaults come from the environment.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, Self, get_args

from pydantic import ByteSize, TypeAdapter, ValidationError

from workbench.common.errors import UsageError

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
_active: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)


@dataclass(frozen=True)
class Runtime:
    """The settings for forward passes. `device.py` resolves `auto`."""

    device: str = "auto"
    dtype: str = "auto"
    max_memory: int | None = None
    """The most bytes of weights on one device."""

    @classmethod
    def parse(cls, device: object = None, dtype: object = None, max_memory: object = None) -> Self:
        """Builds a runtime. A missing setting comes from its `WORKBENCH_` variable, else `auto`."""

        def setting(given: object, variable: str) -> str:
            return str(given or os.environ.get(f"WORKBENCH_{variable}") or "auto").lower()

        dtype = setting(dtype, "DTYPE").removeprefix("torch.")
        if dtype not in get_args(Dtype):
            choices = ", ".join(get_args(Dtype))
            raise UsageError(f"dtype or WORKBENCH_DTYPE is {dtype!r}. Use one of {choices}.")
        return cls(setting(device, "DEVICE"), dtype, _bytes(setting(max_memory, "MAX_MEMORY")))

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Makes this the default runtime, for models that a plugin loads itself."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def active_runtime() -> Runtime:
    """Returns the current run's runtime, or outside a run the environment's."""
    return _active.get() or Runtime.parse()


def _bytes(size: str) -> int | None:
    """Parses a size such as `6GB`. Returns None for `auto`."""
    if size == "auto":
        return None
    try:
        if size.rstrip()[-1:].isalpha():  # A bare number would be read as bytes.
            return TypeAdapter(ByteSize).validate_python(size)
    except ValidationError:
        pass
    raise UsageError(
        f"--max-memory or WORKBENCH_MAX_MEMORY is {size!r}. Give a size with its unit, as 6GB."
    )
