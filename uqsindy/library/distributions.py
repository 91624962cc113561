"""Scalar NumPyro distributions as plain values, so that they can be stored without storing code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import ModelError

# The sd of a default prior's natural logarithm: 95% of it lies within a factor of 360 of its median.
DECADES_SD = 3.0
_LOCATION_SCALE = ("loc", "scale")
_ARGUMENTS = {
    "Beta": ("concentration1", "concentration0"),
    "Cauchy": _LOCATION_SCALE,
    "Chi2": ("df",),
    "Exponential": ("rate",),
    "Gamma": ("concentration", "rate"),
    "Gumbel": _LOCATION_SCALE,
    "HalfCauchy": ("scale",),
    "HalfNormal": ("scale",),
    "InverseGamma": ("concentration", "rate"),
    "Laplace": _LOCATION_SCALE,
    "LogNormal": _LOCATION_SCALE,
    "LogUniform": ("low", "high"),
    "Logistic": _LOCATION_SCALE,
    "Normal": _LOCATION_SCALE,
    "Pareto": ("scale", "alpha"),
    "StudentT": ("df", "loc", "scale"),
    "Uniform": ("low", "high"),
    "Weibull": ("scale", "concentration"),
    "LeftTruncatedDistribution": ("base_dist", "low"),
    "RightTruncatedDistribution": ("base_dist", "high"),
    "TwoSidedTruncatedDistribution": ("base_dist", "low", "high"),
}


def encode(distribution: Any) -> dict[str, Any]:
    """The family and the arguments of a distribution of one number."""
    family = type(distribution).__name__
    _check_family(family if type(distribution).__module__.startswith("numpyro.") else repr(distribution))
    if np.prod(distribution.batch_shape) != 1:
        raise ModelError(
            f"A prior describes one number, but this {family} has shape {distribution.batch_shape}. "
            "Give a separate distribution for each name."
        )
    values = {name: getattr(distribution, name) for name in _ARGUMENTS[family]}
    return {"family": family} | {
        name: encode(value) if name == "base_dist" else float(np.ravel(value)[0]) for name, value in values.items()
    }


def decades(sign: int, scale: float = 1.0, sd: float = DECADES_SD) -> dict[str, Any]:
    """The default prior of a named unknown: its size is within some decades of `scale`, which the data suggest.

    With a sign, the log of its size is normal. Without one, it is `scale` sinh(z) for a normal z.
    """
    return {"family": "Decades", "sign": sign, "scale": scale, "sd": sd}


def is_default(stored: Mapping[str, Any]) -> bool:
    return bool(stored["family"] == "Decades")


def decode(stored: Mapping[str, Any]) -> Any:
    """The inverse of `encode`."""
    import jax
    from numpyro import distributions

    family = stored["family"]
    _check_family(family)
    # The arguments stay concrete and in double precision even if this is called while JAX traces.
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        arguments = {
            name: decode(stored[name]) if name == "base_dist" else float(stored[name]) for name in _ARGUMENTS[family]
        }
        return getattr(distributions, family)(**arguments)


def median(stored: Mapping[str, Any]) -> float:
    """A typical value of an encoded distribution. The usual ones need no JAX."""
    if is_default(stored):
        return float(stored["scale"] * (stored["sign"] or 1))
    if stored["family"] == "Uniform":
        return (stored["low"] + stored["high"]) / 2
    if stored["family"] == "LogUniform":
        return float(np.sqrt(stored["low"] * stored["high"]))
    if stored["family"] in ("Normal", "LogNormal"):
        return float(stored["loc"] if stored["family"] == "Normal" else np.exp(stored["loc"]))

    import jax

    with jax.enable_x64(True):
        distribution = decode(stored)
        try:
            return float(distribution.icdf(0.5))
        except (NotImplementedError, ImportError):  # NumPyro has no quantile function for some families
            return float(np.median(distribution.sample(jax.random.key(0), (1001,))))


def log_spread(stored: Mapping[str, Any]) -> float:
    """The sd of the logarithm for the families that can span decades, and 1 for the rest."""
    if stored["family"] == "LogUniform":
        return float(np.log(stored["high"] / stored["low"]) / np.sqrt(12))
    return float(stored["scale"]) if stored["family"] == "LogNormal" else 1.0


def support(stored: Mapping[str, Any]) -> tuple[float, float]:
    """The least and the greatest value that an encoded distribution allows."""
    if is_default(stored):
        return (0.0 if stored["sign"] > 0 else -np.inf), (0.0 if stored["sign"] < 0 else np.inf)
    return stored.get(
        "low", -np.inf if "loc" in stored.get("base_dist", stored) and stored["family"] != "LogNormal" else 0.0
    ), stored.get("high", np.inf)


def with_sign(stored: dict[str, Any], sign: int, name: str) -> dict[str, Any]:
    """An encoded distribution cut to one side of zero, or as it is if `sign` is 0."""
    base = stored.get("base_dist", stored)
    low, high = support(stored)
    if sign == 0 or (low >= 0 if sign > 0 else high <= 0):
        return stored
    low, high = (0.0, high) if sign > 0 else (low, 0.0)
    if low >= high or base["family"] == "Gumbel":
        raise ModelError(f"The prior for {name} does not fit its declared sign. Correct one of them.")
    if base["family"] == "Uniform":
        return {"family": "Uniform", "low": low, "high": high}
    bounds = {side: bound for side, bound in (("low", low), ("high", high)) if np.isfinite(bound)}
    kind = "TwoSided" if len(bounds) == 2 else "Left" if sign > 0 else "Right"
    return {"family": f"{kind}TruncatedDistribution", "base_dist": base} | bounds


def _check_family(family: str) -> None:
    if family not in _ARGUMENTS:
        plain = ", ".join(name for name in _ARGUMENTS if "Truncated" not in name)
        raise ModelError(
            f"{family} cannot serve as a prior. Use one of these NumPyro distributions, or a truncated one: {plain}."
        )
