"""Settings for all tests, and real fits that they share."""

import importlib
import os
import tempfile

import matplotlib
import numpy as np
import pytest
import xarray as xr
from hypothesis import settings

import uqsindy as uq
import uqsindy.model  # Before any test imports a part of NumPyro after ArviZ.

# The workers share what they compile, and leave the user's cache alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = _cache.name

# ArviZ 0.23 writes a stamp file on its first import of the day, and parallel workers would race to write it.
importlib.import_module("arviz")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pelts_fit():
    """The lynx-hare counts with a quadratic library: two states, and several plausible models."""
    return uq.fit(uq.datasets.lynx_hare(), uq.Polynomial(2), noise="lognormal", method="gaussian", process_noise=0)


@pytest.fixture(scope="session")
def decay_data():
    """Makes 30 points of x' = -rate x from 2 on [0, 4], with normal noise of sd 0.02."""

    def make(rate=0.5, seed=0, start=2.0):
        t = np.linspace(0, 4, 30)
        return uq.Data(start * np.exp(-rate * t) + np.random.default_rng(seed).normal(0, 0.02, 30), t)

    return make


@pytest.fixture(scope="session")
def quick():
    """Options for a cheap fit. With `decay_data` and the default library, such fits share compiled code."""
    return {"noise": "normal", "method": "gaussian", "process_noise": 0}


@pytest.fixture(scope="session")
def decay_fit(decay_data, quick):
    """x' = -0.5 x with a quadratic library."""
    return uq.fit(decay_data(), **quick)


@pytest.fixture(scope="session")
def from_draws():
    """Makes a Posterior from stated draws, so that what derives from them has a closed form.

    `terms` maps (equation, term) to its draws. The other draws broadcast against (draw, ..., state).
    """

    def make(model, terms, *, x0=1.0, sigma=0.1, count=400, **by_state):
        basis, labels = model.basis, [run.label for run in model.data.runs]
        xi = np.zeros((count, len(basis.names), len(basis.states)))
        for (equation, term), values in terms.items():
            xi[:, basis.names.index(term), basis.states.index(equation)] = values
        coords = {"term": basis.names, "equation": basis.states, "state": basis.states, "run": labels}
        dims = {"xi": ["term", "equation"], "included": ["term", "equation"]}
        dims |= {"x0": ["run", "state"], "x_end": ["run", "state"]}
        variables = {}
        for name, values in {"xi": xi, "included": xi != 0, "x0": x0, "sigma": sigma, **by_state}.items():
            own = dims.get(name, ["state"])
            shape = [len(coords[dim]) for dim in own]
            chains = np.broadcast_to(values, (count, *shape)).reshape(2, -1, *shape)
            variables[name] = (["chain", "draw", *own], chains.copy())
        sample = xr.Dataset(variables, {dim: list(names) for dim, names in coords.items()})
        idata = xr.DataTree.from_dict({"posterior": sample})
        idata.attrs["method"] = "stated"
        return uq.Posterior(model, idata)

    return make
