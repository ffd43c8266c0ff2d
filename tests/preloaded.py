"""What forked processes start with. It is slow to import, and reads no setting of ours."""

import gc
import importlib

_MODULES = """torch torch._dynamo torch._inductor.fx_passes.post_grad torch.testing
    functorch.compile requests yaml jax.numpy pytest hypothesis lowering.passes.pipeline"""

for name in _MODULES.split():
    importlib.import_module(name)
gc.freeze()
