"""Puts the interposer between JAX and each plugin that needs it, and says what is in force."""

import atexit
import functools
import os
import re
from pathlib import Path
from typing import Any

import jax

from xla_ext._frontends.jax import callbacks, cpu_lowerings, host, private_api, torchax_integers
from xla_ext._runtime import cpu_memory, notes
from xla_ext._runtime.frontend import CacheFolder, Frontend, configuration_without_torch
from xla_ext._runtime.imports import after_import
from xla_ext._runtime.interposer import library
from xla_ext._runtime.server import dump, residency

_configuration = configuration_without_torch
# By platform.
_wrapped: dict[str, tuple[library.Interposer, Frontend]] = {}
_mappings_after_clearing = 0


@functools.cache
def activate() -> None:
    loaded = [name for name in private_api.plugin_names() if private_api.is_plugin_loaded(name)]
    for name in [*loaded, *[_default_platform()] * private_api.has_started()]:
        if _configuration(name).needs_interposer:
            raise RuntimeError(
                f"xla_ext.jax was imported after JAX had loaded its backend {name!r}, too late to "
                "rewrite its programs and buffers. Import it right after jax."
            )
    _configuration(_default_platform())  # a mistake in the settings is found now
    private_api.around_plugin_loading(_library_for, _refuse_table)
    private_api.around_cpu_start(_start_cpu)
    private_api.bypass_cache(_takes_over_cache)
    private_api.around_callbacks(_emit_callback)
    jax.monitoring.register_event_duration_secs_listener(_after_compile)
    if _configuration(_default_platform()).needs_interposer:
        _next_copy()
    if _configuration(_default_platform()).downcast:
        after_import("torchax", torchax_integers.install)


@functools.cache
def _next_copy() -> library.Interposer:
    interposer = library.new_copy()
    interposer.start()
    return interposer


def status() -> dict[str, Any]:
    platform = _default_platform()
    return _configuration(platform).status(platform.upper())


def _default_platform() -> str:
    """Until JAX starts, a plugin counts only if JAX_PLATFORMS names it."""
    named = (_option("jax_platforms") or "").split(",")[0]
    return named or next(iter(private_api.plugin_names()), "cpu")


def _option(name: str) -> Any:
    return getattr(jax.config, name)


def _library_for(platform: str, plugin_path: str) -> str:
    configuration = _configuration(platform)
    if not configuration.needs_interposer:
        return plugin_path
    if configuration.settings.dump:
        dump.prepare(configuration.settings.dump)
    interposer, frontend, owner = _next_copy(), Frontend(configuration), os.getpid()
    _next_copy.cache_clear()
    interposer.serve(frontend)
    if problem := interposer.wrap(os.fsencode(plugin_path)):
        raise RuntimeError(problem)
    atexit.register(lambda: interposer.report_unheard() if os.getpid() == owner else None)
    _wrapped[platform.lower()] = interposer, frontend
    return interposer.path


def _refuse_table(platform: str) -> None:
    if _configuration(platform).needs_interposer:
        raise RuntimeError(
            f"xla-ext cannot wrap the plugin {platform!r}, which was registered with c_api=. "
            "Register it with library_path=, or set XLA_EXT_DOWNCAST=0."
        )


def _start_cpu(stock: Any) -> Any:
    """Beside another backend the CPU is the host, and keeps its 64-bit types."""
    if _default_platform() != "cpu" or not _configuration("cpu").needs_interposer:
        return stock()
    if private_api.has_several_processes():
        raise RuntimeError(
            "xla-ext's CPU backend runs in one process, but jax.distributed was started with "
            "several. Set jax_num_cpu_devices for several devices instead."
        )
    if "cpu" not in _wrapped:
        cpu_memory.keep_freed_blocks()
        private_api.load_plugin("cpu", _library_for("cpu", library.cpu_plugin_path()))
        private_api.initialize_plugin("cpu")
        cpu_lowerings.install(_configuration("cpu").downcast)
        callbacks.serve(library.cpu_plugin_path())
        host.install(stock)
    return private_api.make_client("cpu", {"cpu_device_count": _cpu_count()})


def _emit_callback(call: private_api.Callback) -> Any:
    client = private_api.client_of(call.context)
    if client is None or client.platform.lower() not in _wrapped or host.is_host(client):
        return None
    configuration = _configuration(client.platform)
    profile, on_cpu = configuration.profile, configuration.on_cpu
    would_lose_bits = not on_cpu and configuration.downcast and callbacks.has_wide_values(call)
    if profile.limits or profile.gaps or would_lose_bits:
        callbacks.refuse(profile.name, call.user_function)
    return callbacks.emit(call) if on_cpu else None


def _takes_over_cache(client: Any) -> bool:
    """JAX asks before each compile, and its options may have changed since the last."""
    if (wrapped := _wrapped.get(client.platform.lower())) is not None:
        wrapped[0].serve(wrapped[1]._replace(cache_folder=_cache_folder()))
    return wrapped is not None


def _after_compile(event: str, duration_secs: float, **kwargs: str | int) -> None:
    if event.endswith("/backend_compile_duration"):
        for interposer, _ in _wrapped.values():
            notes.take(interposer)
        if "cpu" in _wrapped:
            _make_room()


def _make_room() -> None:
    """Each compiled kernel holds memory mappings, and a process that has none left is aborted.

    They may be the user's own, so the caches can always take half as many as are free.
    """
    global _mappings_after_clearing
    limit, count = residency.mapping_limit(), _count_mappings()
    if 0 < limit * 2 // 3 < count and 2 * (count - _mappings_after_clearing) > limit - count:
        jax.clear_caches()
        _mappings_after_clearing = _count_mappings()


def _count_mappings() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def _cpu_count() -> int:
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.getenv("XLA_FLAGS", ""))
    chosen: int = _option("jax_num_cpu_devices")
    return chosen if chosen > 0 else int(flags[-1]) if flags else 1


def _cache_folder() -> CacheFolder | None:
    path = _option("jax_enable_compilation_cache") and _option("jax_compilation_cache_dir")
    if not path or "://" in os.fspath(path):
        return None
    limit = _option("jax_compilation_cache_max_size")
    return CacheFolder(str(Path(path).absolute()), most_bytes=None if limit < 0 else limit)
