"""A CPU device's memory is malloc's, which gives large blocks back to the system at once.

Each step would then spend up to half of its time on page faults.
"""

import numpy as np

_LARGEST_KEPT_BYTES = 31 << 20


def keep_freed_blocks() -> None:
    """glibc keeps blocks as large as one that it has seen freed, unless the user has tuned it."""
    np.empty(_LARGEST_KEPT_BYTES, np.uint8)
