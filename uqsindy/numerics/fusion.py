"""Compile a loop of small operations as one CPU kernel. All use of XLA's internals is here.

XLA otherwise dispatches each operation at each turn, which is up to ten times slower. For JAX 0.10 it aborts the
process if marked calls nest, or leave an argument unread. Marks apply only inside `fusing`, so that code which
others compile around a model never meets them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

# Our arrays are too small to share between threads. The other options exist only in the versions stated.
COMPILER_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
if jax.__version_info__ < (0, 13):
    # A fused loop cannot hold the library calls that XLA makes of larger sums.
    COMPILER_OPTIONS |= {
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    }
if jax.__version_info__ < (0, 11):
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # The older emitters compile in a third of the time.

_fusing = ContextVar("fusing", default=False)
_NEVER = -1.2345e300
_LARGE_ARRAY = 8192  # Entries. A few of these together reach XLA's limit of 256 kB.


@contextmanager
def fusing() -> Iterator[None]:
    token = _fusing.set(True)
    try:
        yield
    finally:
        _fusing.reset(token)


def fused(function: Callable[..., Any], *args: Any) -> Any:
    """`function(zero, *args)`, which must add `zero` to its state, and use no scatter, sort or LAPACK call."""
    if not _fusing.get():
        return function(0.0, *args)
    arrays, empties = _set_aside_empty(args)
    empty_results = []

    def kernel(arrays: Any) -> Any:
        # A zero that XLA cannot see through, and that makes it read every argument.
        zero = 1.0 * (sum(array.ravel()[0] for array in jax.tree.leaves(arrays)) == _NEVER)
        results, empty = _set_aside_empty(function(zero, *eqx.combine(arrays, empties)))
        empty_results.append(empty)
        return results

    # Marks on the results reach this call alone, where marks on a context would reach the calls inside it too.
    results = set_xla_metadata(jax.jit(kernel)(arrays), xla_cpu_small_call="true", inlineable="false")
    return eqx.combine(results, empty_results[0])


class Turns:
    """Rows of arrays, read and written one after another within a turn of a fused loop.

    JAX 0.12 gives up fusing a loop in which two operations on large arrays could run at once. Here each index
    seems to depend on the access before it.
    """

    def __init__(self) -> None:
        self._zero: Any = 0

    def read(self, values: jax.Array, index: Any) -> jax.Array:
        if not _fusing.get() or values.size < _LARGE_ARRAY or jax.__version_info__ < (0, 11):
            return _row(values, index)
        row = lax.optimization_barrier(_row(values, index + self._zero))
        self._zero = (row.ravel()[0] == _NEVER).astype(np.int32)
        return row

    def write(self, values: jax.Array, row: jax.Array, index: Any) -> jax.Array:
        values = lax.dynamic_update_index_in_dim(values, row, index + self._zero, 0, allow_negative_indices=False)
        self.read(values, 0)
        return values


def _row(values: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def _set_aside_empty(tree: Any) -> tuple[Any, Any]:
    full, empty = eqx.partition(tree, lambda leaf: leaf.size > 0)
    return full, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), empty)
