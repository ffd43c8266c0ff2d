"""Imports xla_ext right after torch_xla or JAX. A process that imports neither pays nothing."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def _run_by_itself(name: str, folders: list[str]) -> Any:
    """The module of that name in `folders`, if there is one, run without its package."""
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if not spec or not spec.loader:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _activate(framework: str) -> None:
    activation = importlib.import_module("xla_ext._activation")
    if framework == "jax":
        activation.follow_jax()
    if os.environ.get("_XLA_EXT_AUDIT"):
        importlib.import_module("xla_ext._cli.audit").report_at_exit()


# Importing xla_ext itself would import a framework.
_imports = _run_by_itself("imports", [str(_HERE.parents[1] / "_runtime")])
for _framework in ("torch_xla", "jax"):
    _imports.after_import(_framework, functools.partial(_activate, _framework))
# The one that this file hides.
_run_by_itself("sitecustomize", [folder for folder in sys.path if Path(folder) != _HERE])
