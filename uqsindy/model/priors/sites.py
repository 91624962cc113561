"""NumPyro sample sites, each tied to a stretch of one standardised parameter vector θ."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ...library.distributions import decode, is_default
from ...numerics.compiled import Module


class Site(Module):
    """One sample site. Its value is `squash(centre + spread θ)`, so that θ's prior is near N(0, 1).

    Without a `law` the prior is that normal exactly: a normal, or a log-normal above `lower` or below `upper`. With a
    `knee` the value is knee sinh(normal), which spans decades on both sides of zero.
    """

    name: str = eqx.field(static=True)
    centre: Any
    spread: Any
    lower: Any = None
    upper: Any = None
    law: str | None = eqx.field(static=True, default=None)
    knee: Any = None

    @classmethod
    def with_law(cls, name: str, encoded: Mapping[str, Any], shape: tuple[int, ...] = (1,)) -> "Site":
        """A site whose prior is an encoded distribution."""
        if is_default(encoded):
            return cls.spanning_decades(name, encoded["sign"], np.full(shape, encoded["scale"]), encoded["sd"])
        if encoded["family"] in ("Normal", "LogNormal"):  # As numbers, so that other values compile nothing.
            lower = None if encoded["family"] == "Normal" else np.zeros(1)
            return cls(name, np.full(shape, encoded["loc"]), np.full(shape, encoded["scale"]), lower)
        law = json.dumps(encoded)
        centre, spread, lower, upper = _standardise(law)
        return cls(name, np.full(shape, centre), np.full(shape, spread), lower, upper, law)

    @classmethod
    def spanning_decades(cls, name: str, sign: int, scale: np.ndarray, sd: float) -> "Site":
        """The prior of `distributions.decades`. Its numbers are arguments, so other data compile nothing."""
        spread, zero = np.full(scale.shape, sd), np.zeros(1)
        if sign:
            return cls(name, sign * np.log(scale), spread, zero if sign > 0 else None, zero if sign < 0 else None)
        return cls(name, 0 * scale, spread, knee=scale)

    @classmethod
    def on_log_scale(cls, name: str, encoded: Mapping[str, Any], centre: float, spread: float) -> "Site":
        """A site for one positive number whose log has a known mean and sd."""
        return cls(name, np.array([centre]), np.array([spread]), np.zeros(1), None, json.dumps(encoded))

    def constrain(self, xp: Any, theta: Any) -> tuple[Any, Any]:
        """The value, and the log of its slope's size, for θ (..., site size)."""
        free = self.centre + self.spread * theta.reshape(*theta.shape[:-1], *self.centre.shape)
        log_slope = xp.log(self.spread) + xp.zeros_like(free)
        if self.lower is not None and self.upper is not None:
            below, above = -xp.logaddexp(0, -free), -xp.logaddexp(0, free)
            width = self.upper - self.lower
            return self.lower + width * xp.exp(below), log_slope + xp.log(width) + below + above
        if self.lower is not None:
            return self.lower + xp.exp(free), log_slope + free
        if self.upper is not None:
            return self.upper - xp.exp(-free), log_slope - free
        if self.knee is not None:
            return self.knee * xp.sinh(free), log_slope + xp.log(self.knee / 2) + xp.logaddexp(free, -free)
        return free, log_slope

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        """θ for a value. One outside the support moves to just inside it."""
        with np.errstate(all="ignore"):
            free = _unsquash(value, self.lower, self.upper) if self.knee is None else np.arcsinh(value / self.knee)
            theta = (free - self.centre) / self.spread
        edge = 6 if self.lower is None else np.where(value <= self.lower, -4, 4)
        return np.where(np.isfinite(theta), theta, edge).ravel()

    def distribution(self) -> dist.Distribution:
        if self.law is not None:
            return decode(json.loads(self.law)).expand(self.centre.shape)
        if self.knee is not None:
            return _SinhNormal(self.knee, self.spread)
        if self.upper is not None:
            return _Negative(dist.LogNormal(-self.centre, self.spread, validate_args=False))
        if self.lower is None:
            return dist.Normal(self.centre, self.spread, validate_args=False)
        shift = dist.transforms.AffineTransform(self.lower, 1.0, domain=dist.constraints.positive)
        return _Shifted(dist.LogNormal(self.centre, self.spread, validate_args=False), shift)

    def sample(self) -> jax.Array:
        return jnp.asarray(numpyro.sample(self.name, self.distribution().to_event()))


class _Shifted(dist.TransformedDistribution):
    def __init__(self, base: dist.Distribution, shift: dist.transforms.AffineTransform) -> None:
        super().__init__(base, shift, validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.greater_than(self.transforms[-1].loc)


class _Negative(dist.TransformedDistribution):
    support = dist.constraints.less_than(0.0)

    def __init__(self, base: dist.Distribution) -> None:
        super().__init__(base, dist.transforms.AffineTransform(0.0, -1.0), validate_args=False)


class _SinhNormal(dist.Distribution):
    support = dist.constraints.real
    pytree_data_fields = ("knee", "sd")

    def __init__(self, knee: Any, sd: Any) -> None:
        self.knee, self.sd = knee, sd
        super().__init__(jnp.shape(sd), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.knee * jnp.sinh(self.sd * jax.random.normal(key, sample_shape + self.batch_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        normal = dist.Normal(0.0, self.sd, validate_args=False)
        return normal.log_prob(jnp.arcsinh(value / self.knee)) - jnp.log(value**2 + self.knee**2) / 2


def _unsquash(value: np.ndarray, lower: Any, upper: Any) -> np.ndarray:
    if lower is None and upper is None:
        return value
    return np.subtract(0 if lower is None else np.log(value - lower), 0 if upper is None else np.log(upper - value))


@cache
def _standardise(law: str) -> tuple[float, float, Any, Any]:
    """The centre and spread of a distribution on the whole real line, and the bounds of its support."""
    match json.loads(law):
        case {"family": "Normal" | "LogNormal" as family, "loc": loc, "scale": scale}:
            return loc, scale, np.array(0.0) if family == "LogNormal" else None, None
    with jax.enable_x64(True), jax.core.eval_context():  # The caller may be tracing the model.
        distribution = decode(json.loads(law))
        draws = np.asarray(jax.jit(lambda: distribution.sample(jax.random.key(0), (4000,)))())
    bounds = (getattr(distribution.support, side, np.inf) for side in ("lower_bound", "upper_bound"))
    lower, upper = (np.array(float(bound)) if np.isfinite(bound) else None for bound in bounds)
    with np.errstate(all="ignore"):
        low, middle, high = np.quantile(_unsquash(draws, lower, upper), [0.07, 0.5, 0.93], method="nearest")
    return middle, (high - low) / 2.95, lower, upper


class Block(Module):
    """One group of unknowns, as an array (..., column). Sites supply the entries that are NaN in `known`."""

    known: Any
    sites: tuple[Site, ...]
    columns: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, known: np.ndarray, parts: Sequence[tuple[Site, Any]]) -> "Block":
        """In a flat block, a column that has a site is unknown whatever `known` holds there."""
        kept = [(site, tuple(map(int, columns))) for site, columns in parts if len(columns)]
        if known.ndim == 1:
            known = np.where(np.isin(range(len(known)), [i for _, columns in kept for i in columns]), np.nan, known)
        return cls(known, tuple(site for site, _ in kept), tuple(columns for _, columns in kept))

    @property
    def free_columns(self) -> list[int]:
        return [column for columns in self.columns for column in columns]

    def assemble(self, xp: Any, values: Mapping[str, Any]) -> Any:
        """The whole array, from the value of each site by name."""
        free = self.free_columns
        if not free:
            return xp.asarray(self.known)
        joined = xp.concatenate([values[site.name] for site in self.sites], axis=-1)
        if free != (columns := list(range(self.known.shape[-1]))):
            joined = xp.stack([joined[..., free.index(i) if i in free else 0] for i in columns], axis=-1)
        return xp.where(xp.isnan(self.known), joined, self.known)

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {"known": self.known, "sites": [dict(vars(site)) for site in self.sites], "columns": self.columns}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Block":
        """The inverse of `to_dict`."""
        return cls.of(
            stored["known"], list(zip([Site(**site) for site in stored["sites"]], stored["columns"], strict=True))
        )

    def split(self, whole: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `assemble`."""
        return {site.name: whole[..., list(columns)] for site, columns in zip(self.sites, self.columns, strict=True)}


NOTHING = Block.of(np.zeros(0), [])


def stated_sites(
    prefix: str, names: Sequence[str], laws: Mapping[str, Any], free: np.ndarray, shape: tuple[int, ...]
) -> list[tuple[Site, list[int]]]:
    """A site for each free column whose prior the user gave by name."""
    columns = sorted(names.index(name) for name in laws)
    return [(Site.with_law(f"{prefix}_{i}", laws[names[i]], shape), [i]) for i in columns if free[i]]
