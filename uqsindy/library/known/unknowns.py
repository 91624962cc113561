"""The named unknowns of stated equations and observations: which are coefficients, and the priors of the rest.

A name that only ever multiplies a term is a coefficient in Ξ. Any other is an inner parameter, and the summands
that hold it are terms of fixed weight.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...errors import ModelError
from .. import distributions
from ..expressions import Call, Expression, Operation, Power, Product, Sum, Symbol, factors_of, nodes_in, symbols_in
from .groups import sign_given
from .linear import multiplied_out
from .statements import Known


def inner_unknowns(
    equations: Iterable[Expression], observed: Iterable[Expression], variables: Collection[str]
) -> dict[str, dict[str, Any]]:
    """The default prior of each unknown that is not a coefficient."""
    equations, observed = list(equations), list(observed)
    inside = [*(part for equation in equations for part in _nonlinear(equation, variables)), *observed]
    positive = {name for expression in (*equations, *observed) for name in _surely_positive(expression)}
    names = [name for part in inside for name in symbols_in(part) if name not in variables]
    return {name: distributions.decades(int(name in positive)) for name in names}


def _nonlinear(term: Expression, variables: Collection[str]) -> Iterator[Expression]:
    """The summands that are not one unknown times a term."""
    unknown = [factor for factor in factors_of(term) if not set(symbols_in(factor[0])) <= set(variables)]
    match unknown:
        case [] | [(Symbol(), 1)]:
            return
    if not (summands := multiplied_out(term, unknown)):
        yield term
    for summand, _ in summands:
        yield from _nonlinear(summand, variables)


def _surely_positive(expression: Expression) -> Iterator[str]:
    """Volumes, half-saturation constants, exponents and delays: where a change of sign would break the equation."""
    for node in nodes_in(expression):
        match node:
            case Product(factors):
                yield from (name for base, power in factors if power < 0 or power % 1 for name in _added(base))
            case Call("sqrt" | "log", argument) | Operation("delay", (_, argument)):
                yield from _added(argument)
            case Power(base, exponent) if any(symbols_in(base)):  # not 10**logk
                yield from (*_added(base), *_added(exponent))


def _added(term: Expression) -> Iterator[str]:
    """The names that an expression adds or multiplies, as K in K + x, but not c in x - c or exp(c)."""
    match term:
        case Symbol(name):
            yield name
        case Product(factors):
            yield from (
                name for base, power in factors if isinstance(base, Symbol) or power % 2 for name in _added(base)
            )
        case Sum(parts):
            yield from (name for part, sign in parts if sign > 0 for name in _added(part))


def with_stated_priors(priors: Mapping[str, Any], known: Known) -> tuple[dict[str, Any], Known]:
    """The inner parameters' priors once `signs` and `priors` have had their say, and what is left of those."""
    signs, stated = dict(known.signs or {}), dict(known.priors or {})
    settled = {}
    for name, prior in priors.items():
        if name in stated:
            prior = distributions.encode(stated.pop(name))
        if name in signs:
            sign = sign_given(signs.pop(name))
            prior = (
                distributions.decades(sign)
                if distributions.is_default(prior)
                else distributions.with_sign(prior, sign, name)
            )
        settled[name] = prior
    return settled, replace(known, signs=signs, priors=stated)


def check_spelling(stated: Sequence[Expression], variables: Collection[str], known: Known) -> None:
    """Refuse what is surely a slip, as X in -k*X where the state is x.

    That is an unknown which multiplies another, and differs by its case alone from a variable that is never used.
    """
    uses = {name for expression in stated for name in symbols_in(expression)}
    lookalikes = {name.swapcase(): name for name in variables if name not in (*uses, "t")}
    for summand in (part for expression in stated for part in _nonlinear(expression, variables)):
        factors = [base.name for base, power in factors_of(summand) if isinstance(base, Symbol) and power == 1]
        unknown = [
            name
            for name in factors
            if name not in variables and name not in (*(known.signs or ()), *(known.priors or ()))
        ]
        for name in set(unknown if unknown[1:] else ()) & set(lookalikes):
            raise ModelError(
                f"{name!r} is not a state or an input, but {lookalikes[name]!r} is. Correct it, or give {name} a sign "
                "or a prior if it is an unknown."
            )
