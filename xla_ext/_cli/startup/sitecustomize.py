"""Imports xla_ext right after torch_xla or JAX. A process that imports neither pays nothing."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


class _AfterFramework:
    """xla_ext has such a finder too, but may not be imported before a framework is."""

    def __init__(self, framework: str) -> None:
        self._framework = framework

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._framework:
            return None
        position = sys.meta_path.index(self)
        del sys.meta_path[position]
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(position, self)  # it may only be asked whether the package is there
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            activation = importlib.import_module("xla_ext._activation")
            if name == "jax":
                activation.follow_jax()
            if os.environ.get("_XLA_EXT_AUDIT"):
                importlib.import_module("xla_ext._cli.audit").report_at_exit()

        spec.loader.exec_module = execute_and_patch
        return spec


def _run_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path[:0] = map(_AfterFramework, ("torch_xla", "jax"))
_run_shadowed_sitecustomize()
