"""Imports xla_ext right after torch_xla. A process that never imports torch_xla pays nothing."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


class _AfterTorchXla:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch_xla":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            importlib.import_module("xla_ext")
            if os.environ.get("_XLA_EXT_AUDIT"):
                importlib.import_module("xla_ext._cli.audit").report_at_exit()

        spec.loader.exec_module = execute_and_patch
        return spec


def _run_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorchXla())
_run_shadowed_sitecustomize()
