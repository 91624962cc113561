"""Many fits give what single fits give, and one failure loses no other."""

import itertools
import os
import signal
import threading
import time
import warnings

import jax
import numpy as np
import pytest

import uqsindy as uq
from uqsindy.errors import ignoring


def rate_of(posterior):
    return -posterior.equations.coefficients.loc["x", "x"]


def test_a_list_gives_the_single_fits_in_order_and_compiles_nothing(decay_data, decay_fit, quick, caplog):
    uq.fit(decay_data(), **quick)  # Other tests may have pushed its code out of the cache.
    jax.config.update("jax_log_compiles", True)  # the context manager would not reach other threads
    try:
        fits = uq.fit_many([decay_data(), decay_data(0.45, seed=1), decay_data(0.55, seed=2)], workers=2, **quick)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert str(fits[0]) == str(decay_fit)
    np.testing.assert_allclose([rate_of(each) for each in fits], [0.5, 0.45, 0.55], atol=0.02)
    assert "Compiling" not in caplog.text


def test_a_flat_well_fails_alone(decay_data, quick):
    run = decay_data().runs[0]
    plate = uq.Data([np.ones_like(run.x), run.x], [run.t, run.t], run_labels=["A1", "A2"])
    with pytest.warns(RuntimeWarning, match="1 of 2 fits failed.*'A1'"):
        fits = uq.fit_many(plate, **quick)
    assert not fits["A1"] and fits["A1"].error.startswith("DataError") and "Traceback" in fits["A1"].traceback
    assert rate_of(fits["A2"]) == pytest.approx(0.5, abs=0.02)


def test_many_workers_leave_the_warning_filters_as_they_were(decay_data, quick):
    together = threading.Barrier(24)

    def load_as_other_packages_do():
        with warnings.catch_warnings(action="ignore"):
            together.wait()
        raise OSError("No such plate")

    with pytest.warns(RuntimeWarning, match="24 of 26 fits failed"):
        before = list(warnings.filters)
        uq.fit_many([load_as_other_packages_do] * 24 + [decay_data()] * 2, workers=24, **quick)
        assert warnings.filters == before


def test_a_warning_is_ignored_in_one_thread_only():
    with pytest.warns(UserWarning) as heard:
        with ignoring(UserWarning):
            warnings.warn("here", stacklevel=1)
            elsewhere = threading.Thread(target=warnings.warn, args=["elsewhere"])
            elsewhere.start()
            elsewhere.join()
        warnings.warn("later", stacklevel=1)
    assert [str(each.message) for each in heard] == ["elsewhere", "later"]


def test_ctrl_c_stops_the_running_jobs_and_starts_no_more(quick):
    main, tickets, started, stopped = threading.get_ident(), itertools.count(1), [], []

    def endless():
        try:
            started.append(True)
            if next(tickets) == 2:
                signal.pthread_kill(main, signal.SIGINT)
            for _ in range(3000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            stopped.append(True)
            raise

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    try:
        with pytest.raises(KeyboardInterrupt):
            uq.fit_many([endless] * 6, workers=2, **quick)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(started) == len(stopped) == 2


def test_a_misspelt_option_fails_at_once(decay_data):
    with pytest.raises(TypeError, match="nosie"):
        uq.fit_many([decay_data()], nosie="normal")


def test_a_dask_cluster_that_loses_workers_loses_no_other_fit(decay_data, decay_fit, quick, tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask

    data, marker = decay_data(), tmp_path / "crashed"

    def crash_always():
        marker.touch()
        os._exit(1)

    def crash_if_first():
        return data if marker.exists() else crash_always()

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **loopback) as cluster,
        distributed.Client(cluster) as client,
        pytest.warns(RuntimeWarning, match="1 of 3 fits failed"),
    ):
        fits = uq.fit_many({"always": crash_always, "once": crash_if_first, "plain": data}, client=client, **quick)
    assert fits["always"].error.startswith("KilledWorker")
    assert str(fits["once"]) == str(fits["plain"]) == str(decay_fit)
