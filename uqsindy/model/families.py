"""Measurement noise. Each family has a link, a standard deviation on that link's scale, and a shape."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr as traced_log_ndtr
from scipy.special import gammaln, log_ndtr

from ..data.names import listed
from ..errors import ModelError


@dataclass(frozen=True)
class Family:
    """Normal noise of a constant size, and the base of the other families.

    `loc` is the state on the link's scale, and `residual` is (link(y) - loc) / sd. `background` is the size
    of state below which noise that grows with the signal stops shrinking.
    """

    name: ClassVar[str] = "normal"
    logarithmic: ClassVar[bool] = False
    needs: ClassVar[str] = ""
    # Beside normal noise, when the noise is "auto". A family that can pass for normal noise has lower odds.
    prior_odds: ClassVar[float] = 1.0
    may_correlate: ClassVar[bool] = True
    # Fisher information about loc / sd and about log sd.
    information: ClassVar[tuple[float, float]] = (1.0, 2.0)
    # A filter predicts a reading as this noise plus a normal error. This much of that variance joins sd².
    normal_equivalent: ClassVar[float] = 1.0
    # The least sigma, in units of `sigma_unit`. It lets data with no noise be fitted.
    least_sigma: ClassVar[float] = 1e-5

    @property
    def title(self) -> str:
        """The name as it stands in a sentence."""
        return "log-normal" if self.logarithmic else self.name

    def unsuitable(self, y: np.ndarray) -> np.ndarray:
        """True at the values that this family cannot produce."""
        return np.zeros(y.shape, bool)

    def link(self, y: np.ndarray) -> np.ndarray:
        return np.log(y) if self.logarithmic else y

    def unlink(self, loc: np.ndarray) -> np.ndarray:
        return np.exp(loc) if self.logarithmic else loc

    def link_slope(self, y: np.ndarray) -> np.ndarray:
        return 1 / y if self.logarithmic else np.ones_like(y)

    def sigma_unit(self, y: np.ndarray) -> float:
        """The sigma at which noise alone would explain one state's values."""
        return float(np.nanstd(self.link(y)))

    def sd(self, xp: Any, loc: Any, sigma: Any, background: Any) -> Any:
        return sigma * xp.ones_like(loc)

    def weight(self, residual: Any) -> Any:
        """The score by loc / sd, divided by the residual."""
        return 1.0

    def penalty(self, residual: np.ndarray) -> np.ndarray:
        """The part of minus the log density that depends on the residual."""
        return residual**2 / 2

    def log_tail(self, xp: Any, residual: Any) -> Any:
        """The log probability of a larger residual, which is all that a censored reading says."""
        return (log_ndtr if xp is np else traced_log_ndtr)(-residual)

    def distribution(self, loc: Any, sd: Any) -> dist.Distribution:
        return dist.Normal(loc, sd, validate_args=False)

    def log_density(self, y: np.ndarray, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """`distribution(loc, sd).log_prob(y)` in NumPy, so that comparing families compiles nothing."""
        return -self.penalty((y - loc) / sd) - np.log(sd) - np.log(2 * np.pi) / 2

    def sample(self, loc: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return loc + sd * rng.standard_normal(loc.shape)


class LogNormal(Family):
    """log y is normal about log x."""

    name, logarithmic, needs = "lognormal", True, "positive values"

    def unsuitable(self, y: np.ndarray) -> np.ndarray:
        return y <= 0

    def distribution(self, loc: Any, sd: Any) -> dist.Distribution:
        return dist.LogNormal(loc, sd, validate_args=False)

    def log_density(self, y: np.ndarray, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return super().log_density(np.log(y), loc, sd) - np.log(y)

    def sample(self, loc: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.exp(super().sample(loc, sd, rng))


class Proportional(Family):
    """Normal, with sd = sigma √(x² + background²)."""

    name, prior_odds = "proportional", 0.2

    def sigma_unit(self, y: np.ndarray) -> float:
        return float(np.nanstd(y) / np.sqrt(np.nanmean(y**2)))

    def sd(self, xp: Any, loc: Any, sigma: Any, background: Any) -> Any:
        return sigma * xp.sqrt(loc**2 + background**2)


class Counts(Family):
    """Negative binomial, with variance x + (sigma x)². It is Poisson as sigma goes to zero."""

    name, needs, may_correlate, least_sigma = "counts", "whole numbers that are not negative", False, 1e-3
    least_mean: ClassVar[float] = 1e-3

    def unsuitable(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (np.abs(y - np.round(y)) > 0)

    def sigma_unit(self, y: np.ndarray) -> float:
        return 1.0

    def sd(self, xp: Any, loc: Any, sigma: Any, background: Any) -> Any:
        mean = self._mean(loc)
        return xp.sqrt(mean + (sigma * mean) ** 2)

    def _mean(self, loc: Any) -> Any:
        return (loc + abs(loc)) / 2 + self.least_mean

    def _moments(self, loc: Any, sd: Any) -> tuple[Any, Any]:
        mean = self._mean(loc)
        return mean, mean**2 / (sd**2 - mean)

    def distribution(self, loc: Any, sd: Any) -> dist.Distribution:
        return dist.NegativeBinomial2(*self._moments(loc, sd), validate_args=False)

    def log_density(self, y: np.ndarray, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        mean, shape = self._moments(loc, sd)
        ways = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
        return ways - shape * np.log1p(mean / shape) - y * np.log1p(shape / mean)

    def sample(self, loc: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, shape = self._moments(loc, sd)
        rate = rng.gamma(shape, mean / shape)
        countable = rate < 1e15
        return np.where(countable, rng.poisson(np.where(countable, rate, 0)), rate)


class Student(Family):
    """Student's t with four degrees of freedom, for data with outliers."""

    df: ClassVar[int] = 4
    name, prior_odds, information = "student", 0.1, ((df + 1) / (df + 3), 2 * df / (df + 3))
    normal_equivalent = 0.69  # The squared scale of the t that is closest to a standard normal.

    def weight(self, residual: Any) -> Any:
        return (self.df + 1) / (self.df + residual**2)

    def penalty(self, residual: np.ndarray) -> np.ndarray:
        return (self.df + 1) / 2 * np.log1p(residual**2 / self.df)

    def log_tail(self, xp: Any, residual: Any) -> Any:
        sine = residual / xp.sqrt(self.df + residual**2)  # With four degrees of freedom the tail is a cubic in it.
        return xp.log((1 - sine) ** 2 * (2 + sine) / 4)

    def distribution(self, loc: Any, sd: Any) -> dist.Distribution:
        return dist.StudentT(self.df, loc, sd, validate_args=False)

    def log_density(self, y: np.ndarray, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        beyond_normal = gammaln((self.df + 1) / 2) - gammaln(self.df / 2) - np.log(self.df / 2) / 2
        return super().log_density(y, loc, sd) + beyond_normal

    def sample(self, loc: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return loc + sd * rng.standard_t(self.df, loc.shape)


class Censored(dist.Distribution):
    """A family's readings, where those with a `side` of -1 or +1 say only that they lie below or above their value."""

    support = dist.constraints.real
    pytree_data_fields = ("loc", "sd", "side")
    pytree_aux_fields = ("family",)

    def __init__(self, family: Family, loc: Any, sd: Any, side: Any) -> None:
        self.family, self.loc, self.sd, self.side = family, loc, sd, side
        super().__init__(jnp.shape(loc), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.family.distribution(self.loc, self.sd).sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        residual = ((jnp.log(value) if self.family.logarithmic else value) - self.loc) / self.sd
        density = self.family.distribution(self.loc, self.sd).log_prob(value)
        return jnp.where(self.side, self.family.log_tail(jnp, self.side * residual), density)


FAMILIES = {family.name: family() for family in (Family, LogNormal, Proportional, Counts, Student)}


def noise_named(name: str) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ModelError(f"There is no noise model {name!r}. The valid names are: {listed(['auto', *FAMILIES])}.")
    return FAMILIES[name]
