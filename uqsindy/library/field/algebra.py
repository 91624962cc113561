"""Polynomials in fields and their derivatives: the product rule, and the removal of the bias from noise."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..expressions import Expression, Number, Product, Sum, Symbol, add, multiply

MAX_ORDER = 6

Orders = tuple[int, ...]  # How often to differentiate along each space axis.


class Jet(NamedTuple):
    """A field, or one of its derivatives in space."""

    field: int
    orders: Orders


Monomial = tuple[Jet, ...]  # Sorted, with a factor repeated for a power.
Poly = dict[Monomial, float]


def derivative_orders(dimensions: int, highest: int) -> list[Orders]:
    """Every multi-index up to a total order, in the sequence 1, x, y, xx, xy, yy, ..."""
    every = itertools.product(range(highest + 1), repeat=dimensions)
    return sorted((o for o in every if sum(o) <= highest), key=lambda o: (sum(o), -o[0]))


def jets_by_name(fields: Sequence[str], space: Sequence[str]) -> dict[str, Jet]:
    """The symbols u, v, u_x, v_x, u_xy, ... and what each stands for."""
    return {
        name + "_" * any(orders) + "".join(axis * n for axis, n in zip(space, orders, strict=True)): Jet(k, orders)
        for orders in derivative_orders(len(space), MAX_ORDER)
        for k, name in enumerate(fields)
    }


def _collected(pairs: list[tuple[Monomial, float]]) -> Poly:
    poly: Poly = {}
    for monomial, weight in pairs:
        key = tuple(sorted(monomial, key=lambda jet: (sum(jet.orders), jet)))
        poly[key] = poly.get(key, 0.0) + weight
    return {monomial: weight for monomial, weight in poly.items() if weight}


def expand(term: Expression, jets: Mapping[str, Jet]) -> Poly | None:
    """A sum of products of jets as a polynomial, and `None` for any other term."""
    match term:
        case Number(value):
            return {(): value}
        case Symbol(name) if name in jets:
            return {(jets[name],): 1.0}
        case Sum(parts):
            polys = [(expand(part, jets), sign) for part, sign in parts]
            if all(poly is not None for poly, _ in polys):
                return _collected([(m, sign * w) for poly, sign in polys for m, w in (poly or {}).items()])
        case Product(factors):
            product: Poly = {(): 1.0}
            for base, power in factors:
                poly = expand(base, jets)
                if poly is None or power != int(power) or power < 0 or len(product) * len(poly) ** power > 1000:
                    return None
                for _ in range(int(power)):
                    product = _collected([(a + b, v * w) for a, v in product.items() for b, w in poly.items()])
            return product
    return None


def differentiate(monomial: Monomial, orders: Orders) -> Poly:
    """∂^orders of a monomial, by the product rule."""
    poly = {monomial: 1.0}
    for axis in (axis for axis, count in enumerate(orders) for _ in range(count)):
        poly = _collected([(_differentiate_factor(m, i, axis), w) for m, w in poly.items() for i in range(len(m))])
    return poly


def _differentiate_factor(monomial: Monomial, index: int, axis: int) -> Monomial:
    field, orders = monomial[index]
    derivative = Jet(field, tuple(n + (a == axis) for a, n in enumerate(orders)))
    return (*monomial[:index], derivative, *monomial[index + 1 :])


class Divergence(NamedTuple):
    """A term that equals `weight` ∂^`orders` `flux`, where the flux is a monomial of the fields alone."""

    weight: float
    orders: Orders
    flux: Monomial


def as_divergence(poly: Poly | None, dimensions: int) -> Divergence | None:
    """The term as a derivative of a monomial, if it is one: u*u_x is ½ ∂ₓ u²."""
    if not poly:
        return None
    first, weight = next(iter(poly.items()))
    orders = tuple(sum(jet.orders[axis] for jet in first) for axis in range(dimensions))
    if sum(orders) > MAX_ORDER:
        return None
    flux = tuple(sorted(Jet(jet.field, (0,) * dimensions) for jet in first))
    derivative = differentiate(flux, orders)
    weight /= derivative[first]
    same = derivative.keys() == poly.keys() and all(math.isclose(weight * w, poly[m]) for m, w in derivative.items())
    return Divergence(weight, orders, flux) if same else None


def as_expression(poly: Poly, jets: Mapping[str, Jet]) -> Expression:
    """The polynomial as a term, divided by the greatest common divisor of its whole-number weights."""
    names = {jet: name for name, jet in jets.items()}
    divisor = math.gcd(*map(round, poly.values()))

    def summand(monomial: Monomial) -> Expression:
        powers = [(Symbol(names[jet]), power) for jet, power in Counter(monomial).items()]
        return multiply([(Number(round(poly[monomial]) // divisor), 1), *powers])

    highest_first = sorted(poly, key=lambda monomial: -max((sum(jet.orders) for jet in monomial), default=0))
    return add((summand(monomial), 1) for monomial in highest_first)


def unbiased(monomial: Monomial, covariance: Callable[[Jet, Jet], float]) -> Poly:
    """The polynomial whose mean under Gaussian noise is the monomial of the clean values.

    This is Wick's ordering, which extends the Hermite polynomials to correlated factors such as u and u_xx.
    """
    if len(monomial) < 2:
        return {monomial: 1.0}
    head, rest = monomial[0], monomial[1:]
    pairs = [((head, *m), w) for m, w in unbiased(rest, covariance).items()]
    for jet, count in Counter(rest).items():
        if shared := count * covariance(head, jet):
            others = list(rest)
            others.remove(jet)
            pairs += [(m, -shared * w) for m, w in unbiased(tuple(others), covariance).items()]
    return _collected(pairs)
