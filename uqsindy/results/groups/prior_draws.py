"""Draws from a model's prior, and its log density, in NumPy so that neither compiles anything."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from ...model.priors.sites import Site
from ...model.priors.slabs import normal_mixture
from ...model.priors.switches import SwitchPrior
from ...model.priors.unknowns import Unknowns

# Each NumPyro family that may serve as a prior, as the name of a SciPy family and its arguments.
_IN_SCIPY: dict[str, Callable[..., tuple]] = {
    "Beta": lambda concentration1, concentration0: ("beta", concentration1, concentration0),
    "Cauchy": lambda loc, scale: ("cauchy", loc, scale),
    "Chi2": lambda df: ("chi2", df),
    "Exponential": lambda rate: ("expon", 0, 1 / rate),
    "Gamma": lambda concentration, rate: ("gamma", concentration, 0, 1 / rate),
    "Gumbel": lambda loc, scale: ("gumbel_r", loc, scale),
    "HalfCauchy": lambda scale: ("halfcauchy", 0, scale),
    "HalfNormal": lambda scale: ("halfnorm", 0, scale),
    "InverseGamma": lambda concentration, rate: ("invgamma", concentration, 0, rate),
    "Laplace": lambda loc, scale: ("laplace", loc, scale),
    "LogNormal": lambda loc, scale: ("lognorm", scale, 0, np.exp(loc)),
    "LogUniform": lambda low, high: ("loguniform", low, high),
    "Logistic": lambda loc, scale: ("logistic", loc, scale),
    "Normal": lambda loc, scale: ("norm", loc, scale),
    "Pareto": lambda scale, alpha: ("pareto", alpha, 0, scale),
    "StudentT": lambda df, loc, scale: ("t", df, loc, scale),
    "Uniform": lambda low, high: ("uniform", low, high - low),
    "Weibull": lambda scale, concentration: ("weibull_min", concentration, 0, scale),
}
# The roles of θ that make up Ξ. The others are named as in the posterior.
_COEFFICIENT_ROLES = ("own", "spike", "slab")
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Law:
    """A distribution as `library.distributions` encodes it, which may be truncated."""

    def __init__(self, encoded: Mapping[str, Any]) -> None:
        from scipy import stats  # It is slow to import, and default priors do without it.

        base = dict(encoded.get("base_dist", encoded))
        name, *self._arguments = _IN_SCIPY[base.pop("family")](**base)
        self._family = getattr(stats, name)
        bounds = encoded.get("low", -np.inf), encoded.get("high", np.inf)
        # Count from the nearer end, or a cut far up the right tail would round to a probability of 1.
        self._from_above = self._family.cdf(bounds[0], *self._arguments) > 0.5
        self._ends = (self._family.sf if self._from_above else self._family.cdf)(bounds, *self._arguments)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        quantile = self._family.isf if self._from_above else self._family.ppf
        return quantile(rng.uniform(self._ends.min(), self._ends.max(), shape), *self._arguments)

    def rank(self, value: np.ndarray) -> np.ndarray:
        """The share of the distribution that lies below each value."""
        reached = (self._family.sf if self._from_above else self._family.cdf)(value, *self._arguments)
        return (reached - self._ends[0]) / (self._ends[1] - self._ends[0])

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return self._family.logpdf(value, *self._arguments) - np.log(np.ptp(self._ends))


def sample_prior(unknowns: Unknowns, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draws of θ (draw, parameter) and of the switches (draw, switch)."""
    placed = unknowns.positions()
    theta = rng.standard_normal((count, max((where.stop for *_, where in placed), default=0)))
    for role, site, where in placed:
        shape = count, site.centre.size
        if site.law is not None:
            values = Law(json.loads(site.law)).sample((count, *site.centre.shape), rng)
            theta[:, where] = site.unconstrain(values).reshape(shape)
        elif role in ("spike", "slab"):
            weights, variances = _slab_mixture(unknowns, theta)
            component = rng.choice(len(weights), shape, p=weights)
            theta[:, where] *= np.sqrt(np.take_along_axis(variances, component, axis=1))
            theta[:, where] = np.abs(theta[:, where]) if _is_signed(site) else theta[:, where]
    return theta, _sample_switches(unknowns.coefficients.switches, count, rng)


def _sample_switches(prior: SwitchPrior | None, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each switch in turn, given those before it."""
    switches = np.zeros((count, 0 if prior is None else len(prior.probability)))
    for k in range(switches.shape[1]):
        assert prior is not None
        alone = SwitchPrior(prior.probability[k], None, prior.weight)
        switches[:, k] = rng.random(count) < alone.given(switches[:, :k], prior.peers[:k, k])
    return switches


def log_prior(unknowns: Unknowns, theta: np.ndarray, switches: np.ndarray) -> dict[str, np.ndarray]:
    """The log prior density (draw,) of each group of unknowns, which is what power scaling raises to a power.

    It is a density of the values themselves, not of their logarithms. Coefficients that follow the sparse prior
    count in units of their scale. An absent one has no value, and counts as the slab's mean log density: scaling
    then widens the slab, and leaves the odds of inclusion to the variable `included`.
    """
    terms: dict[str, np.ndarray] = {}
    prior, first_switch = unknowns.coefficients.switches, 0
    for role, site, where in unknowns.positions():
        value, log_slope = site.constrain(np, theta[:, where])
        if site.law is not None:
            density = Law(json.loads(site.law)).log_density(value)
        elif role in ("spike", "slab"):
            size = np.abs(theta[:, where])
            if role == "slab" and prior is not None:
                size = np.where(switches[:, first_switch : first_switch + site.centre.size], size, 1.0)
                first_switch += site.centre.size
            density = _slab_log_density(unknowns, theta, size) + np.log(2) * _is_signed(site)
        else:
            density = -(theta[:, where].reshape(value.shape) ** 2) / 2 - _LOG_ROOT_TWO_PI - log_slope
        name = "xi" if role in _COEFFICIENT_ROLES else role
        terms[name] = terms.get(name, 0.0) + density.reshape(len(theta), -1).sum(axis=1)
    if prior is not None:
        terms["included"] = np.log(prior.in_turn(np, 1.0 * switches)).sum(axis=1)
    return terms


def _is_signed(site: Site) -> bool:
    return site.name.startswith("signed")


def _slab_mixture(unknowns: Unknowns, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights (component,) and the variances (draw, component). The hyperparameters come first in θ."""
    hyper = {
        site.name: site.constrain(np, theta[:, at])[0] for role, site, at in unknowns.positions() if role == "hyper"
    }
    weights, variances = normal_mixture(unknowns.coefficients.slab, unknowns.coefficients.hyper.assemble(np, hyper))
    return weights, np.broadcast_to(variances, (len(theta), len(weights)))


def _slab_log_density(unknowns: Unknowns, theta: np.ndarray, size: np.ndarray) -> np.ndarray:
    if unknowns.coefficients.slab == "laplace":
        return -size - np.log(2)
    weights, variances = _slab_mixture(unknowns, theta)
    components = zip(weights, variances.T[..., None], strict=True)
    return reduce(np.logaddexp, (np.log(w / np.sqrt(v)) - size**2 / (2 * v) - _LOG_ROOT_TWO_PI for w, v in components))
