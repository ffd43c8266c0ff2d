"""JAX's own ways to cut an image into windows and to sample it, in PyTorch's terms."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

Pair: TypeAlias = tuple[int, int]


def windows(x: Array, size: int, step: int) -> Array:
    return jnp.stack([x[start : start + size].T for start in range(0, len(x) - size + 1, step)])


def unfold(x: Array, kernel_size: Pair, dilation: Pair, padding: Pair, stride: Pair) -> Array:
    margins = [(margin, margin) for margin in padding]
    patches = jax.lax.conv_general_dilated_patches(
        x, kernel_size, stride, margins, rhs_dilation=dilation
    )
    return patches.reshape(*patches.shape[:2], -1)


def fold(columns: Array, output_size: Pair, kernel_size: Pair, **options: Pair) -> Array:
    channels = columns.shape[1] // (kernel_size[0] * kernel_size[1])
    image = jnp.zeros((len(columns), channels, *output_size), columns.dtype)
    result: Array = jax.vjp(lambda x: unfold(x, kernel_size, **options), image)[1](columns)[0]
    return result


def grid_sample(
    x: Array, grid: Array, align_corners: bool, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Array:
    """Reflection is JAX's "mirror" only where the corners are aligned."""
    sizes = jnp.array(x.shape[2:])
    shares = (grid[..., ::-1] + 1) / 2
    pixels = jnp.moveaxis(shares * (sizes - 1) if align_corners else shares * sizes - 0.5, -1, 1)
    outside = {"zeros": "constant", "border": "nearest", "reflection": "mirror"}[padding_mode]

    def sample(plane: Array, points: Array) -> Any:
        return map_coordinates(plane, list(points), int(mode == "bilinear"), outside)

    result: Array = jax.vmap(jax.vmap(sample, (0, None)))(x, pixels)
    return result
