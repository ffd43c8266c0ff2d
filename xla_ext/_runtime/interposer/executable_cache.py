"""Keeps compiled programs in the folder given to `initialize_cache`.

torch_xla 2.9 cannot load an executable through any plugin, so the interposer does it in place of a
compile. The key is the program after the passes, so it covers every setting and version of ours.
"""

import contextlib
import hashlib
import os
import threading
from pathlib import Path

from lowering.hlo.schema import ModuleProto, edited

_COMPILER_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "NEURON_CC_FLAGS")
_DIGEST_SIZE = hashlib.sha256().digest_size


def entry_for(plugin: str, code_format: str, code: bytes, options: bytes) -> Path | None:
    folder = os.environ.get("XLA_PERSISTENT_CACHE_PATH")
    if not folder:
        return None
    if code_format == "hlo":  # the name and the id count the programs that came before
        code = edited(ModuleProto.FromString(code), name=None, id=None).SerializeToString()
    build = Path(plugin).stat() if Path(plugin).exists() else None
    context = plugin, build and (build.st_size, build.st_mtime_ns), *map(os.getenv, _COMPILER_FLAGS)
    key = hashlib.sha256(repr((context, options)).encode() + code).hexdigest()
    return Path(folder, f"xla-ext-{key}")


def load(entry: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        data = entry.read_bytes()
    except OSError:
        return None
    digest, executable = data[:_DIGEST_SIZE], data[_DIGEST_SIZE:]
    return executable if hashlib.sha256(executable).digest() == digest else None


def is_writable() -> bool:
    return os.environ.get("XLA_PERSISTENT_CACHE_READ_ONLY", "0").lower() in ("", "0", "false")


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
