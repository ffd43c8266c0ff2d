"""Every op that xla-ext lowers. `status()`, XLA_EXT_DISABLE and the manual's table follow this."""

from xla_ext._kernels import embedding, randperm

OPS = {op.name: op for op in (embedding.EMBEDDING, embedding.EMBEDDING_BACKWARD, randperm.RANDPERM)}
