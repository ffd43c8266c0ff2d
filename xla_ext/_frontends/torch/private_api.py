"""Every use of torch_xla's private names, so that a new version of it is checked in one place."""

import functools
from collections.abc import Callable
from typing import Any

import torch_xla
from torch_xla.experimental import plugins

_XLAC = torch_xla._XLAC
# These take a lock that a starting device holds. Vendors' builds lack some.
_DEVICE_QUERIES = """_get_all_reduce_token _init_computation_client _set_all_reduce_token
    _xla_device_kind _xla_force_spmd_device _xla_get_all_device_attributes _xla_get_all_devices
    _xla_get_all_runtime_devices _xla_get_default_device _xla_get_default_device_ordinal
    _xla_get_device_attributes _xla_get_devices _xla_get_num_processes _xla_get_platform_version
    _xla_get_process_index _xla_get_replication_devices _xla_get_replication_devices_count
    _xla_get_rng_seed _xla_get_runtime_devices _xla_metrics_report _xla_num_devices
    _xla_num_global_devices _xla_num_runtime_devices _xla_real_devices _xla_set_default_device
    _xla_set_replication_devices _xla_set_rng_seed"""

has_device_started: Callable[[], bool] = _XLAC._xla_runtime_is_initialized
register_plugin: Callable[[str, Any], None] = _XLAC._register_pjrt_plugin
# Takes a name, tensors and a computation, and gives the results' tensors.
call_computation: Callable[[str, list[Any], Any], list[Any]] = _XLAC._xla_user_computation
# Takes a tensor and "", and gives its "type", its "sizes" and any "dynamic_dimensions".
xla_shape: Callable[[Any, str], dict[str, Any]] = _XLAC._xla_op_tensor_shape
# Every client has this virtual device, and naming it leaves use_spmd() free to be called later.
start_device_without_gil = functools.partial(_XLAC._xla_wait_device_ops, ["SPMD:0"])


def registered_plugins() -> dict[str, Any]:
    return dict(plugins._plugin_registry)


def redirect_plugin_registration(register: Callable[[str, Any], None]) -> None:
    """Python's registry keeps the vendor's own plugin, so its multiprocess hooks run as ever."""
    _XLAC._register_pjrt_plugin = register


def before_device_queries(prepare: Callable[[], None]) -> None:
    """Calls `prepare` ahead of each query, until the device has started."""

    def intercept(name: str, stock: Callable[..., Any]) -> None:
        def query(*args: Any, **kwargs: Any) -> Any:
            if not has_device_started():
                prepare()
            elif getattr(_XLAC, name) is query:
                setattr(_XLAC, name, stock)
            return stock(*args, **kwargs)

        setattr(_XLAC, name, query)

    for name in _DEVICE_QUERIES.split():
        if hasattr(_XLAC, name):
            intercept(name, getattr(_XLAC, name))


def around_loop_tracing(context: Callable[[], Any]) -> None:
    """Has `while_loop` trace its body inside a new `context()`."""
    from torch_xla.experimental import fori_loop

    trace = fori_loop._xla_while_loop_wrapper

    def trace_inside(*args: Any, **kwargs: Any) -> Any:
        with context():
            return trace(*args, **kwargs)

    fori_loop._xla_while_loop_wrapper = trace_inside
