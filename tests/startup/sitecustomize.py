"""For every process of the tests. By default, a fifth of an import's time goes to collections."""

import gc

gc.set_threshold(200_000, 20, 50)
