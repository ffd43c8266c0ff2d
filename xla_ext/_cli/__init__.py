"""The `xla-ext` command. Each subcommand's module is imported only when it runs."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from lowering.errors import LoweringError
from xla_ext._cli.terminal import InputError
from xla_ext._settings import SettingError
from xla_ext._version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="xla-ext",
        description="Run PyTorch/XLA models on backends with no 64-bit types.",
        epilog="Exit status: 0 if all is well, 1 if a check fails, 2 for a usage or input error.",
    )
    parser.add_argument("--version", action="version", version=f"xla-ext {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, reports: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if reports:
            sub.add_argument("--json", action="store_true", help="print the report as JSON")
        sub.add_argument("--backend", metavar="NAME", help="a profile's name or a TOML file")
        return sub

    verify = command("verify", "compare each op with JAX on this device")
    verify.add_argument("ops", nargs="*", metavar="OP", help="only these ops")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if options.backend is not None:
        os.environ["XLA_EXT_BACKEND"] = options.backend
    try:
        status: int = importlib.import_module(f"{__name__}.{options.command}").main(options)
    except (InputError, LoweringError, SettingError) as error:
        print(f"xla-ext {options.command}: {error}", file=sys.stderr)
        return 2
    return status
