"""Finds and loads the C library."""

import ctypes
import functools
import importlib.util


@functools.cache
def library_path() -> str:
    spec = importlib.util.find_spec(f"{__package__}.libinterposer")
    if spec is None or spec.origin is None:
        raise ImportError(
            "xla-ext's interposer library is not built. Install the package with a C compiler at "
            "hand: run 'pip install .' in its checkout."
        )
    return spec.origin


@functools.cache
def loaded() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    library.xla_ext_wrap.restype = ctypes.c_char_p
    return library


def refuse(reason: str) -> None:
    """Makes the library a plugin that fails to start, saying why."""
    loaded().xla_ext_refuse(reason.encode())
