"""Factorisations and Fourier transforms, as the loops that float64 gets too."""

from lowering.hlo import marks
from lowering.hlo.graph import Instruction
from lowering.passes.expand import factorisations, fourier, spectra
from lowering.passes.legalize.forms.registry import F32_BITS, Facts, decomposes


@decomposes("cholesky", "cholesky")
def _cholesky(x: Instruction, facts: Facts) -> Instruction:
    return factorisations.cholesky(x)


@decomposes("triangular_solve", "triangular-solve")
def _triangular_solve(x: Instruction, facts: Facts) -> Instruction:
    return factorisations.triangular_solve(x)


@decomposes("qr", "custom-call")
def _qr(x: Instruction, facts: Facts) -> Instruction | None:
    match x.attributes.custom_call_target:
        case "Qr":
            return factorisations.qr(x)
        case "ProductOfElementaryHouseholderReflectors":
            return factorisations.householder_product(x)
    return None


@decomposes("eigh", "custom-call")
def _eigh(x: Instruction, facts: Facts) -> Instruction | None:
    return spectra.eigh(x, F32_BITS) if x.attributes.custom_call_target == "Eigh" else None


@decomposes("dynamic_loop", "custom-call")
def _svd(x: Instruction, facts: Facts) -> Instruction | None:
    return spectra.svd(x, F32_BITS) if x.attributes.custom_call_target == marks.SVD else None


@decomposes("fft", "fft")
def _fft(x: Instruction, facts: Facts) -> Instruction:
    return fourier.transform(x)
