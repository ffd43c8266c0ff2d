"""Plain JAX definitions of the ops. Their gradients come from `jax.vjp`, never from a formula."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _gradient_scaled(x: Array, factor: Array) -> Array:
    """`x`, with its gradient multiplied by `factor`."""
    return x * factor + jax.lax.stop_gradient(x * (1 - factor))


def embedding(
    weight: Array,
    ids: Array,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
    max_norm: float | None = None,
) -> Array:
    if max_norm is not None:
        norms = jnp.linalg.norm(weight, axis=1, keepdims=True)
        weight = weight + jax.lax.stop_gradient(weight * (jnp.minimum(max_norm / norms, 1) - 1))
    factor = jnp.ones(ids.shape)
    if scale_grad_by_freq:
        factor = factor / (ids[..., None] == ids.ravel()).sum(-1)
    if padding_idx is not None:
        factor = factor * (ids != padding_idx % len(weight))
    return _gradient_scaled(weight[ids], factor[..., None])


def embedding_bag(
    weight: Array,
    ids: Array,
    offsets: Array | None = None,
    *,
    mode: str,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
) -> Array:
    rows = embedding(weight, ids.ravel(), scale_grad_by_freq=scale_grad_by_freq)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    starts = list(range(0, ids.size, ids.shape[1])) if offsets is None else offsets.tolist()
    bags = []
    for start, end in zip(
        starts, starts[1:] + [ids.size] * (not include_last_offset), strict=False
    ):
        members = [n for n in range(start, end) if ids.ravel()[n] != padding_idx]
        bag = rows[np.array(members)] if members else jnp.zeros((1, weight.shape[1]))
        bags.append(getattr(bag, mode)(axis=0))
    return jnp.stack(bags)


def _reduce_at(x: Array, places: Array, values: Array, how: str, include_self: bool) -> Array:
    """Each element of `x`, reduced with the `values` whose flat place is its own."""
    hits = jnp.arange(x.size)[:, None] == places.ravel()
    included = jnp.hstack([include_self | ~hits.any(1, keepdims=True), hits])
    terms = jnp.hstack([x.reshape(-1, 1), jnp.broadcast_to(values.ravel(), hits.shape)])
    if how == "mean":
        return (jnp.where(included, terms, 0).sum(1) / included.sum(1)).reshape(x.shape)
    neutral = {"sum": 0, "prod": 1, "amax": -jnp.inf, "amin": jnp.inf}[how]
    result: Array = getattr(jnp, how)(jnp.where(included, terms, neutral), axis=1)
    return result.reshape(x.shape)


def _places(x: Array) -> Array:
    return jnp.arange(x.size).reshape(x.shape)


def _along(dim: int, index: Array, x: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.ndim), index)


def _elementwise(dim: int, index: Array) -> tuple[Array, ...]:
    coordinates = list(jnp.indices(index.shape))
    coordinates[dim] = index
    return tuple(coordinates)


def index_select(x: Array, dim: int, index: Array) -> Array:
    return x[_along(dim, index, x)]


def index_copy(x: Array, dim: int, index: Array, source: Array | float) -> Array:
    return x.at[_along(dim, index, x)].set(source)


def index_reduce(
    x: Array, dim: int, index: Array, source: Array, how: str, include_self: bool = True
) -> Array:
    return _reduce_at(x, index_select(_places(x), dim, index), source, how, include_self)


def gather(x: Array, dim: int, index: Array) -> Array:
    return x[_elementwise(dim, index)]


def scatter(x: Array, dim: int, index: Array, source: Array | float) -> Array:
    return x.at[_elementwise(dim, index)].set(source)


def scatter_reduce(
    x: Array, dim: int, index: Array, source: Array, how: str, include_self: bool = True
) -> Array:
    return _reduce_at(x, gather(_places(x), dim, index), source, how, include_self)


def put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    at = x.ravel().at[index]
    return (at.add(source) if accumulate else at.set(source)).reshape(x.shape)


def nll_loss(
    log_p: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Array:
    log_p = jnp.moveaxis(log_p, 1, -1)
    class_count = log_p.shape[-1]
    weight = jnp.ones(class_count) if weight is None else weight
    counts = (target != ignore_index)[..., None]
    chosen = jax.nn.one_hot(target, class_count) * counts
    wanted = chosen * (1 - label_smoothing) + counts * label_smoothing / class_count
    losses = -(wanted * weight * log_p).sum(-1)
    if reduction == "none":
        return losses
    return losses.sum() / ((chosen * weight).sum() if reduction == "mean" else 1)


def cross_entropy(logits: Array, *arguments: Any, **options: Any) -> Array:
    return nll_loss(jax.nn.log_softmax(logits, axis=1), *arguments, **options)


def grouped_mm(a: Array, b: Array, ends: Array) -> Array:
    groups = zip(jnp.split(a, ends[:-1].tolist()), b, strict=True)
    return jnp.vstack([rows @ matrix for rows, matrix in groups])


def multi_margin_loss(x: Array, target: Array) -> Array:
    is_target = jax.nn.one_hot(target, x.shape[1])
    return (jax.nn.relu(1 - (x * is_target).sum(1, keepdims=True) + x) * (1 - is_target)).mean()


def multilabel_margin_loss(x: Array, target: Array) -> Array:
    listed = jnp.where(jnp.cumprod(target >= 0, axis=1), target, -1)
    is_target = jax.nn.one_hot(listed, x.shape[1]).sum(1)
    pairs = is_target[:, :, None] * (1 - is_target[:, None, :])
    return (jax.nn.relu(1 - x[:, :, None] + x[:, None, :]) * pairs).sum(1).mean()


def segment_reduce(x: Array, offsets: Array, how: str, initial: float | None = None) -> Array:
    first = [] if initial is None else [jnp.full((1, *x.shape[1:]), initial)]
    bounds = itertools.pairwise(offsets.tolist())
    return jnp.stack([getattr(jnp.vstack([*first, x[a:b]]), how)(axis=0) for a, b in bounds])


def _last_true(flags: Array) -> Array:
    return flags.shape[-1] - 1 - flags[..., ::-1].argmax(-1)


def places_of_running_maximum(rows: Array) -> Array:
    has_it = rows[:, None, :] == jax.lax.cummax(rows, 1)[:, :, None]
    return _last_true(jnp.tril(has_it))


def place_of_mode(rows: Array) -> Array:
    return _last_true(rows == jax.scipy.stats.mode(rows, axis=1, keepdims=True).mode)


def masked_scatter(x: Array, source: Array, flags: Array) -> Array:
    mask = jnp.broadcast_to(flags > 0, x.shape)
    return x.at[mask].set(source.ravel()[: int(mask.sum())])
