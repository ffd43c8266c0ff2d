"""Every use of torch_xla's private names, so that a new version of it is checked in one place."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch_xla
from torch_xla._internal import pjrt
from torch_xla.core import xla_model
from torch_xla.experimental import plugins

from xla_ext._runtime.imports import after_import, decorate_once_imported

_XLAC = torch_xla._XLAC
_REFUSED_COMPILE = "Bad StatusOr access: INVALID_ARGUMENT: "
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


def platform_version() -> str:
    """It starts the device. Older builds do not tell."""
    torch_xla.device()
    return str(getattr(_XLAC, "_xla_get_platform_version", str)())


def device_index() -> int:
    """Of this thread's device, among those of this process."""
    return int(_XLAC._xla_get_default_device().partition(":")[2])


def wait_for_launches(on_all_devices: bool = False) -> None:
    """torch_xla hands a program to the plugin on a thread of its own."""
    own = _XLAC._xla_real_devices([_XLAC._xla_get_default_device()])
    _XLAC._xla_wait_device_ops([] if on_all_devices else own)


def read(tensors: list[Any]) -> list[Any]:
    """From one program, and without the GIL."""
    with reading():
        return _XLAC._xla_get_cpu_tensors(tensors)  # type: ignore[no-any-return]


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Has a refused compile raise what it does in a tensor's own reads."""
    try:
        yield
    except ValueError as error:
        raise RuntimeError(str(error)) from None


def pending_program(tensors: list[Any]) -> bytes:
    """The HLO that would compute these."""
    return bytes(_XLAC._get_xla_tensors_hlo_proto(tensors))


def compute_now(tensors: list[Any]) -> None:
    """Runs only what these need, and keeps them on the device. It does not end the step."""
    _XLAC._xla_sync_multi(tensors, devices=[], wait=False, sync_xla_data=True)


def programs_scheduled() -> tuple[int | None, int | None]:
    """It changes whenever a graph is sent to run."""
    return _XLAC._xla_counter_value("CachedCompile"), _XLAC._xla_counter_value("UncachedCompile")


def graph_walk_symbols() -> tuple[str, str, str]:
    """torch_xla's library, the function with which it lists a graph, and a node's operands."""
    return (
        _XLAC.__file__,
        "_ZN5torch4lazy17LazyGraphExecutor12RunPostOrderERKSt6vectorINS0_5ValueESaIS3_EEPNS1_"
        "20SyncTensorCollectionE",
        "_ZNK5torch4lazy4Node8operandsEv",
    )


def hide_from_device_kinds(suffix: str) -> None:
    """`xla_device_hw`, which autocast and vendors' code go by, leaves it out of a name."""
    stock = xla_model.xla_device_hw
    xla_model.xla_device_hw = lambda device: stock(device).removesuffix(suffix)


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


def before_dlpack(check: Callable[[Any], None]) -> None:
    stock = _XLAC._to_dlpack

    def to_dlpack(tensor: Any) -> Any:
        check(tensor)
        return stock(tensor)

    _XLAC._to_dlpack = to_dlpack


def around_savers(decorate: Callable[[Any], Any]) -> None:
    """Decorates what reads tensors for `xm.save` and torch_xla's distributed checkpoints."""
    decorate_once_imported(xla_model.__name__, ["_maybe_convert_to_cpu"], decorate)
    manager = "torch_xla.experimental.distributed_checkpoint.manager"
    decorate_once_imported(manager, ["_sharded_cpu_state_dict"], decorate)


def around_graph_capture(context: Callable[[], Any]) -> None:
    """Has torch.compile and `while_loop` record their ops inside a new `context()`."""
    bridge = "torch_xla._dynamo.dynamo_bridge"

    def replace() -> None:
        module: Any = sys.modules[bridge]
        module.extract_compiled_graph = context()(module.extract_compiled_graph)

    after_import(bridge, replace)
    around_loop_tracing(context)


def around_syncs(wrapper: Callable[[Callable[[], None], bool, bool], None]) -> None:
    """Calls `wrapper(stock, waits, may_raise)` for each sync, which torch.compile's may not."""
    stock = _XLAC._xla_step_marker

    def marker(device: str, devices: Any, wait: bool = True, reset_scope: bool = True) -> None:
        step = functools.partial(stock, device, devices, wait=wait, reset_scope=reset_scope)
        try:
            wrapper(step, wait, reset_scope)
        except RuntimeError as error:
            _finish_sync()
            error.args = (str(error).removeprefix(_REFUSED_COMPILE),)
            raise

    _XLAC._xla_step_marker = marker
    torch_xla.compile = sys.modules[torch_xla.compile.__module__].compile = _keeping_eager_mode(  # type: ignore[attr-defined]
        torch_xla.compile
    )


def _keeping_eager_mode(stock: Callable[..., Any]) -> Callable[..., Any]:
    """`torch_xla.compile` turns eager mode off, and leaves it so if one of its syncs raises."""

    @contextlib.contextmanager
    def restoring(inner: Any) -> Iterator[None]:
        was_eager = _XLAC._get_use_eager_mode()
        try:
            with inner():
                yield
        finally:
            _XLAC._set_use_eager_mode(was_eager)

    @functools.wraps(stock)
    def compile_(f: Any = None, *args: Any, **kwargs: Any) -> Any:
        if f is None:
            return restoring(lambda: stock(f, *args, **kwargs))
        return restoring(contextlib.nullcontext)(stock(f, *args, **kwargs))

    return compile_


def _finish_sync() -> None:
    """Does what torch_xla would have done next, had the sync not raised."""
    _XLAC._set_all_reduce_token(str(torch_xla.device()), None)
    xla_model._run_step_closures()


def around_replays(wrapper: Callable[[Callable[[], list[Any]]], list[Any]]) -> None:
    """Calls `wrapper(stock)` whenever torch.compile runs a graph that it has traced earlier."""
    stock = _XLAC._run_cached_graph
    _XLAC._run_cached_graph = lambda *args: wrapper(functools.partial(stock, *args))


def around_launches(wrapper: Callable[[Callable[[Any], Any], Any], Any]) -> None:
    """Calls `wrapper(stock, work)` to start a job of several processes, which each run `work`."""
    stock = pjrt.run_multiprocess

    def run_multiprocess(work: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(lambda wrapped: stock(wrapped, *args, **kwargs), work)

    pjrt.run_multiprocess = run_multiprocess
