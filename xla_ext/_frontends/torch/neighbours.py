"""Mends defaults of PyTorch and transformers that do not work on an XLA device."""

import functools
import importlib.util
import sys
from types import ModuleType
from typing import Any

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_unfuse)
    if "kernels" in sys.modules:
        _let_kernels_pass(sys.modules["kernels"])
    else:
        sys.meta_path.insert(0, _AfterKernels())


def _unfuse(optimizer: Optimizer, *_: Any) -> None:
    """`fused=True` raises for XLA, which fuses the plain form by itself."""
    for group in optimizer.param_groups:
        if group.get("fused") and any(parameter.is_xla for parameter in group["params"]):
            group["fused"] = None


def _let_kernels_pass(kernels: ModuleType) -> None:
    """transformers asks that package for kernels. It has none for XLA, but raises at the name."""
    module: Any = sys.modules.get(getattr(getattr(kernels, "kernelize", None), "__module__", ""))
    if validate := getattr(module, "_validate_device_type", None):
        module._validate_device_type = lambda name: None if name == "xla" else validate(name)


class _AfterKernels:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "kernels" or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # it may only be asked whether the package is there
        if execute := getattr(getattr(spec, "loader", None), "exec_module", None):

            def execute_and_mend(module: ModuleType) -> None:
                execute(module)
                _let_kernels_pass(module)

            spec.loader.exec_module = execute_and_mend
        return spec
