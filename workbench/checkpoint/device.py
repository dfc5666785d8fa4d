"""The device and type that `workbench/compute.py` stands for on this machine."""

import torch

from workbench import compute
from workbench.errors import WorkbenchError


def device_and_dtype(stored: str) -> tuple[torch.device, torch.dtype]:
    """Where to compute, and in which type, for values that are stored as BF16, F16 or F32."""
    device = _device()
    return device, _dtype(device, stored)


def _device() -> torch.device:
    if (name := compute.chosen().device) == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.ones(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise WorkbenchError(f"Cannot compute on the device {name!r}: {reason}") from None


def _dtype(device: torch.device, stored: str) -> torch.dtype:
    """The stored type where it is fast. Without instructions for it, it is far slower."""
    if (name := compute.chosen().dtype) != "auto":
        named: torch.dtype = getattr(torch, name)
        return named
    if device.type != "cpu":
        return {"BF16": torch.bfloat16, "F16": torch.float16}.get(stored, torch.float32)
    fast = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if fast and stored == "BF16" else torch.float32
