"""A process that rewrites programs for launches, which must not wait for the user's Python.

The framework may hold the GIL while it waits for a launch. C starts this process when a launch
first needs a new variant, and talks to it on a socket, in parts that each follow their size.
"""

import io
import os
import pickle
import socket
import struct
import sys
from collections.abc import Callable
from typing import NoReturn

from xla_ext._runtime.interposer import answers, compiler
from xla_ext._runtime.interposer.answers import Answer, Question

_NUMBER = struct.Struct("Q")


def command() -> list[str]:
    """With torch out of reach, the package's import patches nothing."""
    start = f"import sys; sys.path[:] = {sys.path!r}; sys.modules['torch'] = None"
    return [sys.executable, "-c", f"{start}; import {__name__}; {__name__}.serve()"]


def serve() -> NoReturn:
    os.closerange(
        3, os.sysconf("SC_OPEN_MAX")
    )  # a device that stayed open here could not be reused
    stream = socket.socket(fileno=0).makefile("rwb")
    by_question: dict[int, Callable[..., Answer]] = {
        Question.WIDEN: _widen,
        Question.DENSIFY: answers.densify,
        Question.STORE: answers.store,
    }
    try:
        while True:
            answer = by_question[_read_number(stream)]
            parts = [stream.read(_read_number(stream)) for _ in range(answers.REQUEST_PARTS)]
            for part in answers.safely(answer, *parts):
                stream.write(_NUMBER.pack(len(part)) + part)
            stream.flush()
    except (OSError, struct.error):  # the user's process has ended
        os._exit(0)


def _read_number(stream: io.BufferedIOBase) -> int:
    return int(_NUMBER.unpack(stream.read(_NUMBER.size))[0])


def _widen(manifest: bytes, spans: bytes, first_format: bytes, first_code: bytes) -> Answer:
    job = compiler.job_of(manifest)
    variant = compiler.next_variant(manifest, spans, first_format.decode(), first_code)
    programs = (job.as_hlo(), variant.hlo) if job.configuration.settings.dump else (b"", b"")
    answer = answers.answer_with(variant, job.code_format, job.cache)
    return answer._replace(note=pickle.dumps((variant.events, *programs)))
