"""Where forward passes run and in which dtype, as the user asked for it.

That belongs to the machine and not to a recipe, so its defaults come from the environment.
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
    device: str = "auto"
    dtype: str = "auto"
    max_memory: int | None = None
    """The most bytes of weights on one device."""

    @classmethod
    def parse(cls, device: object = None, dtype: object = None, max_memory: object = None) -> Self:
        """Takes each setting that is not given from its `WORKBENCH_` variable, or as `auto`."""

        def setting(given: object, variable: str) -> str:
            return str(given or os.environ.get(f"WORKBENCH_{variable}") or "auto").lower()

        dtype = setting(dtype, "DTYPE").removeprefix("torch.")
        if dtype not in get_args(Dtype):
            choices = ", ".join(get_args(Dtype))
            raise UsageError(f"dtype or WORKBENCH_DTYPE is {dtype!r}. Use one of {choices}.")
        return cls(setting(device, "DEVICE"), dtype, _bytes(setting(max_memory, "MAX_MEMORY")))

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Makes this the runtime of what a plugin loads or computes by itself."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def active_runtime() -> Runtime:
    """That of the run which is under way, or outside a run that of the environment."""
    return _active.get() or Runtime.parse()


def _bytes(size: str) -> int | None:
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
