"""Whether the errors are as the model says, and whether the solver was up to it."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.special import chdtrc

from ...inference.accuracy import TOLERANCE
from ...inference.charts.laplace import fit_mode
from ...inference.settle import Settled
from ...model.scales import autocorrelation_test, rms
from .finding import SIGNIFICANCE, Finding, listed
from .record import FitRecord

# Model error that moves a state by this share of its spread, while it crosses that spread, is a misfit.
_LARGE_ERROR = 0.05
_DOMINANT_ERROR = 0.25
# A random walk gives the terms this gain in log evidence less than once in twenty times.
_CLEAR_GAIN = 3.0


def no_dynamics(fit: FitRecord) -> Iterator[Finding]:
    if fit.empty:
        rest = "a random walk and measurement noise" if fit.model.process_noise else "constants and noise"
        rest, terms = "noise" if fit.model.basis.step else rest, "drift" if fit.model.basis.noise_terms else "terms"
        yield Finding(
            f"There are no dynamics here: the most probable model has no {terms}, and explains the data as {rest}. "
            "To find dynamics, measure more often or more precisely, or disturb the system."
        )


def _process_error(fit: FitRecord) -> np.ndarray:
    """How far process noise moves each state while it crosses its spread, as a share of that spread."""
    model, scales, grid = fit.model, fit.model.scales, fit.model.grid
    variance = model.basis.variance(fit.states, grid.inputs, grid.t, fit.inner, fit.xi)
    variance /= np.where(model.log_states & (fit.states > 0), fit.states, 1) ** 2
    return (
        np.hypot(np.median(fit.values.process_noise, axis=0), np.sqrt(variance.mean(axis=0)))
        * np.sqrt(scales.spread / scales.rate)
        / fit.spread
    )


def random_walk(fit: FitRecord) -> Iterator[Finding]:
    """A random walk always seems to be drawn back towards its mean, by up to several standard errors."""
    if not fit.model.process_noise or fit.empty or _process_error(fit).max() < _DOMINANT_ERROR:
        return
    free = fit.model.structure.matrix.any(axis=1) & _is_drift(fit)
    draws = np.ma.masked_equal(fit.values.xi.reshape(len(fit.theta), -1)[:, free], 0)
    likely = fit.inclusion.ravel()[free] > 0.5
    if (likely & (abs(draws.mean(axis=0)) > 5 * draws.std(axis=0)).filled(False)).any():
        return
    if _gain_from_terms(fit) < _CLEAR_GAIN:
        yield Finding(
            f"These data cannot be told from {'noise' if fit.model.basis.step else 'a random walk'}: "
            "process noise does most of the moving, and the terms "
            "explain little more than it does alone. Record for longer, or start further from equilibrium.",
            True,
        )


def _is_drift(fit: FitRecord) -> np.ndarray:
    """For each cell of Ξ, whether it moves a state and does not size a kick."""
    return np.arange(fit.xi.size) < fit.xi[fit.drift].size


def _gain_from_terms(fit: FitRecord) -> float:
    """The log Bayes factor against leaving out every optional term. Without switches it is unknown, and 0."""
    prior = fit.positions.slab_prior
    if (bare := prior.probability == 1).all():
        return np.inf
    if not fit.positions.has_switches:
        return 0.0
    kicks = fit.model.structure.matrix[~_is_drift(fit)][:, fit.model.coefficient_prior.order].any(axis=0)
    bare = bare | (kicks & (fit.switches.mean(axis=0) > 0.5))
    found = fit_mode(fit.density, np.median(fit.theta, axis=0), bare, iterations=30)
    return np.inf if found is None else fit.log_evidence - found[0].evidence + prior.log_prob(bare)


def misfit(fit: FitRecord, settled: Settled) -> Iterator[Finding]:
    width = fit.residuals.shape[1]
    patterned = np.array([_patterned(fit, column) for column in fit.residuals.T])
    if fit.model.process_noise:
        error = _process_error(fit)
        error = np.maximum(error[:width], error[width:].max(initial=0))
    else:
        error = np.median(fit.sd, axis=0) / fit.spread[:width] * 10
        patterned |= (_barred_gain(settled) > 30) & (error == error.max())
    names = np.array(fit.model.basis.states[:width])
    if (large := patterned & (error > _LARGE_ERROR)).any():
        yield Finding(
            f"The library does not fit: what it leaves unexplained in {listed(list(names[large]))} is large and "
            "has a pattern, so do not trust these terms. Look at plot_residuals(), then try a higher degree, "
            "other functions, inputs or hidden states. If the noise itself is correlated, thin the rows.",
            True,
        )
    elif patterned.any():
        yield Finding(
            f"The residuals of {listed(list(names[patterned]))} are small but have a pattern, so intervals may be "
            "somewhat too narrow. Look at plot_residuals() for a missing term or for correlated noise."
        )


def _barred_gain(settled: Settled) -> float:
    """The log evidence that process noise would gain, if the fit was not allowed to weigh it."""
    return 0.0 if any(each.disturbed or each.correlated for each in settled.considered) else settled.process_gain


def _patterned(fit: FitRecord, residuals: np.ndarray) -> bool:
    """Whether one state's residuals follow each other or, under process noise, depend on the states."""
    grid, seen = fit.model.grid, np.isfinite(residuals)
    if rms(residuals) < 0.5:  # They are below the least noise that the model allows.
        return False
    residuals = np.clip(residuals, -4, 4)
    p_value, correlation = autocorrelation_test([residuals[run][seen[run]] for run in grid.runs])
    if p_value < SIGNIFICANCE and correlation > 0.1:
        return True
    return fit.model.process_noise and dependence_on_states(fit, residuals)[0] < SIGNIFICANCE


def dependence_on_states(fit: FitRecord, residuals: np.ndarray) -> tuple[float, float]:
    """The p-value of a polynomial in the states before each residual, and its root mean square beyond chance."""
    seen = np.isfinite(residuals)
    before = fit.states[fit.model.grid.previous][seen]
    before = (before - before.mean(axis=0)) / (before.std(axis=0) + 1e-300)
    factors = (each for degree in range(6) for each in combinations_with_replacement(before.T, degree))
    columns = [np.prod([np.ones(len(before)), *each], axis=0) for each in islice(factors, min(seen.sum() // 5, 35))]
    frame = np.linalg.qr(np.transpose(columns))[0]
    explained = ((residuals[seen] @ frame) ** 2).sum() / rms(residuals) ** 2
    return chdtrc(len(columns), explained), rms(residuals) * np.sqrt(max(explained - len(columns), 0) / seen.sum())


def likelihood(fit: FitRecord, settled: Settled, solver_error: float) -> Iterator[Finding]:
    if settled.chaos and fit.model.process_noise:
        yield Finding(
            "The equations magnify their start so much, as happens under chaos, that one solve cannot follow the "
            "record. A slight process noise stands in for the exact ODE, and intervals and forecasts carry it."
        )
    elif _barred_gain(settled) > 10:
        yield Finding(
            f"The exact ODE was fitted, but process noise would raise the log evidence by about "
            f'{settled.process_gain:.0f}. Fit again with process_noise="infer" to see which terms survive it.'
        )
    if fit.model.choices.stiff:
        yield Finding("The equations are stiff, so an implicit solver integrated them. Use one to simulate them.")
    if solver_error > TOLERANCE:
        text = "The solver's error is too large even at its limit of steps. Fit a shorter or denser record."
        yield Finding(text, True)
