"""Candidate terms for partial differential equations."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from ...data.checks import check_whole
from ...data.field import Field
from ...errors import ModelError
from ...numerics.stencils import along
from .. import expressions
from ..basis import collect, libraries_by_equation
from ..expressions import Expression, name_of, symbols_in
from ..libraries import Library, Scope, check_size, merged_parameters
from ..parsing import parse
from .algebra import (
    MAX_ORDER,
    Divergence,
    Jet,
    Poly,
    as_divergence,
    as_expression,
    derivative_orders,
    differentiate,
    expand,
    jets_by_name,
)

MAX_DEGREE = 8
MAX_TERMS = 500


@dataclass(frozen=True)
class PDELibrary(Library):
    """Monomials of the fields, each alone and times one derivative, and the derivatives of those monomials.

    For one field, `PDELibrary(2, 2)` holds `1`, `u`, `u**2`, their products with `u_x` and `u_xx`, and
    `u*u_xx + u_x**2`, which is ½ ∂ₓₓ u². A derivative of a monomial is always named by its product rule.
    Inputs count as fields here.

    Args:
        degree: The highest degree of a monomial.
        order: The highest order of a derivative in space. In two dimensions mixed derivatives are included.
        products: With `False`, keep only derivatives of monomials, such as `u*u_x` but not `u*u_xx`.
    """

    degree: int = 2
    order: int = 2
    products: bool = True

    def __post_init__(self) -> None:
        check_whole(self.degree, 0, MAX_DEGREE, "The degree of PDELibrary", ModelError)
        check_whole(self.order, 0, MAX_ORDER, "The order of PDELibrary", ModelError)

    def terms(self, scope: Scope) -> list[Expression]:
        space = [axis for axis in ("x", "y") if axis in scope.others]
        if not space:
            raise ModelError("PDELibrary needs a Field. For a time series use Polynomial, Fourier or Terms.")
        plain, *derivatives = derivative_orders(len(space), self.order)
        names = (*scope.states, *scope.inputs)
        fields = [Jet(k, plain) for k in range(len(names))]
        check_size(math.comb(len(fields) + self.degree, self.degree) * (1 + len(derivatives)), len(scope.states))
        monomials = [m for n in range(self.degree + 1) for m in itertools.combinations_with_replacement(fields, n)]
        polys: list[Poly] = [{monomial: 1.0} for monomial in monomials]
        for orders in derivatives:
            products = [{(*m, Jet(k, orders)): 1.0} for m in monomials for k in range(len(fields))]
            polys += [poly for poly in products if self.products or as_divergence(poly, len(space))]
            # A monomial's first derivative is a sum of the products above, and would be there twice.
            if sum(orders) > 1 or not self.products:
                polys += [differentiate(monomial, orders) for monomial in monomials if len(monomial) > 1]
        jets = jets_by_name(names, space)
        return [as_expression(poly, jets) for poly in polys]


@dataclass(frozen=True, eq=False)
class FieldBasis:
    """The candidate terms for the fields `states` over the axes `space`; `allowed` is (term, equation).

    Jets count the `inputs` after the fields.
    """

    states: tuple[str, ...]
    space: tuple[str, ...]
    terms: tuple[Expression, ...]
    allowed: np.ndarray
    inputs: tuple[str, ...] = ()

    parameters: ClassVar[tuple[str, ...]] = ()
    hidden: ClassVar[tuple[str, ...]] = ()
    rates: ClassVar[Mapping[str, str]] = {}
    earlier: ClassVar[Mapping[str, tuple[str, int]]] = {}
    time_order: ClassVar[int] = 1
    step: ClassVar[float] = 0.0
    noise_terms: ClassVar[int] = 0
    mark: ClassVar[str] = "_t"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each term as a Python expression."""
        return tuple(map(name_of, self.terms))

    @cached_property
    def jets(self) -> dict[str, Jet]:
        """The fields, and the derivatives that the terms use, by name."""
        used = {name for term in self.terms for name in symbols_in(term)} | set(self.states)
        return {
            name: jet for name, jet in jets_by_name((*self.states, *self.inputs), self.space).items() if name in used
        }

    @cached_property
    def polynomials(self) -> tuple[Poly | None, ...]:
        """Each term as a polynomial in the jets, if it is one."""
        return tuple(expand(term, self.jets) for term in self.terms)

    @cached_property
    def divergences(self) -> tuple[Divergence | None, ...]:
        """Each term as a derivative of a monomial of the fields, if it is one."""
        return tuple(as_divergence(poly, len(self.space)) for poly in self.polynomials)

    @cached_property
    def powers(self) -> tuple[tuple[int, ...] | None, ...]:
        """For each term, the power of every field if it is a plain monomial of the fields, else None."""
        return tuple(expressions.monomial_powers(term, self.states) for term in self.terms)

    @cached_property
    def degrees(self) -> np.ndarray:
        """How complex each term is: its factors, and one more unless it is the derivative of a monomial."""
        variables = (*self.jets, *self.space, "t")
        degrees = np.array([expressions.degree(term, variables) for term in self.terms])
        simple = [d is not None and len(p or ()) == 1 for d, p in zip(self.divergences, self.polynomials, strict=True)]
        return degrees + (~np.array(simple) & (degrees > 1))

    @cached_property
    def orders(self) -> tuple[int, ...]:
        """The highest order of derivative along each space axis."""
        return tuple(map(max, zip(*(jet.orders for jet in self.jets.values()), strict=True)))

    def subset(self, terms: np.ndarray) -> "FieldBasis":
        """The basis of the terms at these positions."""
        return replace(self, terms=tuple(self.terms[i] for i in terms), allowed=self.allowed[terms])

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {
            "states": list(self.states),
            "space": list(self.space),
            "inputs": list(self.inputs),
            "names": list(self.names),
            "allowed": self.allowed,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "FieldBasis":
        """The inverse of `to_dict`."""
        terms, allowed = tuple(map(parse, stored["names"])), np.asarray(stored["allowed"], dtype=bool)
        return cls(tuple(stored["states"]), tuple(stored["space"]), terms, allowed, tuple(stored.get("inputs", ())))


def resolve_field(library: Any, field: Field) -> FieldBasis:
    """Make a library, or a dict of libraries by equation, concrete for a field.

    `None` is `PDELibrary(3, 4)` for one field in one dimension, and `PDELibrary(3, 2)` otherwise; with inputs, the
    degree is 2 beyond two names in all.
    """
    if library is None:
        count = len(field.names) + len(field.inputs)
        library = PDELibrary(2 if field.inputs and count > 2 else 3, 4 if count == len(field.space) == 1 else 2)
    libraries = libraries_by_equation(library, field.names, {})
    basis = _resolved(tuple(libraries.items()), field.space, field.input_names)
    return _without_idle_terms(basis, field) if field.inputs else basis


def _without_idle_terms(basis: FieldBasis, field: Field) -> FieldBasis:
    """Leave out terms that are zero, or that repeat a shorter one, because a derivative of an input is zero."""
    inputs = dict(enumerate(field.completed.inputs.values(), start=len(field.names)))
    zero = {jet for jet in basis.jets.values() if jet.field in inputs and _vanishes(inputs[jet.field], jet, field)}
    polys = {i: poly for i, poly in enumerate(basis.polynomials) if poly}
    left = {i: frozenset(m for m in poly if zero.isdisjoint(m)) for i, poly in polys.items()}

    def idle(i: int) -> bool:
        shorter = (j for j in polys if polys[j].keys() == left[i] and (basis.allowed[j] >= basis.allowed[i]).all())
        return not left[i] or (len(left[i]) < len(polys[i]) and any(True for _ in shorter))

    if not (kept := [i for i in range(len(basis.terms)) if i not in polys or not idle(i)]):
        raise ModelError("Every term of the library is zero on these inputs. Add terms that are not.")
    return basis.subset(np.array(kept))


def _vanishes(values: np.ndarray, jet: Jet, field: Field) -> bool:
    """Whether nothing is left of an input once the polynomials that this derivative removes are taken out."""
    rest = values
    for axis, (name, order) in enumerate(zip(field.space, jet.orders, strict=True), start=1):
        grid = field.grids[name]
        if order and values.shape[axis] == 1:
            return True
        if order:
            frame = np.linalg.qr(np.vander((grid - grid.mean()) / np.ptp(grid), order))[0]
            rest = rest - along(frame, along(frame.T, rest, axis), axis)
    return bool(np.abs(rest).max() <= 1e-10 * np.abs(values).max())


@lru_cache(maxsize=16)
def _resolved(
    by_equation: tuple[tuple[str, Library], ...], space: tuple[str, ...], inputs: tuple[str, ...]
) -> FieldBasis:
    libraries = dict(by_equation)
    names = tuple(libraries)
    scope = Scope(names, inputs, others=("t", *space, *jets_by_name((*names, *inputs), space)))
    if merged_parameters(list(libraries.values())):
        raise ModelError("Terms for a Field cannot have unknown inner parameters. Write their values into the terms.")
    terms, allowed = collect(libraries, scope)
    if len(terms) > MAX_TERMS:
        raise ModelError(
            f"The library has {len(terms):,} terms, and the limit for a Field is {MAX_TERMS}. "
            "Lower the degree or order, or use PDELibrary(..., products=False)."
        )
    allowed.flags.writeable = False
    return FieldBasis(names, space, terms, allowed, inputs)
