"""Whether the errors are as the model says, and whether the solver was up to it."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.special import chdtrc

from ...inference.accuracy import TOLERANCE
from ...inference.charts.laplace import fit_mode
from ...inference.settle import Settled
from ...model.choices import direct_columns
from ...model.error_models import ErrorModel
from ...model.scales import autocorrelation_test, rms
from ...search.growth.library import mending_terms
from .finding import SIGNIFICANCE, Finding, listed
from .record import FitRecord

# Model error that moves a state by this share of its spread, while it crosses that spread, is a misfit.
_LARGE_ERROR = 0.05
_DOMINANT_ERROR = 0.25
# Under an exact ODE no kicks take the error up, and it shows in the noise at about a tenth of that size.
_AS_PROCESS_ERROR = 10.0
# The gains in log evidence from process noise that are worth a note, and that show a misfit.
_NOTABLE_GAIN, _DECISIVE_GAIN = 10.0, 30.0
# A random walk gives the terms this gain in log evidence less than once in twenty times.
_CLEAR_GAIN = 3.0
# Kicks that last a row, as when each reading is an average over its period, give a correlation of at most this.
_BRIEF_MEMORY = 0.5
# Fewer counts than this may well rise in turn by chance.
_LONG_TOTAL = 10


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


def random_walk(fit: FitRecord, settled: Settled) -> Iterator[Finding]:
    """A random walk always seems to be drawn back towards its mean, by up to several standard errors."""
    if not fit.model.process_noise or fit.empty or _process_error(fit).max() < _DOMINANT_ERROR:
        return
    free = fit.model.structure.matrix.any(axis=1) & _is_drift(fit)
    draws = np.ma.masked_equal(fit.values.xi.reshape(len(fit.theta), -1)[:, free], 0)
    likely = fit.inclusion.ravel()[free] > 0.5
    if (likely & (abs(draws.mean(axis=0)) > 5 * draws.std(axis=0)).filled(False)).any():
        return
    # The fit's evidence holds the prior probability of its error model, so the random walk's must hold it too.
    own = ErrorModel.of(fit.model.choices)
    log_priors = [each.log_prior for each in settled.rivals if ErrorModel.of(each.atlas.density.model.choices) == own]
    if _gain_from_terms(fit, max(log_priors, default=0.0)) < _CLEAR_GAIN:
        yield Finding(
            f"These data cannot be told from {'noise' if fit.model.basis.step else 'a random walk'}: "
            "process noise does most of the moving, and the terms "
            "explain little more than it does alone. Record for longer, or start further from equilibrium.",
            True,
        )


def _is_drift(fit: FitRecord) -> np.ndarray:
    """For each cell of Ξ, whether it moves a state and does not size a kick."""
    return np.arange(fit.xi.size) < fit.xi[fit.drift].size


def _gain_from_terms(fit: FitRecord, log_prior: float) -> float:
    """The log Bayes factor against leaving out every optional term. `log_prior` is that of the error model."""
    prior = fit.positions.slab_prior
    kicks = fit.model.structure.matrix[~_is_drift(fit)][:, fit.model.coefficient_prior.order].any(axis=0)
    if ((bare := prior.probability == 1) | kicks).all():
        return np.inf
    if not fit.positions.has_switches:  # The Savage-Dickey ratio, with the prior and the posterior taken as normal.
        draws = fit.theta[:, fit.positions.roles["slab"][~(bare | kicks)]]
        mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))
        return float(mean @ np.linalg.pinv(covariance) @ mean + np.linalg.slogdet(covariance)[1]) / 2
    bare = bare | (kicks & (fit.switches.mean(axis=0) > 0.5))
    found = fit_mode(fit.density, np.median(fit.theta, axis=0), bare, iterations=30)
    return np.inf if found is None else fit.log_evidence - log_prior - found[0].evidence + prior.log_prob(bare)


def misfit(fit: FitRecord, settled: Settled, process_gain: float) -> Iterator[Finding]:
    model, names = fit.model, np.array(fit.model.data.names)
    patterned, memory = map(np.array, zip(*(_pattern(fit, column) for column in fit.residuals.T), strict=True))
    if ErrorModel.of(model.choices).disturbed:
        by_state, direct = _process_error(fit), direct_columns(model.basis)
        error = np.full(len(names), by_state.max())
        error[direct] = np.maximum(by_state[: len(direct)], by_state[len(direct) :].max(initial=0))
    else:
        sd = np.median(fit.data.sd(np, fit.data.readings.linked, np.median(fit.values.sigma, axis=0)), axis=0)
        error = _AS_PROCESS_ERROR * sd / np.nanstd(model.family.link(model.grid.readings), axis=0)
        patterned |= (process_gain > _DECISIVE_GAIN) & (error == error.max())
    if (large := patterned & (error > _LARGE_ERROR)).any():
        searched = (fit.positions.slab_prior.probability < 1).any()
        remedy = _mending(settled) or (
            f"Look at plot_residuals(), then try {'other functions' if searched else 'other equations'}, "
            "inputs or hidden states."
        )
        yield Finding(
            f"The {'library' if searched else 'stated model'} does not fit: what it leaves unexplained in "
            f"{listed(list(names[large]))} is large and has a pattern, so do not trust these terms. {remedy}"
            + ' If the noise itself is correlated, pass noise_correlation="auto".'
            * (not any(each.correlated for each in settled.considered) and not model.choices.correlated),
            True,
        )
    elif patterned.any():
        mending = fit.density.is_cheap and _mending(settled)  # On a long record that search would double the wait.
        yield Finding(
            f"The residuals of {listed(list(names[patterned]))} are small but have a pattern, so intervals may be "
            f"somewhat too narrow. {mending or 'Look at plot_residuals() for a missing term.'}"
        )
    elif memory.any():
        yield Finding(
            f"The disturbances of {listed(list(names[memory > 0]))} carry over from one row to the next, as when each "
            f"reading is an average. Intervals on the coefficients may need to be "
            f"{_inflation(memory.max()) ** 0.5:.1f} times as wide. Readings that lie further apart weaken this."
        )


def _mending(settled: Settled) -> str:
    """The terms that a library lacks, unless it was free to take them."""
    found = settled.found
    return "" if found is None or settled.library_note else mending_terms(found.shooting, found.stages)


def barred_gain(fit: FitRecord, settled: Settled) -> float:
    """The log evidence that process noise would gain, if the fit was not allowed to weigh it."""
    weighed = [*settled.considered, *(ErrorModel.of(rival.atlas.density.model.choices) for rival in settled.rivals)]
    if settled.found is None or any(each.disturbed or each.correlated for each in weighed):
        return 0.0
    return settled.found.process_gain(fit.log_evidence)


def _pattern(fit: FitRecord, residuals: np.ndarray) -> tuple[bool, float]:
    """Whether one column's residuals point to missing dynamics, and any correlation that brief kicks can explain.

    They do so if they follow each other or, where a filter has whitened them, depend on the states.
    """
    grid, seen = fit.model.grid, np.isfinite(residuals)
    if rms(residuals) < 0.5:  # They are below the least noise that the model allows.
        return False, 0.0
    residuals, correlated = np.clip(residuals, -4, 4), fit.model.choices.correlated
    p_value, (correlation, *later) = autocorrelation_test([residuals[run][seen[run]] for run in grid.runs])
    # Correlated noise is only ever roughly of the model's shape, so what it leaves may still follow itself.
    memory = correlation if p_value < SIGNIFICANCE and correlation > 0.1 and not correlated else 0.0
    brief = memory <= _BRIEF_MEMORY and np.abs(later).max(initial=0) < memory / 2
    if memory and not (brief and ErrorModel.of(fit.model.choices).disturbed and not fit.model.basis.step):
        return True, 0.0
    filtered = fit.model.process_noise or correlated
    return filtered and dependence_on_states(fit, residuals, memory)[0] < SIGNIFICANCE, memory


def _inflation(memory: float) -> float:
    """How many rows are worth one independent row, given their lag-one correlation."""
    return (1 + memory) / (1 - memory)


def dependence_on_states(fit: FitRecord, residuals: np.ndarray, memory: float = 0.0) -> tuple[float, float]:
    """The p-value of a polynomial in the states before each residual, and its root mean square beyond chance."""
    seen = np.isfinite(residuals)
    before = fit.states[fit.model.grid.previous][seen]
    before = (before - before.mean(axis=0)) / (before.std(axis=0) + 1e-300)
    factors = (each for degree in range(6) for each in combinations_with_replacement(before.T, degree))
    columns = [np.prod([np.ones(len(before)), *each], axis=0) for each in islice(factors, min(seen.sum() // 5, 35))]
    frame = np.linalg.qr(np.transpose(columns))[0]
    explained = ((residuals[seen] @ frame) ** 2).sum() / rms(residuals) ** 2 / _inflation(memory)
    return chdtrc(len(columns), explained), rms(residuals) * np.sqrt(max(explained - len(columns), 0) / seen.sum())


def likelihood(fit: FitRecord, process_gain: float, solver_error: float) -> Iterator[Finding]:
    if fit.model.choices.slack is not None:
        yield Finding(
            "The equations magnify their start so much, as happens under chaos, that one solve cannot follow the "
            "record. A slight process noise stands in for the exact ODE, and intervals and forecasts carry it."
        )
    elif process_gain > _NOTABLE_GAIN:
        yield Finding(
            f"The exact ODE was fitted, but process noise would raise the log evidence by about "
            f'{process_gain:.0f}. Fit again with process_noise="infer" to see which terms survive it.'
        )
    if floor := fit.model.choices.noise_floor:
        yield Finding(
            "The data have no noise, only a small smooth error such as a numerical solver leaves. So that no term is "
            f"added just to follow it, sigma is held above {floor:.2%} of each column's spread. To see weaker terms, "
            "simulate with a tighter tolerance, such as rtol=1e-9."
        )
    yield from _running_total(fit)
    if fit.model.choices.stiff and not fit.model.basis.is_affine:
        yield Finding("The equations are stiff, so an implicit solver integrated them. Use one to simulate them.")
    if solver_error > TOLERANCE:
        text = "The solver's error is too large even at its limit of steps. Fit a shorter or denser record."
        yield Finding(text, True)


def _running_total(fit: FitRecord) -> Iterator[Finding]:
    """Whole numbers that never fall, and whose errors pile up, are a sum of counts and no state of their own."""
    model, grid = fit.model, fit.model.grid
    if not (model.process_noise or model.choices.correlated) or not (fit.positions.slab_prior.probability < 1).any():
        return
    for name, column in zip(model.basis.direct, grid.y.T, strict=False):
        steps = np.concatenate([np.diff(values) for _, values in grid.series(column)])
        if len(steps) >= _LONG_TOTAL and (steps >= 0).all() and (steps % 1 == 0).all() and len(model.basis.states) == 1:
            yield Finding(
                f"{name} looks like a running total: it counts, never falls, and its errors pile up. A total does not "
                "show what will slow its growth, so do not forecast from these terms. Fit the new counts of each "
                'period instead, as Known(observed={"new": "integral(...)"}) of a model of what drives them.',
                True,
            )
