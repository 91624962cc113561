"""Priors on the coefficients Ξ, as users state them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from ...errors import ModelError

# One number, or numbers by equation and term: {"x": 0.1} or {"x": {"x*y": 0.1}}. The rest keep the default.
ByTerm = float | Mapping[str, Any] | None


def _checked(value: Any, what: str, most: float = np.inf) -> Any:
    """A number above zero, or nested dicts of them."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if isinstance(value, Mapping):
        nested: dict[str, Any] = {}
        for key, inner in value.items():
            if isinstance(key, tuple):
                nested.setdefault(key[0], {})[key[1]] = _checked(inner, what, most)
            else:
                nested[key] = _checked(inner, what, most)
        return nested
    if isinstance(value, str) or np.ndim(value) or not (0 < value <= most and np.isfinite(value)):
        limit = f" and at most {most:g}" if np.isfinite(most) else ""
        raise ModelError(f"{what} must be a number above 0{limit}, or a mapping by equation and term: got {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Prior:
    """What the priors share. Each coefficient is its scale times a draw from the family `slab`."""

    slab: ClassVar[str]
    # The default scale, as a multiple of the coefficient that would supply an equation's whole rate.
    default_scale: ClassVar[float]

    def _check(self, name: str, most: float = np.inf) -> None:
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, _checked(value, f"{type(self).__name__}'s {name}", most))

    def to_dict(self) -> dict[str, Any]:
        return {"family": type(self).__name__} | {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Prior":
        arguments = dict(stored)
        return {kind.__name__: kind for kind in (SpikeSlab, Laplace, Horseshoe)}[arguments.pop("family")](**arguments)


@dataclass(frozen=True)
class SpikeSlab(Prior):
    """Each term is absent (the spike), or present with a N(0, scale²) coefficient (the slab).

    Args:
        inclusion: The prior probability that a term is present. By default a state's own linear term is the
            likeliest, the odds fall with degree, and terms of one kind raise each other's odds.
        scale: The slab's sd in your units. By default it is twice the equation's rate over the term's size.
        spike: The sd of an absent term's coefficient, in your units. At 0 it is exactly zero.
    """

    inclusion: ByTerm = None
    scale: ByTerm = None
    spike: float = 0.0
    slab, default_scale = "normal", 2.0

    def __post_init__(self) -> None:
        self._check("inclusion", most=1)
        self._check("scale")
        if self.spike != 0:
            self._check("spike")


@dataclass(frozen=True)
class Laplace(Prior):
    """Each coefficient has the density exp(-|ξ| / scale) / 2 scale. It shrinks, but gives no exact zeros.

    Args:
        scale: In your units. By default it is the equation's rate over the term's size, times the mean
            share of a rate that a term supplies in the best sparse fit (0.3 before any fit).
    """

    scale: ByTerm = None
    slab, default_scale = "laplace", 0.3

    def __post_init__(self) -> None:
        self._check("scale")


@dataclass(frozen=True)
class Horseshoe(Prior):
    """The regularised horseshoe of Piironen and Vehtari (2017).

    ξ / scale ~ N(0, s²) with 1/s² = 1/(τλ)² + 1/c². Each term has its own λ ~ HalfCauchy(1). All share
    τ ~ HalfCauchy(global_scale) and c² ~ InverseGamma(slab_df / 2, slab_df / 2).

    Args:
        scale: The size of a large coefficient in your units. By default it is 1.5 times the equation's rate
            over the term's size.
        global_scale: The smaller it is, the fewer terms are expected.
        slab_df: The degrees of freedom of the Student-t tail that large coefficients follow.
    """

    scale: ByTerm = None
    global_scale: float = 0.1
    slab_df: float = 4.0
    slab, default_scale = "horseshoe", 1.5

    def __post_init__(self) -> None:
        for name in ("scale", "global_scale", "slab_df"):
            self._check(name)
