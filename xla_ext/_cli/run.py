"""`xla-ext run`: runs unedited code, patched and downcast."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path
from typing import NoReturn

from lowering import profiles
from xla_ext._cli.terminal import InputError
from xla_ext._runtime.configuration import checked_configuration
from xla_ext._runtime.settings import parse


def main(options: argparse.Namespace) -> NoReturn:
    os.execve(sys.executable, python_command(options), patched_environment())


def python_command(options: argparse.Namespace) -> list[str]:
    if options.module is not None:
        target = ["-m", *options.module, *options.program]
        if not options.module:
            raise InputError("-m needs a module's name")
        package = options.module[0].partition(".")[0]
        sys.path.insert(0, "")  # as it will be for the module
        if not package or importlib.util.find_spec(package) is None:
            raise InputError(f"there is no module {options.module[0]!r}; check its name")
    else:
        target = options.program[options.program[:1] == ["--"] :]
        if not target:
            raise InputError("give a script, or -m and a module")
        if not (Path(target[0]).is_file() or Path(target[0], "__main__.py").is_file()):
            raise InputError(f"there is no script {target[0]!r}; check its path")
    return [sys.executable, *target]


def patched_environment() -> dict[str, str]:
    """Under this, every Python that imports torch_xla or JAX imports xla_ext too."""
    environment = dict(os.environ)
    if not environment.get("XLA_EXT_DOWNCAST", "").strip():
        environment["XLA_EXT_DOWNCAST"] = "1"
    settings = parse(environment)
    checked_configuration(
        settings, environment.get("PJRT_DEVICE", "CPU")
    )  # a mistake is ours to report
    if settings.backend and settings.backend.lower() not in profiles.built_in_names():
        environment["XLA_EXT_BACKEND"] = str(Path(settings.backend).expanduser().absolute())
    paths = str(Path(__file__).with_name("startup")), environment.get("PYTHONPATH")
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
