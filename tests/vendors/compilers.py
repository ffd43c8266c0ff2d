"""Installs each compiler in an environment of its own, and runs it with no network."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tests.vendors import ttnn_model
from tests.vendors.ttnn_kernels import NotModelled

NO_NETWORK = ["unshare", "--net", "--map-root-user"]
_SECONDS_TO_JUDGE = 120
_DIAGNOSTIC = re.compile(r"(error:|TT_FATAL|TT_THROW|Assertion|LLVM ERROR).*")
# One Blackhole p150, as tt-metal's mock describes a cluster.
_MOCK_CLUSTER = {
    "arch": {0: "blackhole"},
    "chips": {},
    "chip_unique_ids": {0: 1},
    "chips_with_mmio": [{0: 0}],
    "ethernet_connections": [],
    "harvesting": {
        0: {
            "noc_translation": True,
            "harvest_mask": 0,
            "dram_harvesting_mask": 0,
            "eth_harvesting_mask": 288,
            "pcie_harvesting_mask": 2,
        }
    },
    "boards": [[{"board_id": 4402341478400}, {"board_type": "p150"}, {"chips": [0]}]],
}
_TPU_SETTINGS = {
    "JAX_PLATFORMS": "cpu",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_LOG_DIR": "disabled",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


class Compiler(NamedTuple):
    name: str
    profile: str
    judge: str  # a module in `judges`
    packages: tuple[str, ...]
    # The results, from the judge's working folder and the program's arguments.
    results: Callable[[Path, list[Any]], list[Any]] | None = None
    plugin: Path | None = None  # a Tenstorrent plugin that no package brings
    kernel_count: Callable[[Path], int] | None = None


def _modelled(work: Path, arguments: list[Any]) -> list[Any]:
    return ttnn_model.run((work / "ttnn.mlir").read_text(), arguments)


def _kernel_count(work: Path) -> int:
    return ttnn_model.kernel_count((work / "ttnn.mlir").read_text())


def _computed(work: Path, _arguments: list[Any]) -> list[Any]:
    if not (work / "results.npz").exists():
        raise NotModelled("it is beyond the driver's limits")
    return list(np.load(work / "results.npz").values())


def tenstorrent(name: str, *packages: str, plugin: Path | None = None) -> Compiler:
    needed = ("jax==0.7.1", "jaxlib==0.7.1", "protobuf", *packages)
    return Compiler(name, "tenstorrent", "tenstorrent", needed, _modelled, plugin, _kernel_count)


_IREE = ("iree-base-compiler==3.13.*", "iree-base-runtime==3.13.*")
COMPILERS = (
    tenstorrent("tt-0.1.0", "jax-tt-plugin==0.1.0"),
    tenstorrent("tt-0.1.3", "jax-tt-plugin==0.1.3"),
    Compiler("libtpu", "tpu", "tpu", ("jax==0.10.2", "libtpu==0.0.42.1")),
    # Neuron's compiler is not public, so its profile's programs get their values from IREE.
    Compiler("iree", "neuron", "iree_cpu", _IREE, _computed),
    Compiler("vulkan", "neuron", "iree_vulkan", _IREE, _computed),
)


class Unavailable(Exception):
    """A judge cannot be installed or started here."""


def _lavapipe() -> str:
    return os.pathsep.join(map(str, Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")))


def install(compiler: Compiler, home: Path) -> Path:
    """The environment's folder."""
    if compiler.judge == "iree_vulkan" and not _lavapipe():
        raise Unavailable("it needs Mesa's lavapipe: apt install mesa-vulkan-drivers libvulkan1")
    try:
        return _with_packages(compiler, home)
    except subprocess.CalledProcessError:
        raise Unavailable(f"{', '.join(compiler.packages)} did not install") from None


def _with_packages(compiler: Compiler, home: Path) -> Path:
    """A plugin is only unpacked, so that nothing of it starts."""
    folder, uv = home / compiler.name, str(Path(sys.executable).with_name("uv"))
    stamp, wanted = folder / "installed", " ".join(compiler.packages)
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run(
            [uv, "venv", "-q", "--clear", "--python", sys.executable, folder], check=True
        )
        add = [uv, "pip", "install", "-q", "--python", str(folder)]
        plugins = [package for package in compiler.packages if package.startswith("jax-tt-plugin")]
        subprocess.run([*add, *({*compiler.packages} - {*plugins})], check=True)
        if plugins:
            subprocess.run([*add, "--no-deps", "--target", folder / "plugin", *plugins], check=True)
        stamp.write_text(wanted)
    return folder


@contextlib.contextmanager
def sandbox(compiler: Compiler, environment: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    """A working folder, and the variables that point a compiler at it and at no device."""
    # A Tenstorrent plugin unpacks itself into TMPDIR at each start, so no two may share one.
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.yaml")
        cluster.write_text(repr(_MOCK_CLUSTER))
        plugin = compiler.plugin or environment / "plugin/jax_plugins/libtt/libtt.so"
        own = {
            "PLUGIN": str(plugin),
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "TMPDIR": folder,
            "TT_METAL_CACHE": str(environment / "kernels"),
            "TT_METAL_MOCK_CLUSTER_DESC_PATH": str(cluster),
            "VK_ICD_FILENAMES": _lavapipe(),
        }
        kept = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
        yield Path(folder), kept | _TPU_SETTINGS | own


class Judge:
    """A running compiler. One that aborts rejects that program, and is started again."""

    def __init__(self, name: str, environment: Path, work: Path, settings: dict[str, str]) -> None:
        self._command = [
            *NO_NETWORK,
            str(environment / "bin/python"),
            "-m",
            f"{__package__}.judges.{name}",
        ]
        self._work, self._settings, self._log = work, settings, work / "log"
        self._child: Any = None

    def objection(self, folder: Path, launch: bool) -> str | None:
        """Why the compiler refuses the program in `folder`, if it does."""
        if self._child is None:
            self._start()
        self._log.write_text("")
        print(json.dumps({"folder": str(folder), "launch": launch}), file=self._child.stdin)
        if not launch and not select.select([self._child.stdout], [], [], _SECONDS_TO_JUDGE)[0]:
            self.stop()
            return f"it takes over {_SECONDS_TO_JUDGE} seconds"
        line = self._child.stdout.readline()
        error = json.loads(line).get("error") if line else "the compiler crashed"
        if error is None:
            return None
        if not line or launch:  # a failed launch closes the device
            self.stop()
        found = _DIAGNOSTIC.search(self._log.read_text(errors="replace") + error)
        return (found[0] if found else error.strip().partition("\n")[0])[:200]

    def _start(self) -> None:
        with self._log.open("a") as log:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._work,
                env=self._settings,
                text=True,
                bufsize=1,
                process_group=0,  # so that its tools can be stopped with it
            )
        if not self._child.stdout.readline():
            raise Unavailable(f"it did not start:\n{self._log.read_text()[-2000:]}")

    def stop(self) -> None:
        if self._child is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.communicate()
        self._child = None
