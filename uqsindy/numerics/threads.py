"""How many threads to use. Linear algebra gets one: on narrow bands, more only wait for each other."""

import os
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (It loads the library that the controller has to find.)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_thread() -> Any:
    """A context in which BLAS and LAPACK use one thread. Leaving it restores the user's setting."""
    return _controller().limit(limits=1)
