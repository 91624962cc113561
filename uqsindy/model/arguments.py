"""Checks of what users pass to `Model`. They run before anything is compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.names import position
from ..data.runs import Data
from ..errors import DataError, ModelError
from ..library.distributions import encode
from ..library.known.structure import Structure

LEAST_POINTS = 5
MOST_STATES = 30
MOST_COEFFICIENTS = 1000
MOST_JACOBIAN_ENTRIES = 10**8


def priors_by_state(given: Any, states: Sequence[str], what: str) -> dict[str, dict[str, Any]]:
    """Encoded distributions by state, from one for all or from a mapping by name."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {
            states[position(name, states, f"state for {what}", ModelError)]: encode(law) for name, law in given.items()
        }
    return dict.fromkeys(states, encode(given))


def check_positive_support(sigma_prior: Any) -> None:
    for law in sigma_prior.values() if isinstance(sigma_prior, Mapping) else [sigma_prior]:
        if not getattr(law.support, "lower_bound", -np.inf) >= 0:
            raise ModelError(
                f"sigma_prior must allow positive values only, but a {type(law).__name__} allows negative ones. "
                "Use one such as LogNormal or HalfNormal."
            )


def process_setting(given: Any, states: Sequence[str]) -> str | np.ndarray:
    """ "auto", "off", "infer", or a fixed q for each state."""
    if isinstance(given, str) and given in ("auto", "infer"):
        return given
    if isinstance(given, bool):
        return "infer" if given else "off"
    fixed = np.zeros(len(states))
    for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if isinstance(value, str) or np.ndim(value) or value is None or not 0 <= value < np.inf:
            raise ModelError(
                f'process_noise must be "auto", "infer", 0 for the exact ODE, or a fixed size (one number or a '
                f"mapping by state): got {given!r}."
            )
        fixed[slice(None) if name is None else position(name, states, "state", ModelError)] = value
    return fixed if fixed.any() else "off"


def check_record(data: Data, states: Sequence[str], structure: Structure) -> None:
    """Refuse a record that is too short to fit, or a request that is too large."""
    counts = sum(np.isfinite(run.x).sum(axis=0) for run in data.runs)
    for name, count in zip(data.names, np.atleast_1d(counts), strict=True):
        if count < LEAST_POINTS:
            raise DataError(
                f"Too few points: {name!r} has {count} measurements, and a fit needs at least {LEAST_POINTS} of "
                "each state. Add measurements, or leave the column out and name it in hidden=."
            )
    for name, start in structure.x0.items():
        if np.size(start) not in (1, len(data.runs)):
            raise ModelError(
                f"The known start of {name!r} has {np.size(start)} values for {len(data.runs)} runs. "
                "Give one value, or one for each run."
            )
    rows, free = sum(len(run.t) for run in data.runs), len(structure.names)
    if len(states) > MOST_STATES or free > MOST_COEFFICIENTS:
        raise ModelError(
            f"This model has {len(states)} states and {free:,} candidate coefficients, and a fit takes at most "
            f"{MOST_STATES} and {MOST_COEFFICIENTS:,}. Lower the degree, give each equation its own library, or "
            "use uqsindy.sindy."
        )
    if (entries := rows * len(states) * free) > MOST_JACOBIAN_ENTRIES:
        raise ModelError(
            f"{rows:,} rows, {len(states)} states and {free:,} candidate coefficients multiply to {entries:,}, and "
            f'a fit takes at most {MOST_JACOBIAN_ENTRIES:,}. Thin the rows, shrink the library, or pass form="weak".'
        )
