"""The sizes that the data suggest for states, rates and terms. Default priors rest on these alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc

from ..errors import ModelError
from ..library.basis import Basis
from ..numerics.noise import noise_level, roughness
from ..regression.ode.maps import prediction_errors
from .grid import Grid

# A hidden state of known size is taken to range from nearly zero to somewhat beyond that size.
_SIZED_MEAN, _SIZED_SPREAD = 0.7, 0.4
# A map's column has features if its past predicts it to within this share of its spread.
_PREDICTED = 0.7
# A random walk's variance in one row, over that of its `wiggles`.
_WALK_PER_WIGGLE = 3.5


@dataclass(frozen=True, eq=False)
class Scales:
    """Typical sizes, in the user's units.

    Attributes:
        mean, spread: Of each state.
        rate: The root mean square of each state's time derivative. A map's terms supply the state's spread.
        size: How much each term varies, beyond what terms of lower degree could mimic.
        magnitude: The root mean square of each term.
        variance, noise_terms: Under a noise law, an ample g² for each state, and how many of the last terms are its.
    """

    mean: np.ndarray
    spread: np.ndarray
    rate: np.ndarray
    size: np.ndarray
    magnitude: np.ndarray
    variance: np.ndarray = field(default_factory=lambda: np.zeros(0))
    noise_terms: int = 0

    @property
    def supplied(self) -> np.ndarray:
        """(term, equation): what a term's equation needs in all, which is its rate or its g²."""
        rows = [self.rate] * (len(self.size) - self.noise_terms) + [self.variance] * self.noise_terms
        return np.reshape(rows, (len(self.size), len(self.rate)))

    @property
    def effect(self) -> np.ndarray:
        """(term, equation): the coefficient with which a term would supply its equation's whole rate."""
        return self.supplied / self.size[:, None]


def rms(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sqrt(np.nanmean(np.square(values), axis=axis))


def wiggles(grid: Grid, column: np.ndarray) -> np.ndarray:
    """Differences that cancel a smooth signal and leave white noise its size. A map's signal need not be smooth."""
    parts = [roughness(times, values, 4) for times, values in grid.series(column) if len(times) > 1]
    rough = np.concatenate(parts) if parts else column[~np.isnan(column)] - np.nanmean(column)
    return min(rough, *_unpredicted(grid, column), key=rms) if grid.step else rough


def _unpredicted(grid: Grid, column: np.ndarray) -> list[np.ndarray]:
    """What the last readings leave unknown of a column. One more step back can stand in for a hidden state."""
    nodes, known, errors = (
        np.arange(len(grid.t)),
        np.hstack([grid.readings, grid.inputs]),
        [column - np.nanmean(column)],
    )
    past = np.zeros((len(nodes), 0))
    for lag in range(1, grid.lags + 2):
        nodes = np.where((nodes < 0) | grid.opens[nodes], -1, nodes - 1)
        past = np.hstack([past, np.where(nodes[:, None] < 0, np.nan, known[nodes])])
        errors += prediction_errors(past, column) if lag >= grid.lags else []
    return [each[~np.isnan(each)] for each in errors]


def noise_guess(grid: Grid, column: np.ndarray) -> float:
    """The noise in one column. It comes out too high where the sampling is sparse."""
    return noise_level(wiggles(grid, column))


def slopes(grid: Grid, column: np.ndarray, least_signal: float = 7.0) -> tuple[np.ndarray, float]:
    """A rough time derivative at every node, and the share of its mean square that is not noise.

    It is taken over the shortest lag at which the signal's squared change is `least_signal` noise variances.
    """
    filled, noise = grid.interpolate(column), noise_guess(grid, column)
    nodes = np.arange(len(filled))
    first, last = (np.array([[run.start, run.stop - 1] for run in grid.runs])[grid.run]).T
    lag, longest = 1, np.median(last - first) / 10
    while True:
        before = np.maximum(nodes - lag // 2, first)
        after = np.minimum(before + lag, last)
        before = np.maximum(after - lag, first)
        change, duration = filled[after] - filled[before], grid.t[after] - grid.t[before]
        # Times that nearly coincide would turn noise into a huge rate.
        resolved = np.where(np.abs(change) > 4 * noise, duration, np.maximum(duration, np.median(duration)))
        signal = np.mean(change**2) - 2 * noise**2
        if (clear := signal > least_signal * noise**2) or 2 * lag > longest:
            return change / np.where(resolved > 0, resolved, np.inf), signal / np.mean(change**2) if clear else 1.0
        lag *= 2


def typical_rate(grid: Grid, column: np.ndarray) -> float:
    """The root mean square of a state's time derivative.

    Many rows reveal a change that is smaller than the noise. Waiting for a large one could skip whole cycles.
    """
    rates, share = slopes(grid, column, min(7.0, 30 / np.sqrt(np.isfinite(column).sum())))
    return float(rms(rates) * np.sqrt(share))


def _longest_run(grid: Grid) -> float:
    """From a run's start to its last measurement."""
    measured = ~np.isnan(grid.readings).all(axis=1)
    return float((grid.t - grid.starts[grid.run])[measured].max())


def observed_time_scale(grid: Grid) -> float:
    """How long the columns typically take to move by their spread."""
    paces = [typical_rate(grid, column) / np.nanstd(column) for column in grid.readings.T]
    return float(np.exp(-np.log(np.maximum(paces, 1e-2 / _longest_run(grid))).mean()))


def autocorrelation_test(series: list[np.ndarray], lags: int = 5) -> tuple[float, np.ndarray]:
    """The Box-Pierce p-value for white noise of mean zero, pooled over runs, and the correlations by lag."""
    gap = np.full(lags, np.nan)
    values = np.concatenate([piece for part in series for piece in (part, gap)])
    variance = np.nanmean(values**2)
    products = [values[lag:] * values[:-lag] / variance for lag in range(1, lags + 1)]
    tested = [(np.nansum(pairs), count) for pairs in products if (count := np.isfinite(pairs).sum())]
    if not tested:
        return 1.0, np.zeros(1)
    statistic = sum(total**2 / count for total, count in tested)
    return float(chdtrc(len(tested), statistic)), np.array([total / count for total, count in tested])


def is_featureless(grid: Grid, column: np.ndarray) -> bool:
    """Whether a state's record is long enough to test, and cannot be told from white noise."""
    if np.isnan(column).all():
        return False
    series = [values - np.nanmean(column) for _, values in grid.series(column)]
    if grid.step and rms(wiggles(grid, column)) < _PREDICTED * np.nanstd(column):  # Chaos can be uncorrelated.
        return False
    return sum(map(len, series)) >= 15 and autocorrelation_test(series)[0] > 0.001


def rough_states(grid: Grid, basis: Basis, hidden_mean: np.ndarray) -> np.ndarray:
    """Every state at every node: measured ones interpolated, rates differenced, hidden ones constant."""
    measured = list(grid.y.T[: len(basis.direct)])
    columns = [grid.interpolate(column) * ~absent for column, absent in zip(measured, grid.absent.T, strict=False)]
    columns += [slopes(grid, column)[0] for column in measured if basis.rates]
    for _ in basis.earlier:
        columns.append(columns[-len(measured)][grid.previous])
    return np.stack([*columns, *(np.full(len(grid.t), mean) for mean in hidden_mean)], axis=1)


def measure_scales(grid: Grid, basis: Basis, hints: Mapping[str, float]) -> Scales:
    """The scales of a record. `hints` gives a typical value for any hidden state that has one."""
    seen, sizes = len(basis.states) - len(basis.hidden), np.array([basis.sizes.get(name, 0) for name in basis.hidden])
    states = rough_states(
        grid, basis, np.where(sizes, _SIZED_MEAN * sizes, [hints.get(name, 0.0) for name in basis.hidden])
    )
    columns = [y if known.any() else x for y, x, known in zip(grid.y.T, states.T, grid.measured.T, strict=True)]
    mean, spread = states.mean(axis=0), states.std(axis=0)
    spread[:seen] = np.maximum(spread[:seen], 1e-9 * np.abs(mean[:seen]))
    rate = np.array([typical_rate(grid, column) for column in columns[:seen]])
    rate = spread[:seen].copy() if basis.step else np.maximum(rate, 1e-2 * spread[:seen] / _longest_run(grid))

    # Any other hidden state is taken to be as large as the rest, unless its hint says larger. All are as quick.
    usual = np.exp(np.log(spread[:seen] if seen else np.nanstd(grid.readings, axis=0)).mean())
    spread[seen:] = np.where(sizes, _SIZED_SPREAD * sizes, np.maximum(np.abs(mean[seen:]) / 2, usual))
    pace = np.exp(np.log(rate / spread[:seen]).mean()) if seen else 1 / observed_time_scale(grid)
    rate = np.append(rate, spread[seen:] * (1 if basis.step else pace))
    states[:, seen:] += spread[seen:] * np.random.default_rng(0).uniform(-1.7, 1.7, states[:, seen:].shape)

    if not basis.noise_terms:
        return Scales(mean, spread, rate, *_term_sizes(grid, basis, states))
    # Kicks explain no more than a state's wiggles, nor carry it across its spread more quickly than it moves.
    variance = spread * rate
    for i in np.flatnonzero(grid.measured.any(axis=0)):
        walk = _WALK_PER_WIGGLE * rms(wiggles(grid, grid.y[:, i])) ** 2 / grid.typical_step
        variance[i] = np.clip(walk, 1e-10 * variance[i], variance[i])
    size, magnitude = np.hstack([_term_sizes(grid, part, states) for part in (basis.drift_basis, basis.noise_basis)])
    return Scales(mean, spread, rate, size, magnitude, variance, basis.noise_terms)


def _term_sizes(grid: Grid, basis: Basis, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    design = basis.design(states, grid.inputs, grid.t)
    defined = np.isfinite(design)
    if (undefined := defined.mean(axis=0) < 0.75).any():
        name = basis.names[int(undefined.argmax())]
        raise ModelError(f"The term {name!r} is undefined at much of the data. Remove it from the library.")
    design = np.where(defined, design, np.nan)
    magnitude, size = rms(design, 0), np.nanstd(design, axis=0)
    # Monomials are measured about the mean, so that a state's offset from zero does not shrink the slab.
    monomial = np.array([powers is not None for powers in basis.powers])
    centred = rms(basis.design(states - states.mean(axis=0), grid.inputs, grid.t)[:, monomial], 0)
    constant = size <= 1e-10 * magnitude
    size[monomial] = centred
    # A constant must be able to cancel the offset of any linear term.
    linear = (basis.degrees == 1) & ~constant
    size[constant] = magnitude[constant] / np.max(magnitude[linear] / size[linear], initial=1.0)
    return np.where(size > 0, size, 1.0), np.where(magnitude > 0, magnitude, 1.0)
