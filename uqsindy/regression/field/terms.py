"""The values of a library's terms on gridded fields."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from ...data.field import Field
from ...errors import DataError, ModelError
from ...library.expressions import evaluate
from ...library.field.algebra import Jet, Monomial
from ...library.field.library import FieldBasis
from ...numerics.smoothing import Smoother


def require_room(field: Field, basis: FieldBasis) -> None:
    """Refuse a grid with too few points for the derivatives in the library."""
    for (axis, grid), order in zip(field.grids.items(), (1, *basis.orders), strict=True):
        if len(grid) < (least := 2 * order + 4):
            remedy = "Measure at more times" if axis == "t" else "Use a finer grid or a library of lower order"
            raise DataError(
                f"The grid is too small: derivatives of order {order} along {axis} need at least {least} points, "
                f"but {axis} has {len(grid)}. {remedy}."
            )


def term_values(basis: FieldBasis, term: int, symbols: dict[str, np.ndarray]) -> np.ndarray:
    """One term on the whole grid, from the values of the fields, their derivatives and the coordinates."""
    with np.errstate(all="ignore"):
        values = evaluate(basis.terms[term], np, symbols)
    if not np.isfinite(np.sum(values)):
        raise ModelError(f"The term {basis.names[term]!r} is not finite on this field. Remove it from the library.")
    return np.broadcast_to(values, symbols[basis.states[0]].shape)


class Ingredients:
    """One version of the fields, with the monomials and smoothed derivatives that terms are built from."""

    def __init__(self, values: np.ndarray, smoother: Smoother, basis: FieldBasis, grids: list[np.ndarray]) -> None:
        self.values, self._smoother, self._basis, self._grids = values, smoother, basis, grids

    def raw(self, monomial: Monomial) -> Any:
        """A monomial of the fields as they were measured."""
        return _product([self.values[jet.field] for jet in monomial])

    def hermite(self, monomial: Monomial, variances: list[Any]) -> Any:
        """A monomial of the measured fields, less the bias that noise gives it: u² - σ², u³ - 3σ²u, ..."""
        factors = []
        for jet, power in Counter(monomial).items():
            u, variance = self.values[jet.field], variances[jet.field]
            lower, current = 1.0, u
            for n in range(1, power):
                lower, current = current, u * current - n * variance * lower
            factors.append(current)
        return _product(factors)

    def smooth(self, monomial: Monomial) -> Any:
        """A monomial of the smoothed fields and their derivatives."""
        return _product([self._jets[jet] for jet in monomial])

    @cached_property
    def _jets(self) -> dict[Jet, np.ndarray]:
        fitted = self._smoother.fit(self.values)
        return {j: self._smoother.derivative(fitted[j.field], (0, *j.orders)) for j in self._basis.jets.values()}

    @cached_property
    def symbols(self) -> dict[str, np.ndarray]:
        """Everything that a term may name."""
        coordinates = zip(("t", *self._basis.space), np.ix_(*self._grids), strict=True)
        return dict(coordinates) | {name: self._jets[jet] for name, jet in self._basis.jets.items()}


def _product(factors: list[np.ndarray]) -> Any:
    return math.prod(factors[1:], start=factors[0]) if factors else 1.0
