"""Compile a function once for each structure of model, in the background, for any thread to call."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .disk_cache import disk_cache
from .fusion import COMPILER_OPTIONS, fusing

_MOST_KEPT = 64
_executables: OrderedDict[Any, Future[Any]] = OrderedDict()

# NumPyro keeps its handlers on one global stack, so only one thread may trace a model at a time.
tracing = threading.RLock()


class Module(eqx.Module):
    """A frozen dataclass that is a pytree. Equinox would make each bound method one too, at 100 µs a call."""

    __getattribute__ = object.__getattribute__


class Compiled:
    """`function(bound, *args)` in double precision on the CPU, where small loops are quickest.

    The arrays in the pytree `bound` are arguments of the executable, so other data of the same shape reuse it.
    XLA works in another thread: the caller can get on meanwhile, and can be interrupted while it waits.
    """

    def __init__(self, function: Callable[..., Any], bound: Any, *example_args: Any) -> None:
        leaves, structure = jax.tree.flatten(bound)
        arrays, arrangement = jax.tree.flatten((leaves, example_args))
        key = (function, structure, arrangement, tuple((np.shape(a), np.result_type(a)) for a in arrays))
        cpu = jax.devices("cpu")[0]
        with tracing, jax.enable_x64(True), jax.default_device(cpu), fusing():
            self._leaves = jax.device_put([np.asarray(leaf) for leaf in leaves], cpu)
            if key not in _executables:
                rebuilt = jax.jit(lambda leaves, *args: function(jax.tree.unflatten(structure, leaves), *args))
                lowered, worker = rebuilt.lower(self._leaves, *example_args), ThreadPoolExecutor(1)
                _executables[key] = worker.submit(disk_cache()(lowered.compile), COMPILER_OPTIONS)
                worker.shutdown(wait=False)
            _executables.move_to_end(key)
            self._executable = _executables[key]
            if len(_executables) > _MOST_KEPT:
                _executables.popitem(last=False)

    def __call__(self, *args: Any) -> Any:
        executable = self._executable.result()
        with jax.enable_x64(True):
            return executable(self._leaves, *args)
