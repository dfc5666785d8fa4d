"""A stand-in for CUDA on a CPU build of torch. It computes on the CPU, and only tracks placement.

It sees the calls that Python makes, so it covers neither the backward pass nor `device_map`.
"""

import traceback
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda:0")
# Real CUDA lets these take tensors of both devices. Optimizers keep their step counts on the host.
_MAY_MIX = ("copy_", "view_as", "expand_as", "_has_compatible", "__set__", "_foreach", "_fused")


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _names_cpu(value):
    return isinstance(value, str | torch.device) and str(value) == "cpu"


class FakeGpu(TorchFunctionMode):
    """`violations` lists the calls from our own code that a real device would refuse."""

    def __init__(self):
        super().__init__()
        self.violations = set()
        self.storages = WeakSet()

    def holds(self, tensor):
        return tensor.is_sparse or tensor.untyped_storage() in self.storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__.__name__ == "device" and self.holds(args[0]):
            return CUDA
        if name in ("__get__", "_parse_to", "device"):
            result = function(*args, **kwargs)
            return self._placed(result, name == "__get__" and self.holds(args[0]))
        given = tree_leaves((args, kwargs))
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        if name in ("to", "cpu"):
            target = self._target(name, given)
        else:
            self._inspect(name, args, tensors)
            inherited = any(map(self.holds, tensors[:1] if name.startswith(_MAY_MIX) else tensors))
            target = _names_cuda(kwargs["device"]) if kwargs.get("device") else inherited
        args, kwargs = tree_map(
            lambda value: "cpu" if _names_cuda(value) else value, (args, kwargs)
        )
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and not result.is_sparse and self.holds(args[0]) != target:
            result = result.clone()  # A transfer never shares memory.
        return self._placed(result, target)

    def _target(self, name, given):
        for value in given[1:]:
            if isinstance(value, torch.Tensor):
                return self.holds(value)
            if _names_cuda(value) or _names_cpu(value):
                return _names_cuda(value)
        return name == "to" and self.holds(given[0])

    def _placed(self, result, on_device):
        for tensor in tree_leaves(result) if on_device else ():
            if isinstance(tensor, torch.Tensor) and not tensor.is_sparse:
                self.storages.add(tensor.untyped_storage())
        return result

    def _inspect(self, name, args, tensors):
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            tensors = [args[0], *(v for v in args[2:] if isinstance(v, torch.Tensor))]  # Any index.
        places = {self.holds(tensor) for tensor in tensors if tensor.dim() or self.holds(tensor)}
        mixed = len(places) > 1 and not name.startswith(_MAY_MIX)
        if mixed or (name in ("numpy", "__array__") and True in places):
            ours = [f for f in traceback.extract_stack() if "/workbench" in f.filename]
            self.violations.add(
                f"{name} at {ours[-1].filename}:{ours[-1].lineno}" if ours else name
            )
