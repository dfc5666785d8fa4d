"""Where forward passes run, and in which type.

That belongs to the machine and not to a recipe, so it lives in the environment, where the
processes that the app starts find it too.
"""

import os
from typing import Literal, NamedTuple, get_args

from workbench.errors import UsageError

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
_DEVICE, _DTYPE = "WORKBENCH_DEVICE", "WORKBENCH_DTYPE"


class Compute(NamedTuple):
    device: str
    dtype: str


def chosen() -> Compute:
    device, dtype = (os.environ.get(name, "").lower() or "auto" for name in (_DEVICE, _DTYPE))
    if dtype not in get_args(Dtype):
        raise UsageError(f"{_DTYPE} is {dtype!r}. Use one of {', '.join(get_args(Dtype))}.")
    return Compute(device, dtype)


def choose(device: str | None, dtype: Dtype | None) -> None:
    os.environ.update({n: value for n, value in ((_DEVICE, device), (_DTYPE, dtype)) if value})
