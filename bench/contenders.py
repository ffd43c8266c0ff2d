"""The ways to run torch_xla that are compared. Each needs a process of its own."""

import importlib
import os

CONTENDERS = {
    "stock": {},
    "stock+flag": {"XLA_USE_32BIT_LONG": "1"},
    "xla-ext": {"XLA_EXT_DOWNCAST": "1"},
}
# XLA_FLAGS for small programs that run once: LLVM does less, and XLA's own passes stay as they are.
QUICK_COMPILES = (
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)


def enter(contender: str) -> None:
    """Sets this process up as `contender`. Call it before importing torch_xla."""
    os.environ.setdefault("PJRT_DEVICE", "CPU")
    os.environ.pop("XLA_USE_32BIT_LONG", None)
    os.environ.update(CONTENDERS.get(contender, {}))
    if contender == "xla-ext":
        importlib.import_module("xla_ext")
    elif contender in CONTENDERS:
        importlib.import_module("torch_xla")
