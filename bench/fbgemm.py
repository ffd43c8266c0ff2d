"""FBGEMM's table-batched embedding, whose backward also runs the optimizer."""

import importlib
from collections.abc import Sequence
from typing import Any

from torch import Tensor

_OPTIMIZERS = {
    "SGD": "EXACT_SGD",
    "Adagrad": "EXACT_ADAGRAD",
    "row-wise Adagrad": "EXACT_ROWWISE_ADAGRAD",
}


def tables(weights: Sequence[Tensor], optimizer: str, rate: float, eps: float) -> Any:
    ops = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    module = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*x.shape, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for x in weights],
        optimizer=ops.OptimType[_OPTIMIZERS[optimizer]],
        learning_rate=rate,
        eps=eps,
        stochastic_rounding=False,
    )
    for stored, weight in zip(module.split_embedding_weights(), weights, strict=True):
        stored.copy_(weight)
    return module
