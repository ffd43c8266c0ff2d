"""Compiles with IREE for a Vulkan target that has no 64-bit types, and runs it on lavapipe.

A program from stock gets IREE's own demotion to 32 bits, as it would be rejected without.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.vendors.judges.serving import arguments, serve

_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=vulkan",
    "--iree-vulkan-target=vp_android_baseline_2022",
]
_MOST_TRIPS = 65535  # lavapipe then leaves any loop, and says nothing
_DEMOTED = {"int64": "int32", "uint64": "uint32", "float64": "float32"}


def _run(tool: str, *options: object) -> None:
    command = [Path(sys.executable).with_name(f"iree-{tool}"), *map(str, options)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr or f"iree-{tool} crashed")


def start() -> None:
    _run("run-module", "--dump_devices=vulkan")


def judge(folder: Path, launch: bool) -> None:
    """IREE's Python runtime cannot load a module on lavapipe, so its commands do all."""
    source, demotes = folder / "program.mlir", str(folder.parent.name == "stock").lower()
    demotions = (f"--iree-input-demote-{x}64-to-{x}32={demotes}" for x in "fi")
    _run("compile", source, "-o", "program.vmfb", *_FLAGS, *demotions)
    Path("results.npz").unlink(missing_ok=True)
    windows = re.findall(r"window_dimensions = array<i64: (\d+)>", source.read_text())
    if any(int(length) > _MOST_TRIPS for length in windows):
        return
    inputs = []
    for number, x in enumerate(arguments(folder)):
        np.save(f"input{number}.npy", x.astype(_DEMOTED.get(x.dtype.name, x.dtype)))
        inputs.append(f"--input=@input{number}.npy")
    (signature,) = re.findall(r"func.func .*@main\(.*", source.read_text())
    names = [f"output{n}.npy" for n in range(signature.rpartition("->")[2].count("tensor<"))]
    outputs = (f"--output=@{name}" for name in names)
    _run(
        "run-module",
        "--device=vulkan",
        "--module=program.vmfb",
        "--function=main",
        *inputs,
        *outputs,
    )
    np.savez("results.npz", *map(np.load, names))


if __name__ == "__main__":
    serve(start, judge)
