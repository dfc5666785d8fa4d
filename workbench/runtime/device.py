"""Resolves a `Runtime` to a torch device and dtype on this machine."""

import torch

from workbench.common.errors import WorkbenchError
from workbench.runtime.settings import Runtime, active_runtime


def device_and_dtype(
    stored: str, runtime: Runtime | None = None
) -> tuple[torch.device, torch.dtype]:
    """Returns the device and compute dtype for weights stored as `BF16`, `F16` or `F32`."""
    runtime = runtime or active_runtime()
    device = _device(runtime.device)
    return device, _dtype(runtime.dtype, device, stored)


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.ones(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise WorkbenchError(f"Cannot compute on the device {name!r}: {reason}") from None


def _dtype(name: str, device: torch.device, stored: str) -> torch.dtype:
    """Resolves `auto` to the stored dtype, or to float32 on a CPU that would emulate it."""
    if name != "auto":
        named: torch.dtype = getattr(torch, name)
        return named
    if device.type != "cpu":
        return {"BF16": torch.bfloat16, "F16": torch.float16}.get(stored, torch.float32)
    fast = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if fast and stored == "BF16" else torch.float32


def describe_runtime(stored: str, runtime: Runtime) -> dict[str, str]:
    """Names the device, its hardware and the dtype: `{"device": "cpu (AVX2)", "dtype": ...}`."""
    device, dtype = device_and_dtype(stored, runtime)
    hardware = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu":
        hardware = getattr(torch.get_device_module(device), "get_device_name", str)(device)
    return {"device": f"{device.type} ({hardware})", "dtype": str(dtype).removeprefix("torch.")}


def free_bytes(device: torch.device) -> int | None:
    """Returns a CUDA or XPU device's free memory, including torch's cache, or else None."""
    if device.type not in ("cuda", "xpu"):
        return None
    module = torch.get_device_module(device)
    cached = module.memory_reserved(device) - module.memory_allocated(device)
    return int(module.mem_get_info(device)[0] + cached)


def fingerprint(runtime: Runtime) -> object:
    """Returns what the settings resolve to on this machine, for cache keys."""
    resolved = [describe_runtime(stored, runtime) for stored in ("BF16", "F16", "F32")]
    return resolved, runtime.max_memory
