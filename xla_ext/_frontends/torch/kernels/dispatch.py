"""Installs and removes kernels."""

import functools
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from xla_ext._frontends.torch.kernels import mutation, older_torch, tracing
from xla_ext._frontends.torch.kernels.op import (
    CAN_CALL_STOCK,
    Kernel,
    Op,
    autograd_kernel,
    overload,
    stock_views,
)
from xla_ext._frontends.torch.torch_private_api import destroy, schema_of, untraced

_lock = threading.Lock()
_library: torch.library.Library | None = None
_installed: list[Op] = []


def is_installed() -> bool:
    return _library is not None


def installed_names() -> set[str]:
    return {op.name for op in _installed}


def install(ops: Sequence[Op]) -> None:
    global _library
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        if _library is None:
            _library = torch.library.Library("aten", "IMPL")
            _installed.extend(ops)
            install_wrapper = _install_wrapper if CAN_CALL_STOCK else older_torch.install_wrapper
            for name, wrapper in _joined_wrappers(ops).items():
                install_wrapper(_library, name, wrapper)
            for op in ops:
                _install(_library, op)


def uninstall() -> None:
    global _library
    with _lock:
        if _library is not None:
            destroy(_library)
            tracing.forget_all()
        _library = None
        _installed.clear()


def _joined_wrappers(ops: Sequence[Op]) -> dict[str, Kernel]:
    """Where two wrap one kernel, the later goes around the earlier."""

    def around(outer: Kernel, inner: Kernel, stock: Kernel, *args: Any, **kwargs: Any) -> Any:
        return outer(functools.partial(inner, stock), *args, **kwargs)

    joined: dict[str, Kernel] = {}
    for name, wrapper in (entry for op in ops for entry in op.wrappers.items()):
        joined[name] = untraced(
            functools.partial(around, wrapper, joined[name]) if name in joined else wrapper
        )
    return joined


def _install(library: torch.library.Library, op: Op) -> None:
    for name, kernel in op.kernels.items():
        library.impl(name, _with_defaults(overload(name), kernel), "XLA")
        tracing.accept_32_bit_indices(overload(name))
    for name, composite in op.composites.items():
        function = _with_defaults(overload(name), composite)
        library.impl(name, function, "AutogradXLA")
        if name not in op.kernels and CAN_CALL_STOCK:  # inference mode skips autograd
            _install_on_xla_only(library, overload(name), function)
    for name in {**op.kernels, **op.composites}:
        for variant, mutator in mutation.variants(overload(name)):
            # Functionalization checks index dtypes against PyTorch's rules before our kernel runs.
            if CAN_CALL_STOCK:
                _install_on_xla_only(library, variant, mutator)
            if name in op.composites or not CAN_CALL_STOCK:
                differentiable = untraced(mutation.differentiable(variant, mutator))
                library.impl(variant, differentiable, "AutogradXLA")
            if name not in op.composites:
                tracing.accept_32_bit_indices(variant)
    for name, shortcut in op.shortcuts.items():
        # On torch 2.8 an in-place form is already installed here, and calls the functional one.
        if CAN_CALL_STOCK or not schema_of(overload(name)).is_mutable:
            usual = autograd_kernel(overload(name))
            library.impl(name, functools.partial(untraced(shortcut), usual), "AutogradXLA")
    for name, view in op.views.items() if CAN_CALL_STOCK else ():
        _install_view(library, name, view)
    for name, check in op.shape_checks.items() if CAN_CALL_STOCK else ():
        quick = functools.partial(untraced(check), _stock_kernel(name, "Meta"))
        library.impl(name, quick, "Meta", allow_override=True)


def _install_wrapper(library: torch.library.Library, name: str, wrapper: Kernel) -> None:
    library.impl(name, functools.partial(wrapper, _stock_kernel(name, "XLA")), "XLA")


def _stock_kernel(name: str, key: str) -> Kernel:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    return functools.partial(torch.library.get_kernel(overload(name), key).call_boxed, keys)


def _install_on_xla_only(library: torch.library.Library, op: Any, kernel: Kernel) -> None:
    """The Functionalize key serves every device."""
    stock = torch.library.get_kernel(op, "Functionalize")

    def on_xla_only(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        if keys.has(torch.DispatchKey.XLA):
            return kernel(*args, **kwargs)
        return stock.call_boxed(keys, *args, **kwargs)

    library.impl(op, untraced(on_xla_only), "Functionalize", with_keyset=True)


def _install_view(library: torch.library.Library, name: str, view: Kernel) -> None:
    stock = torch.library.get_kernel(overload(name), "Functionalize")
    on_xla = torch.DispatchKeySet(torch.DispatchKey.XLA).add(torch.DispatchKey.Functionalize)
    usual = stock_views[name] = functools.partial(stock.call_boxed, on_xla)

    def on_real_tensors(keys: torch.DispatchKeySet, x: torch.Tensor, *rest: Any) -> Any:
        is_real = keys.has(torch.DispatchKey.XLA) and not keys.has(torch.DispatchKey.Python)
        return view(usual, x, *rest) if is_real else stock.call_boxed(keys, x, *rest)

    library.impl(name, untraced(on_real_tensors), "Functionalize", with_keyset=True)


def _with_defaults(op: Any, kernel: Kernel) -> Kernel:
    """The dispatcher leaves out arguments that have their default; `kernel` gets all, in order."""
    parameters = [(argument.name, argument.default_value) for argument in schema_of(op).arguments]

    def complete(*args: Any, **kwargs: Any) -> Any:
        if len(args) == len(parameters):
            return kernel(*args)
        return kernel(*args, *[kwargs.get(name, value) for name, value in parameters[len(args) :]])

    return untraced(complete)
