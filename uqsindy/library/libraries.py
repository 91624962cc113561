"""Libraries: recipes for candidate terms, which become concrete once the states have names."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ..data.checks import check_whole
from ..data.names import as_list, listed, position
from ..errors import ModelError
from . import distributions
from .expressions import Call, Expression, Number, Symbol, factors_of, multiply, name_of, symbols_in
from .parsing import MAX_EXPONENT, parse

MAX_COEFFICIENTS = 4000
_MAX_PRODUCTS = 50_000  # many products coincide, so more than the limit are worth forming


@dataclass(frozen=True)
class Scope:
    """The names that terms may use. Of the `states`, `rates` are time derivatives and `earlier` a map's past."""

    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    others: tuple[str, ...] = ("t",)
    rates: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()

    @property
    def driven(self) -> tuple[str, ...]:
        """The states that have an equation."""
        return tuple(state for state in self.states if state not in self.earlier)

    @property
    def symbols(self) -> tuple[str, ...]:
        """Every valid name, in the order in which factors are written."""
        return tuple(dict.fromkeys((*self.states, *self.inputs, *self.others)))

    def pick(self, names: Sequence[str]) -> list[str]:
        """The given names, checked."""
        return [self.symbols[position(name, self.symbols, "variable", ModelError)] for name in names]


class Library(ABC):
    """Candidate terms. `a + b` holds the terms of both, and `a * b` every product of one from each."""

    @abstractmethod
    def terms(self, scope: Scope) -> list[Expression]:
        """The terms for these names. Repeats are removed later."""

    def inner_parameters(self) -> dict[str, dict[str, Any]]:
        """The encoded prior of each unknown inside the terms."""
        return {}

    def __add__(self, other: "Library") -> "Library":
        return LibrarySum(self, other) if isinstance(other, Library) else NotImplemented

    def __mul__(self, other: "Library") -> "Library":
        return LibraryProduct(self, other) if isinstance(other, Library) else NotImplemented


@dataclass(frozen=True)
class _Pair(Library):
    left: Library
    right: Library

    def inner_parameters(self) -> dict[str, dict[str, Any]]:
        return merged_parameters([self.left, self.right])


class LibrarySum(_Pair):
    """The terms of two libraries."""

    def terms(self, scope: Scope) -> list[Expression]:
        return self.left.terms(scope) + self.right.terms(scope)

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"


class LibraryProduct(_Pair):
    """Every product of a term from one library with a term from another."""

    def terms(self, scope: Scope) -> list[Expression]:
        left, right = self.left.terms(scope), self.right.terms(scope)
        if len(left) * len(right) > _MAX_PRODUCTS:
            check_size(len(left) * len(right), 1)
        rank: dict[Expression, int] = {Symbol(name): i for i, name in enumerate(scope.symbols)}
        products = ((*factors_of(a), *factors_of(b)) for a in left for b in right)
        return [multiply(sorted(factors, key=lambda f: rank.get(f[0], len(rank)))) for factors in products]

    def __repr__(self) -> str:
        sides = (self.left, self.right)
        return " * ".join(f"({side!r})" if isinstance(side, LibrarySum) else repr(side) for side in sides)


@dataclass(frozen=True, repr=False)
class Polynomial(Library):
    """All monomials up to `degree`: 1, x, y, x**2, x*y, y**2, ...

    Args:
        degree: The highest total degree.
        variables: The names to use. The default is every state and input.
        constant: Whether the term 1 is included.
    """

    degree: int = 2
    variables: Sequence[str] | None = None
    constant: bool = True

    def __post_init__(self) -> None:
        check_whole(self.degree, 0, MAX_EXPONENT, "The degree of Polynomial", ModelError)
        object.__setattr__(self, "variables", _as_names(self.variables))

    def terms(self, scope: Scope) -> list[Expression]:
        names = scope.pick(self.variables or (*scope.states, *scope.inputs))
        check_size(math.comb(len(names) + self.degree, self.degree), 1)
        return [
            multiply((Symbol(name), 1) for name in chosen)
            for degree in range(0 if self.constant else 1, self.degree + 1)
            for chosen in itertools.combinations_with_replacement(names, degree)
        ]

    def __repr__(self) -> str:
        options = f", variables={self.variables}" * bool(self.variables) + ", constant=False" * (not self.constant)
        return f"Polynomial({self.degree}{options})"


@dataclass(frozen=True, repr=False)
class Fourier(Library):
    """sin(k*x) and cos(k*x) for k = 1, ..., n.

    Args:
        n: The highest multiple.
        variables: The names to use, which may include "t". The default is every state and input, apart
            from the rates that `time_order=2` adds.
    """

    n: int = 1
    variables: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_whole(self.n, 1, MAX_EXPONENT, "The n of Fourier", ModelError)
        object.__setattr__(self, "variables", _as_names(self.variables))

    def terms(self, scope: Scope) -> list[Expression]:
        angles = [name for name in (*scope.states, *scope.inputs) if name not in scope.rates]
        return [
            Call(function, multiply([(Number(k), 1), (Symbol(name), 1)]))
            for k in range(1, self.n + 1)
            for name in scope.pick(self.variables or angles)
            for function in ("sin", "cos")
        ]

    def __repr__(self) -> str:
        return f"Fourier({self.n}{f', variables={self.variables}' * bool(self.variables)})"


class Terms(Library):
    """Terms written as Python expressions in the states, the inputs and the time `t`.

    Args:
        terms: Expressions such as "x*y", "sin(theta)" or "x/(K + x)". They are parsed, never run.
        parameters: Unknowns inside the terms, which are inferred too. Each maps to a NumPyro
            distribution or to a range (low, high). A range is uniform, or log-uniform if it is
            positive and spans a factor of 100 or more.
    """

    def __init__(self, terms: str | Sequence[str], parameters: Mapping[str, Any] | None = None) -> None:
        self._terms = [parse(text) for text in as_list(terms)]
        if not isinstance(parameters, Mapping | None):
            raise ModelError('parameters must map each name to a range or a prior, as in parameters={"K": (0, 5)}.')
        self._parameters = {name: _prior(name, prior) for name, prior in (parameters or {}).items()}
        used = {name for term in self._terms for name in symbols_in(term)}
        if unused := [name for name in self._parameters if name not in used]:
            raise ModelError(f"No term uses the parameter {listed(unused)}. Remove it, or correct its name.")

    def terms(self, scope: Scope) -> list[Expression]:
        return list(self._terms)

    def inner_parameters(self) -> dict[str, dict[str, Any]]:
        return dict(self._parameters)

    def __repr__(self) -> str:
        unknowns = f", parameters={list(self._parameters)}" if self._parameters else ""
        return f"Terms({[name_of(term) for term in self._terms]}{unknowns})"


def merged_parameters(libraries: Sequence[Library]) -> dict[str, dict[str, Any]]:
    """The inner parameters of several libraries. The same name is the same unknown."""
    merged: dict[str, dict[str, Any]] = {}
    for library in libraries:
        for name, prior in library.inner_parameters().items():
            if merged.setdefault(name, prior) != prior:
                raise ModelError(f"The parameter {name!r} has two different priors. Give it one, or rename one.")
    return merged


def check_size(terms: int, equations: int) -> None:
    """Refuse a library beyond the stated limit."""
    if terms * equations > MAX_COEFFICIENTS:
        size = f"{terms:,} terms"
        if equations > 1:
            size += f" in {equations} equations, so {terms * equations:,} coefficients"
        raise ModelError(
            f"The library has {size}, and the limit is {MAX_COEFFICIENTS:,} coefficients. "
            "Lower the degree, use fewer states, or list the plausible terms with Terms."
        )


def _as_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(as_list(names))


def _prior(name: str, prior: Any) -> dict[str, Any]:
    if not isinstance(prior, tuple | list | Real):
        return distributions.encode(prior)
    match prior:
        case (Real() as low, Real() as high) if -math.inf < float(low) < float(high) < math.inf:
            family = "LogUniform" if 0 < 100 * float(low) <= float(high) else "Uniform"
            return {"family": family, "low": float(low), "high": float(high)}
    raise ModelError(
        f"The parameter {name!r} needs a finite range (low, high) or a NumPyro distribution, not {prior!r}. "
        "If its value is known, write the number in the term."
    )
