"""Shows what the fused ops would launch, from tensors on the meta device."""

from unittest import mock

from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.jit import KernelInterface


class Launching(TorchDispatchMode):
    """Runs our ops' host code, and hands each launch to `launch(kernel, grid, args, kwargs)`."""

    def __init__(self, launch):
        super().__init__()
        self.launch = launch

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "tcd_kernels":
            return op(*args, **kwargs or {})

        def intercept(kernel, grid):
            return lambda *args, **kwargs: self.launch(kernel, grid, args, kwargs)

        with mock.patch.object(KernelInterface, "__getitem__", intercept), self:
            return OPDEFS[op.name()]._init_fn(*args, **kwargs or {})
