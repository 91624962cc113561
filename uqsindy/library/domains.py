"""Extend a term beyond its domain, so that it cannot spoil a draw in which its coefficient is zero."""

from .expressions import Call, Expression, Number, Operation, Power, Product, Sum, add

# The squares of the reciprocal of the one, and of the exponential of the other, are still finite.
_TINY, _LARGEST_EXPONENT = Number(1e-100), Number(200)


def finite_everywhere(term: Expression) -> Expression:
    """The term where it is defined. Elsewhere a root is zero, and a logarithm is that of the absolute value."""
    match term:
        case Call("log", argument):
            return Call("log", add([(Call("abs", argument), 1), (_TINY, 1)]))
        case Call("sqrt", argument):
            return Call("sqrt", Operation("max", (argument, _TINY)))
        case Call("exp", argument):
            return Call("exp", Operation("min", (argument, _LARGEST_EXPONENT)))
        case Power(base, exponent):
            return Power(Operation("max", (base, _TINY)), exponent)
        case Sum(parts):
            return Sum(tuple((finite_everywhere(part), sign) for part, sign in parts))
        case Product(factors):
            return Product(tuple((_factor(base, exponent), exponent) for base, exponent in factors))
    return term


def _factor(base: Expression, exponent: float) -> Expression:
    return add([(finite_everywhere(base), 1), (_TINY, 1)]) if exponent < 0 else finite_everywhere(base)
