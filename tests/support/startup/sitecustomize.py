"""Collect garbage less often, and not at exit. This folder is on the `PYTHONPATH` of each Python that a test starts.

Importing Lightning makes about a million objects that live to the end, and each full collection visits them all.
"""

import atexit
import gc

gc.set_threshold(50_000, 5, 5)
atexit.register(gc.freeze)
