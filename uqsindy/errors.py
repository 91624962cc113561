"""The errors and warnings that users meet. Each message names a cause and a remedy."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class DataError(ValueError):
    """The measurements cannot be used as given."""


class ModelError(ValueError):
    """The library, prior or another choice about the model cannot be used as given."""


class ConvergenceWarning(UserWarning):
    """Inference stopped before its answer could be trusted."""


class _InThisThread:
    """Stands where a warning filter has its pattern, and matches whatever one thread says."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Ignore these warnings in this thread alone.

    `warnings.catch_warnings` swaps the filters of the whole process, so threads that overlap can leave them muted.
    """
    pattern = _InThisThread()
    entry = "ignore", pattern, category, None, 0
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None  # Another thread may have copied the filters meanwhile.
        with suppress(ValueError):
            filters.remove(entry)
