"""Puts the interposer between torch_xla and whichever device it starts.

The device may be chosen, and its plugin registered, after the import; both are followed.
"""

import os
from typing import Any

import torch_xla
from torch_xla.experimental import plugins

from _xla_ext_inherited import ALIAS_SUFFIX, CPU_ALIAS
from xla_ext._frontends.torch import (
    device_start,
    environment,
    hlo_text,
    placeholders,
    private_api,
    replays,
)
from xla_ext._frontends.torch.failures import jobs, older_reads, saving, syncs
from xla_ext._runtime import cpu_memory
from xla_ext._runtime.configuration import (
    KEEP_NANS,
    Configuration,
    checked_configuration,
    configure,
)
from xla_ext._runtime.frontend import Frontend
from xla_ext._runtime.interposer import library
from xla_ext._runtime.server import dump
from xla_ext._runtime.settings import SettingError, Settings

_PLATFORM_SUFFIX = "EXT"  # torch_xla parses only capital letters in a device's name
# The runtime holds only the C++ half of a plugin.
_registered: list[plugins.DevicePlugin] = []


def device_type() -> str:
    return str(torch_xla.runtime.device_type() or "CPU").upper()


def may_interpose() -> bool:
    """Whether the device has the interposer, or can still get it."""
    if private_api.has_device_started():
        return bool(library.original().has_client())
    return device_type() != "CPU" or library.has_cpu_plugin()


def install(settings: Settings) -> None:
    expected = checked_configuration(settings, device_type())
    if private_api.has_device_started():
        if not expected.can_do_without_interposer:
            raise RuntimeError(
                "xla_ext was imported after the XLA device had started, too late to rewrite its "
                "programs and buffers. Import xla_ext before the first use of the device."
            )
        return
    if expected.on_cpu and not (expected.needs_interposer and library.has_cpu_plugin()):
        os.environ["XLA_FLAGS"] = f"{KEEP_NANS} {os.environ.get('XLA_FLAGS', '')}"
    if expected.needs_interposer:
        _prepare(expected)
        plugins.use_dynamic_plugins()

    def register(name: str, plugin: plugins.DevicePlugin) -> None:
        configuration = configure(settings, name.upper())
        if configuration.needs_interposer:
            plugin = _Interposed(plugin, configuration)
            _registered.append(plugin)
            device_start.install()
        private_api.register_plugin(name, plugin)

    private_api.redirect_plugin_registration(register)
    for name, plugin in {"LIBRARY": _LibraryPlugin(), **private_api.registered_plugins()}.items():
        if configure(settings, name).needs_interposer:
            register(name, plugin)
    on_cpu = configure(settings, "CPU")
    if (
        on_cpu.needs_interposer
        if library.has_cpu_plugin()
        else not on_cpu.can_do_without_interposer
    ):
        register(CPU_ALIAS, _CpuPlugin())


def _prepare(configuration: Configuration) -> None:
    """Runs at the import, for a clear error, and again for the device that does start.

    It must not ask whether the device has started: torch_xla 2.8 would wait for that very start.
    """
    if configuration.downcast and (problem := environment.stock_flag_problem()):
        raise SettingError(problem)
    # torch_xla does not take the GIL back after a read that fails, and Python then aborts.
    os.environ["XLA_RELEASE_GIL_DURING_TRANSFER"] = "0"
    for part in (syncs, saving, jobs, replays):
        part.install()
    older_reads.install(configuration.downcast)
    if configuration.downcast:
        placeholders.install()
    if configuration.settings.dump:
        dump.prepare(configuration.settings.dump)


def _frontend_for(configuration: Configuration) -> Frontend:
    platform = ""
    # torch_xla's C++ makes float64 float32 on a platform of that name. Under SPMD it goes by
    # the variable.
    if configuration.device == "NEURON" and configuration.downcast:
        platform = configuration.device + _PLATFORM_SUFFIX
        os.putenv("PJRT_DEVICE", configuration.device + ALIAS_SUFFIX)
        private_api.hide_from_device_kinds(_PLATFORM_SUFFIX)
    as_text = hlo_text.as_text if configuration.settings.dump else None
    return Frontend(configuration, True, None, as_text, older_reads.ARE_NEEDED, platform)


class _Interposed(plugins.DevicePlugin):
    def __init__(self, plugin: plugins.DevicePlugin, configuration: Configuration) -> None:
        super().__init__()
        self._plugin, self._configuration = plugin, configuration

    def library_path(self) -> str:
        """The runtime asks for this once, as the device starts."""
        try:
            path = os.fspath(self._plugin.library_path())
            _prepare(self._configuration)
            library.original().serve(_frontend_for(self._configuration))
            library.original().wrap(os.fsencode(path))
        except BaseException as error:  # Ctrl-C too
            reason = f"the device cannot start: {str(error) or type(error).__name__}"
            library.original().refuse(reason.encode())
        return library.library_path()

    def client_create_options(self) -> dict[str, Any]:
        return dict(self._plugin.client_create_options())

    def requires_xla_coordinator(self) -> bool:
        return bool(self._plugin.requires_xla_coordinator())


class _LibraryPlugin(plugins.DevicePlugin):
    """PJRT_DEVICE=LIBRARY, which torch_xla defines in C++ only."""

    def library_path(self) -> str:
        return os.environ["PJRT_LIBRARY_PATH"]


class _CpuPlugin(plugins.DevicePlugin):
    """OpenXLA's CPU plugin, in place of the built-in client, which no plugin can wrap.

    Until the device starts, C++ sees the alias wherever Python writes PJRT_DEVICE=CPU.
    """

    def __init__(self) -> None:
        super().__init__()
        self._putenv = os.putenv
        os.putenv = self._putenv_with_alias
        if "PJRT_DEVICE" in os.environ:
            os.putenv("PJRT_DEVICE", os.environ["PJRT_DEVICE"])

    def _putenv_with_alias(self, name: Any, value: Any, /) -> None:
        if (os.fsdecode(name), os.fsdecode(value)) == ("PJRT_DEVICE", "CPU"):
            self._putenv("PJRT_DYNAMIC_PLUGINS", "1")
            value = CPU_ALIAS
        self._putenv(name, value)

    def library_path(self) -> str:
        os.putenv = self._putenv
        os.putenv("PJRT_DEVICE", "CPU")
        cpu_memory.keep_freed_blocks()
        return library.cpu_plugin_path()

    def client_create_options(self) -> dict[str, Any]:
        count = int(os.environ.get("CPU_NUM_DEVICES", "1"))
        # A small program runs on the thread that launches it, and a collective holds each of those.
        if count > 1:
            os.environ.setdefault("XLA_THREAD_POOL_SIZE", str(count + (os.cpu_count() or 1)))
        return {"cpu_device_count": count}
