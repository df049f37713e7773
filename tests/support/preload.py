"""What the fork server does once, so that no rank has to."""

import gc
from importlib import import_module

from numba.core.registry import cpu_target

from tests.support import memos

MODULES = """
datamodules.commands.main datamodules.models datamodules.columns.image.augment.kernels
hypothesis pytest sklearn.metrics torch._dynamo torch.distributed.checkpoint torch_geometric
"""

for name in MODULES.split():
    import_module(name)
cpu_target.target_context.refresh()  # numba would do so before it loads its first kernel.
memos.install()
gc.freeze()  # A collection in a rank would copy each page that it visits.
