"""The numerical settings under which fits and draws run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@contextmanager
def numerics() -> Iterator[None]:
    """Trial points overflow as a matter of course, and results are checked instead.

    The matrices are small, so more BLAS threads would only wait on each other.
    """
    with np.errstate(all="ignore"), _controller().limit(limits=1, user_api="blas"):
        yield
