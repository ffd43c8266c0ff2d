"""Lets several threads be the first to ask for the device.

Starting a plugin calls Python under a lock of torch_xla's. A thread that waited for that lock with
the GIL in hand would hang the process, so the queries that can do so first start it without.
"""

import functools
import threading

from xla_ext._frontends.torch import private_api


@functools.cache
def install() -> None:
    private_api.before_device_queries(_start_if_threaded)


def _start_if_threaded() -> None:
    if threading.active_count() > 1:
        private_api.start_device_without_gil()
