"""A term as a small immutable tree, with its name, its identity and its value.

Trees keep the order in which they were written, so names read as the user typed them. `normal_form`
forgets that order, and decides whether two terms are the same.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

FUNCTIONS = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("exp", "log", "sqrt", "abs", "sign"),
)


@dataclass(frozen=True)
class Number:
    """A literal that is not negative."""

    value: float


@dataclass(frozen=True)
class Symbol:
    """A state, an input, the time, an inner parameter or pi."""

    name: str


@dataclass(frozen=True)
class Call:
    """One of `FUNCTIONS`, applied to an argument."""

    function: str
    argument: "Expression"


@dataclass(frozen=True)
class Operation:
    """`min` or `max` of several arguments, `integral` of (f, width), or `delay` of (input, lag)."""

    function: str
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Power:
    """A power whose exponent is not a plain number."""

    base: "Expression"
    exponent: "Expression"


@dataclass(frozen=True)
class Product:
    """Factors with their exponents. The empty product is the constant term."""

    factors: tuple[tuple["Expression", float], ...]


@dataclass(frozen=True)
class Sum:
    """Parts with their signs, +1 or -1. A negation is a sum of one part."""

    parts: tuple[tuple["Expression", int], ...]


Expression: TypeAlias = Number | Symbol | Call | Operation | Power | Product | Sum
ONE = Product(())


def multiply(factors: Iterable[tuple[Expression, float]]) -> Expression:
    """The product of (base, exponent) pairs, flattened, with equal bases merged and the sign in front."""
    exponents: dict[Expression, float] = {}
    sign = 1
    pending = list(factors)[::-1]
    while pending:
        base, exponent = pending.pop()
        match base:
            # (x**2)**0.5 is not x, so only whole exponents may enter a product.
            case Product(inner) if exponent == int(exponent):
                pending += [(factor, power * exponent) for factor, power in reversed(inner)]
            case Sum(((inner_base, -1),)) if exponent == int(exponent):
                sign *= -1 if exponent % 2 else 1
                pending.append((inner_base, exponent))
            case _ if base != Number(1):
                exponents[base] = exponents.get(base, 0) + exponent
    kept = tuple((base, int(e) if e == int(e) else e) for base, e in exponents.items() if e != 0)
    product = kept[0][0] if len(kept) == 1 and kept[0][1] == 1 else Product(kept)
    return product if sign > 0 else Sum(((product, -1),))


def add(parts: Iterable[tuple[Expression, int]]) -> Expression:
    """The sum of (part, sign) pairs, flattened."""
    flat: list[tuple[Expression, int]] = []
    for part, sign in parts:
        flat += [(inner, s * sign) for inner, s in part.parts] if isinstance(part, Sum) else [(part, sign)]
    return flat[0][0] if len(flat) == 1 and flat[0][1] > 0 else Sum(tuple(flat))


def factors_of(term: Expression) -> tuple[tuple[Expression, float], ...]:
    """Any expression seen as a product."""
    return term.factors if isinstance(term, Product) else ((term, 1),)


def nodes_in(term: Expression) -> Iterator[Expression]:
    """An expression and everything inside it."""
    yield term
    match term:
        case Call(_, argument):
            yield from nodes_in(argument)
        case Power(base, exponent):
            yield from (*nodes_in(base), *nodes_in(exponent))
        case Operation(_, arguments):
            for argument in arguments:
                yield from nodes_in(argument)
        case Product(children) | Sum(children):
            for child, _ in children:
                yield from nodes_in(child)


def symbols_in(term: Expression) -> Iterator[str]:
    """Every name that an expression uses."""
    return (node.name for node in nodes_in(term) if isinstance(node, Symbol))


def operations_in(terms: Iterable[Expression], function: str) -> tuple[Operation, ...]:
    """The distinct uses of an operation."""
    nodes = (node for term in terms for node in nodes_in(term))
    return tuple(dict.fromkeys(n for n in nodes if isinstance(n, Operation) and n.function == function))


def under_roots(term: Expression) -> Iterator[str]:
    """The names inside a square root or a power that may be fractional."""
    for node in nodes_in(term):
        match node:
            case Call("sqrt", base) | Power(base, _):
                yield from symbols_in(base)
            case Product(factors):
                yield from (name for base, power in factors if power % 1 for name in symbols_in(base))


def substitute(term: Expression, replacements: Mapping[Expression, Expression]) -> Expression:
    """The expression with some of its parts replaced."""
    match term:
        case _ if term in replacements:
            return replacements[term]
        case Call(function, argument):
            return Call(function, substitute(argument, replacements))
        case Operation(function, arguments):
            return Operation(function, tuple(substitute(argument, replacements) for argument in arguments))
        case Power(base, exponent):
            return Power(substitute(base, replacements), substitute(exponent, replacements))
        case Product(factors):
            return Product(tuple((substitute(base, replacements), exponent) for base, exponent in factors))
        case Sum(parts):
            return Sum(tuple((substitute(part, replacements), sign) for part, sign in parts))
    return term


def rename(term: Expression, names: Mapping[str, str]) -> Expression:
    """The expression with its symbols replaced."""
    return substitute(term, {Symbol(old): Symbol(new) for old, new in names.items()})


def normal_form(term: Expression) -> tuple[float, str]:
    """A multiplier and a key. Terms that differ only in order or by a constant factor share their key."""
    match term:
        case Number(value):
            return value, "1"
        case Operation(function, arguments):
            keys = list(map(_full_key, arguments))
            return 1.0, f"{function}({','.join(sorted(keys) if function in ('min', 'max') else keys)})"
        case Symbol(name):
            return 1.0, name
        case Call(function, argument):
            return 1.0, f"{function}({_full_key(argument)})"
        case Power(base, exponent):
            return 1.0, f"({_full_key(base)})**({_full_key(exponent)})"
        case Sum(((part, sign),)):
            multiplier, key = normal_form(part)
            return sign * multiplier, key
        case Sum(parts):
            forms = sorted((key, sign * value) for part, sign in parts for value, key in [normal_form(part)])
            lead = forms[0][1] or 1.0
            return lead, "(" + "+".join(f"{value / lead:.14g}*{key}" for key, value in forms) + ")"
    return _normal_product(term.factors)


def _normal_product(factors: Iterable[tuple[Expression, float]]) -> tuple[float, str]:
    multiplier, exponents = 1.0, dict[str, float]()
    for base, exponent in factors:
        value, key = normal_form(base)
        if exponent != int(exponent) and not isinstance(base, Number | Symbol):
            value, key = 1.0, f"({_full_key(base)})"
        multiplier *= value**exponent
        exponents[key] = exponents.get(key, 0) + exponent
    keys = [key if e == 1 else f"{key}**{e:.14g}" for key, e in sorted(exponents.items()) if e and key != "1"]
    return multiplier, "*".join(keys) or "1"


def _full_key(term: Expression) -> str:
    return "{:.14g}*{}".format(*normal_form(term))


def name_of(term: Expression) -> str:
    """The term as a Python expression, such as x**2*y or x/(K + x)."""
    match term:
        case Number(value):
            return repr(value)
        case Symbol(name):
            return name
        case Call(function, argument):
            return f"{function}({name_of(argument)})"
        case Operation("delay", (signal, lag)):
            return f"{name_of(signal)}({name_of(add([(Symbol('t'), 1), (lag, -1)]))})"
        case Operation(function, arguments):
            return f"{function}({', '.join(map(name_of, arguments))})"
        case Power(base, exponent):
            return f"{_operand(base)}**{_operand(exponent)}"
        case Sum(parts):
            text = "".join(f" {'+' if sign > 0 else '-'} {name_of(part)}" for part, sign in parts)
            return text[3:] if parts[0][1] > 0 else f"-{text[3:]}"
    above = [_power_name(base, exponent) for base, exponent in term.factors if exponent > 0]
    below = [_power_name(base, -exponent) for base, exponent in term.factors if exponent < 0]
    return "/".join(["*".join(above) or "1", *below])


def _power_name(base: Expression, exponent: float) -> str:
    if exponent != 1:
        return f"{_operand(base)}**{exponent!r}"
    return name_of(base) if isinstance(base, Power) else _operand(base)


def _operand(term: Expression) -> str:
    return f"({name_of(term)})" if isinstance(term, Sum | Product | Power) and term != ONE else name_of(term)


def evaluate(term: Expression, xp: Any, values: Mapping[str, Any]) -> Any:
    """The value of a term, where `xp` is numpy, jax.numpy or sympy."""
    match term:
        case Number(value):
            return value
        case Symbol(name):
            return values[name] if name in values else {"pi": xp.pi}[name]
        case Call("sqrt", argument):
            return _root(xp, xp.sqrt, evaluate(argument, xp, values))
        case Call(function, argument):
            return (abs if function == "abs" else getattr(xp, function))(evaluate(argument, xp, values))
        case Operation("delay", (signal, lag)) if not hasattr(xp, "where"):
            return xp.Function(name_of(signal))(xp.Symbol("t") - evaluate(lag, xp, values))
        case Operation(function, arguments):
            return reduce(lambda a, b: _extreme(xp, function, a, b), [evaluate(a, xp, values) for a in arguments])
        case Power(base, exponent):
            return _root(xp, lambda x: x ** evaluate(exponent, xp, values), evaluate(base, xp, values))
        case Sum(parts):
            signed = [evaluate(p, xp, values) if sign > 0 else -evaluate(p, xp, values) for p, sign in parts]
            return sum(signed[1:], signed[0])
    above: list[Any] = []
    below: list[Any] = []
    for base, power in term.factors:
        value, size = evaluate(base, xp, values), abs(power)
        copies = [value] * int(size) if size == int(size) else [_root(xp, lambda x, size=size: x**size, value)]
        (above if power > 0 else below).extend(copies)
    return _times(above) / _times(below) if below else _times(above)


def _extreme(xp: Any, function: str, a: Any, b: Any) -> Any:
    return getattr(xp, f"{function}imum" if hasattr(xp, "where") else function.title())(a, b)


def _root(xp: Any, power: Callable[..., Any], base: Any) -> Any:
    """`power(base)`. Its slope at 0 may be infinite, which JAX would spread as NaN from a state that is empty."""
    if not xp.__name__.startswith("jax"):
        return power(base)
    return xp.where(base == 0, power(xp.zeros(())), power(xp.where(base == 0, 1.0, base)))


def _times(values: list[Any]) -> Any:
    return math.prod(values[1:], start=values[0]) if values else 1


def degree(term: Expression, variables: Sequence[str]) -> int:
    """How complex a term is: a monomial's degree, with each function of the variables counting one."""
    match term:
        case Sum(parts):
            return max(degree(part, variables) for part, _ in parts)
        case Product(factors):
            return sum(degree(base, variables) * math.ceil(abs(exponent)) for base, exponent in factors)
    return int(any(name in variables for name in symbols_in(term)))


def monomial_powers(term: Expression, variables: Sequence[str]) -> tuple[int, ...] | None:
    """The power of each variable if the term is a plain product of them, else None."""
    powers = dict.fromkeys(variables, 0)
    for base, exponent in factors_of(term):
        if not (isinstance(base, Symbol) and base.name in powers and exponent == int(exponent) > 0):
            return None
        powers[base.name] = int(exponent)
    return tuple(powers.values())
