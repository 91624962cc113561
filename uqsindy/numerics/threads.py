"""How many threads to use. Linear algebra gets one: on narrow bands, more only wait for each other."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (It loads the library that the controller has to find.)
from threadpoolctl import ThreadpoolController

_MOST_HELPERS = 8


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map` on several cores, for compiled code. It holds only one result for each, and leaves busy cores alone."""
    cores = (
        min(usable_cores(), len(items), _MOST_HELPERS) if threading.current_thread() is threading.main_thread() else 1
    )
    for start in range(0, len(items), max(cores, 1)):
        others = [_helpers(os.getpid()).submit(function, item) for item in items[start + 1 : start + cores]]
        yield function(items[start])
        yield from (each.result() for each in others)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_HELPERS)


def one_thread() -> Any:
    """A context in which BLAS and LAPACK use one thread. Leaving it restores the user's setting."""
    return _controller().limit(limits=1)


class InterruptibleThreads(ThreadPoolExecutor):
    """A pool that passes Ctrl-C on. If its block is left by an exception, each running job gets a KeyboardInterrupt."""

    def __init__(self, workers: int) -> None:
        # Ctrl-C can land while the pool starts a thread, before it has noted that thread. So each notes itself.
        started: list[threading.Thread] = []
        super().__init__(workers, initializer=lambda: started.append(threading.current_thread()))
        self._started = started
        self._busy: set[int] = set()
        self._busy_lock, self._interrupted = threading.Lock(), False

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        def run() -> Any:
            try:
                with self._busy_lock:
                    if self._interrupted:
                        raise KeyboardInterrupt
                    self._busy.add(threading.get_ident())
                return job(*args, **kwargs)
            finally:
                with self._busy_lock:
                    self._busy.discard(threading.get_ident())

        return super().submit(run)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            with self._busy_lock:
                self._interrupted = True
                for thread in self._busy:
                    # Python signals the main thread only; this is its C interface for raising in another.
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
                    )
        self.shutdown(cancel_futures=True)
        for worker in self._started:
            worker.join()
