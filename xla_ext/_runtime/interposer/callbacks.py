"""Answers the C library's calls. The structures mirror src/interposer.h."""

import contextlib
import ctypes
import functools
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from lowering.errors import LoweringError
from xla_ext._runtime import notices
from xla_ext._runtime.configuration import Configuration
from xla_ext._runtime.frontend import Frontend
from xla_ext._runtime.interposer import compiler, executable_cache, library

# Numbered as Notice in the header.
_NOTICES = {1: notices.FLOAT64, 2: notices.INFINITE}


class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))

    def read(self) -> bytes:
        return bytes((ctypes.c_char * self.size).from_address(self.data)) if self.size else b""

    def fill(self, data: bytes) -> None:
        library.loaded().xla_ext_fill(ctypes.byref(self), data, c_size_t(len(data)))


class _Program(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("extension_start", c_void_p),
        ("code", _Bytes),
        ("format", _Bytes),
    )


class _Answer(ctypes.Structure):
    _fields_ = (
        ("code", _Bytes),
        ("manifest", _Bytes),
        ("error", _Bytes),
        ("cached", _Bytes),
        ("cache_entry", _Bytes),
        ("interrupted", c_bool),
    )


# Given a program and its compile options, or a compiled program and its manifest.
_OnProgram = CFUNCTYPE(None, POINTER(_Program), POINTER(_Bytes), POINTER(_Answer))
_Store = CFUNCTYPE(None, POINTER(_Bytes), POINTER(_Answer))
_Query = CFUNCTYPE(c_int)
_Notice = CFUNCTYPE(c_int, c_void_p)


class _Setup(ctypes.Structure):
    _fields_ = (
        ("library_path", c_char_p),
        ("narrows_buffers", c_bool),
        ("rewrite", _OnProgram),
        ("describe", _OnProgram),
        ("store", _Store),
        ("take_interrupt", _Query),
        ("defer", c_void_p),
        ("notice", _Notice),
    )


def wrap(plugin_path: str, configuration: Configuration, frontend: Frontend) -> None:
    """Makes the library stand for the plugin at `plugin_path`, or fail to start, saying why."""
    setup = _Setup(
        plugin_path.encode(),
        configuration.downcast,
        _OnProgram(functools.partial(_rewrite, plugin_path, configuration, frontend)),
        _OnProgram(_describe),
        _Store(_store),
        # Through a callback, which takes the GIL but runs no bytecode that the signal could stop.
        _Query(ctypes.pythonapi.PyOS_InterruptOccurred),
        ctypes.cast(ctypes.pythonapi.Py_AddPendingCall, c_void_p),
        _Notice(_give_notice),
    )
    # C calls into it until the process ends, which is after Python has cleared its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(setup))
    if problem := library.loaded().xla_ext_wrap(ctypes.byref(setup)):
        library.refuse(
            f"cannot use the PJRT plugin {plugin_path}: {problem.decode(errors='replace')}. "
            "Install or update the backend's plugin, and check that it runs without xla-ext."
        )


def _rewrite(
    plugin: str,
    configuration: Configuration,
    frontend: Frontend,
    program: Any,
    options: Any,
    answer: Any,
) -> None:
    with _answering(answer[0]):
        code_format, code = program[0].format.read().decode(), program[0].code.read()
        code, manifest, warnings = compiler.rewrite(configuration, frontend, code_format, code)
        answer[0].manifest.fill(manifest)
        answer[0].code.fill(code)
        if entry := executable_cache.entry_for(plugin, code_format, code, options[0].read()):
            if cached := executable_cache.load(entry):
                answer[0].cached.fill(cached)
            if executable_cache.is_writable():
                answer[0].cache_entry.fill(os.fsencode(entry))
        for notice, message in _NOTICES.items():
            if message in warnings:
                _give_notice(notice)


def _describe(program: Any, manifest: Any, answer: Any) -> None:
    with _answering(answer[0]):
        code_format, code = program[0].format.read().decode(), program[0].code.read()
        answer[0].code.fill(compiler.describe(code_format, code, manifest[0].read()))


def _store(executable: Any, answer: Any) -> None:
    with _answering(answer[0]):
        executable_cache.store(
            Path(os.fsdecode(answer[0].cache_entry.read())), executable[0].read()
        )


def _give_notice(notice: int) -> int:
    # A filter that turns warnings into errors must not fail a compile, so it is only printed.
    try:
        notices.warn_once(_NOTICES[notice])
    except Warning as warning:
        traceback.print_exception(warning, limit=0)
    return 0


@contextlib.contextmanager
def _answering(answer: _Answer) -> Iterator[None]:
    """Turns an exception into the call's error, since none can cross C."""
    with _holding_interrupt(lambda: setattr(answer, "interrupted", True)):
        try:
            yield
        except LoweringError as error:
            answer.error.fill(str(error).encode(errors="replace"))
        except BaseException:
            message = f"a pass failed, so the program was not compiled:\n{traceback.format_exc()}"
            answer.error.fill(message.encode(errors="replace"))


@contextlib.contextmanager
def _holding_interrupt(on_interrupt: Callable[[], None]) -> Iterator[None]:
    """A failed compile destroys every pending tensor, so Ctrl-C waits until it is over."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    handler = signal.signal(signal.SIGINT, lambda *_: on_interrupt())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
