"""On a CPU, JAX calls kernels that live in jaxlib, which a plugin cannot reach.

Those ops get the lowerings that JAX has for other backends, or else a clear error.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from jax.lax import linalg

from xla_ext._frontends.jax import private_api

_CALL_LAPACK = """cholesky eig geqp3 geqrf hessenberg householder_product lu ormqr schur svd
    triangular_solve tridiagonal tridiagonal_solve"""


def install() -> None:
    own, general, for_tpu = map(private_api.lowering_rules, ("cpu", None, "tpu"))
    for primitive in [each for each in own if each.name in _CALL_LAPACK.split()]:
        refusal = dataclasses.replace(
            own[primitive], rule=functools.partial(_refuse, primitive.name)
        )
        own[primitive] = general.get(primitive, refusal)
    own[linalg.eigh_p] = for_tpu[linalg.eigh_p]
    private_api.before_host_callbacks(_refuse_callback)


def _refuse(what: str, *_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        f"xla-ext cannot run {what} on its CPU backend, because only jaxlib's own has a kernel for "
        "it. Do that outside the program, with NumPy or SciPy."
    )


def _refuse_callback(platforms: Sequence[str]) -> None:
    if "cpu" in platforms:
        _refuse("a call back into Python, such as jax.debug.print,")
