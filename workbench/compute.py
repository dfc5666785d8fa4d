"""Where forward passes run, and in which type.

That belongs to the machine and not to a recipe, so it lives in the environment, where the
processes that the app starts find it too.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, get_args

from pydantic import ByteSize, TypeAdapter, ValidationError

from workbench.errors import UsageError

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
_DTYPE, _MEMORY = "WORKBENCH_DTYPE", "WORKBENCH_MAX_MEMORY"
_VARIABLES = ("WORKBENCH_DEVICE", _DTYPE, _MEMORY)


class Compute(NamedTuple):
    device: str
    dtype: str
    max_memory: int | None
    """The most bytes of weights on one device."""


def chosen() -> Compute:
    device, dtype, memory = (os.environ.get(name, "").lower() or "auto" for name in _VARIABLES)
    if dtype not in get_args(Dtype):
        raise UsageError(f"{_DTYPE} is {dtype!r}. Use one of {', '.join(get_args(Dtype))}.")
    return Compute(device, dtype, None if memory == "auto" else _bytes(memory))


def choose(device: str | None, dtype: Dtype | None, max_memory: str | None) -> None:
    given = zip(_VARIABLES, (device, dtype, max_memory), strict=True)
    os.environ.update({name: value for name, value in given if value})


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """By default, the garbage collector takes a third of the time that importing torch does."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _bytes(size: str) -> int:
    try:
        if size.rstrip()[-1:].isalpha():  # A bare number would be read as bytes.
            return TypeAdapter(ByteSize).validate_python(size)
    except ValidationError:
        pass
    raise UsageError(f"--max-memory or {_MEMORY} is {size!r}. Give a size with its unit, as 6GB.")
