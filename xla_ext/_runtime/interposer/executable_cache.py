"""Keeps compiled programs in the folder given to `initialize_cache`.

torch_xla 2.9 cannot load an executable through any plugin, so the interposer does it in place of a
compile. The key is the program after the passes, so it covers every setting and version of ours.
"""

import contextlib
import hashlib
import os
import threading
from pathlib import Path
from typing import NamedTuple

from lowering.hlo.schema import ModuleProto, edited

_COMPILER_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NEURON_CC_FLAGS")
_DIGEST_SIZE = hashlib.sha256().digest_size


class Cache(NamedTuple):
    folder: Path
    compiler: str  # all besides a program and its options that its executable depends on
    is_writable: bool

    def entry_for(self, code_format: str, code: bytes, options: bytes) -> Path:
        if code_format == "hlo":  # the name and the id count the programs that came before
            code = edited(ModuleProto.FromString(code), name=None, id=None).SerializeToString()
        key = hashlib.sha256(repr((self.compiler, options)).encode() + code).hexdigest()
        return self.folder / f"xla-ext-{key}"


def current_cache(plugin: str) -> Cache | None:
    folder = os.environ.get("XLA_PERSISTENT_CACHE_PATH")
    if not folder:
        return None
    build = Path(plugin).stat() if Path(plugin).exists() else None
    compiler = (
        plugin,
        build and (build.st_size, build.st_mtime_ns),
        *map(os.getenv, _COMPILER_FLAGS),
    )
    is_writable = os.environ.get("XLA_PERSISTENT_CACHE_READ_ONLY", "0").lower() in (
        "",
        "0",
        "false",
    )
    return Cache(Path(folder).absolute(), repr(compiler), is_writable)


def load(entry: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        data = entry.read_bytes()
    except OSError:
        return None
    digest, executable = data[:_DIGEST_SIZE], data[_DIGEST_SIZE:]
    return executable if hashlib.sha256(executable).digest() == digest else None


def store(entry: Path, executable: bytes) -> None:
    """A cache that cannot be written only costs a compile next time."""
    draft = entry.with_name(f"{entry.name}.{os.getpid()}.{threading.get_ident()}")
    with contextlib.suppress(OSError):
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(executable).digest() + executable)
            draft.replace(entry)
        finally:
            draft.unlink(missing_ok=True)
