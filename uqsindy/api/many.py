"""Many independent fits at once, on this machine's cores or on a cluster."""

from __future__ import annotations

import inspect
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from ..data.checks import check_whole
from ..data.runs import Data, with_runs
from ..errors import DataError
from ..model.model import Model
from ..numerics.threads import InterruptibleThreads, usable_cores
from ..results.posterior import Posterior
from .fit import fit

MOST_WORKERS = 1024


@dataclass(frozen=True)
class FailedFit:
    """What `fit_many` returns in place of a fit that raised an error or lost its worker. It is falsy.

    Attributes:
        error: The exception's type and message.
        traceback: Where it was raised.
    """

    error: str
    traceback: str = field(repr=False)

    def __bool__(self) -> bool:
        return False


Outcome = Posterior | FailedFit


def fit_many(
    datasets: Any,
    library: Any = None,
    *,
    workers: int | None = None,
    client: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> list[Outcome] | dict[Hashable, Outcome]:
    """Fit each data set on its own, exactly as `fit` would, several at a time.

    Args:
        datasets: A list or a mapping of anything that `fit` takes, or of functions that load it on
            the worker; or one `Data`, whose runs are then fitted apart.
        library, options: As for `fit`, the same for all.
        workers: How many fits run at once on this machine; the default is one for each core.
        client: A `dask.distributed.Client`, or any `concurrent.futures.Executor`, to run them on.
        progress: Whether to show a bar; the default shows one on a terminal or in a notebook.

    Returns:
        A list in the same order, or a dict with the same keys or the runs' labels. A fit that fails
        gives a `FailedFit` and a warning, and does not stop the others.
    """
    if workers is not None:
        if client is not None:
            raise ValueError("Give either workers, for this machine, or a client, which has its own.")
        check_whole(workers, 1, MOST_WORKERS, "workers", ValueError)
    options = options | {"progress": False} | ({} if library is None else {"library": library})
    inspect.signature(fit).bind(None, **options)  # a misspelt option should not fail once for each fit
    jobs = {key: partial(_fit_one, source, options) for key, source in _sources(datasets).items()}
    with _executor(client, workers) as executor:
        outcomes = _run(executor, jobs, progress)
    if failed := {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, FailedFit)}:
        key, first = next(iter(failed.items()))
        count = f"{len(failed)} of {len(jobs)} fits failed, and stand as FailedFit in the result."
        warnings.warn(f"{count} The first, {key!r}, gave {first.error}", RuntimeWarning, stacklevel=2)
    return outcomes if isinstance(datasets, Mapping | Data) else list(outcomes.values())


def _sources(datasets: Any) -> dict[Hashable, Any]:
    if isinstance(datasets, Data):
        # `select` checks a run inside its own job, so that one flat curve fails alone.
        return {run.label: with_runs(datasets, [run]).select for run in datasets.runs}
    if isinstance(datasets, Mapping):
        return dict(datasets)
    if isinstance(datasets, str) or not hasattr(datasets, "__iter__"):
        raise DataError("fit_many takes a list or a mapping of data sets, or one Data with several runs.")
    return dict(enumerate(datasets))


def _fit_one(source: Any, options: Mapping[str, Any]) -> Outcome:
    try:
        return fit(source() if callable(source) and not isinstance(source, Model) else source, **options)
    except Exception as error:
        return _failure(error)


def _failure(error: BaseException) -> FailedFit:
    """As text, because not every exception can be sent back from a worker."""
    return FailedFit(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


@contextmanager
def _executor(client: Any, workers: int | None) -> Iterator[Executor]:
    if client is not None:
        yield client if isinstance(client, Executor) else client.get_executor(pure=False)
        return
    # Threads, since they share compiled code, and compiled code runs without the interpreter's lock.
    # Other packages change the warning filters in ways that overlapping threads can make last, so the calling
    # thread puts them back once all its workers have stopped.
    with warnings.catch_warnings(), threadpool_limits(1), InterruptibleThreads(workers or usable_cores()) as threads:
        yield threads


def _run(
    executor: Executor, jobs: Mapping[Hashable, Callable[[], Outcome]], progress: bool | None
) -> dict[Hashable, Outcome]:
    pending: dict[Future, Hashable] = {}
    outcomes = {}
    try:
        for key, job in jobs.items():
            pending[executor.submit(job)] = key
        hidden = None if progress is None else not progress
        for future in tqdm(as_completed(pending), "Fits", len(jobs), disable=hidden):
            # Let go of each future, or a cluster would keep its result and compute it again when lost.
            key = pending.pop(future)
            if not future.cancelled() and future.exception() is None:
                outcomes[key] = future.result()
    finally:
        for future in pending:
            future.cancel()
    return {key: outcomes[key] if key in outcomes else _retry(executor, job) for key, job in jobs.items()}


def _retry(executor: Executor, job: Callable[[], Outcome]) -> Outcome:
    """Run a job whose worker was lost once more, and alone, since another may have been to blame."""
    try:
        return executor.submit(job).result()
    except Exception as error:
        return _failure(error)
