"""Where a simulation runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from .disk_cache import disk_cache

# A GPU pays only when each solver step has this many grid points to work on. See benchmarks/speed/gpu.py.
_LEAST_GPU_POINTS = 10_000


@contextmanager
def simulating(grid_points: int = 1) -> Iterator[None]:
    """Double precision, on the CPU unless the grid is large or the user has set JAX's default device."""
    device = jax.config.values["jax_default_device"]
    if device is None and grid_points < _LEAST_GPU_POINTS:
        device = jax.devices("cpu")[0]
    with jax.enable_x64(True), jax.default_device(device), disk_cache():
        yield
