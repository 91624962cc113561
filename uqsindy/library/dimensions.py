"""The size of what is not measured, by dimensional analysis of the stated equations and observations.

Each term of a stated equation should be about as large as its state's rate, the parts of a sum alike, and a
function's argument near 1. Those conditions are linear in the logarithms of the sizes, and are met by least squares.
The answer changes with the user's units as the true values do. It is good to a decade or so.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from .basis import Basis
from .expressions import Call, Expression, Number, Operation, Power, Product, Sum, Symbol, symbols_in
from .known.structure import Structure

# How firmly each kind of condition holds, as 1 / the sd of its logarithm.
FIRM, USUAL, LOOSE = 3.0, 1.0, 0.3
_LAST_RESORT = 1e-3
_ONE = ""  # The key of a log size's constant part.

LogSize: TypeAlias = Mapping[str, float]  # A linear combination of the log sizes of names.


def _combined(*parts: tuple[LogSize, float]) -> LogSize:
    total: Counter[str] = Counter()
    for part, power in parts:
        total.update({name: power * weight for name, weight in part.items()})
    return total


def _of(size: float) -> LogSize:
    return {_ONE: float(np.log(size))}


class Dimensions:
    """Conditions on the sizes of names, given the `sizes` of those that are measured and of the time `t`."""

    def __init__(self, sizes: Mapping[str, float]) -> None:
        self._known = {name: size for name, size in sizes.items() if size > 0}
        self._conditions: list[LogSize] = []

    def like(self, name: str | Expression, size: float, firmness: float) -> None:
        """Add that a name or an expression has about this size."""
        if size > 0:
            self._alike(self._size(Symbol(name) if isinstance(name, str) else name), _of(size), firmness)

    def balance(self, basis: Basis, structure: Structure, rates: Mapping[str, float], time_scale: float) -> None:
        """Add that each term which is surely present supplies its state's rate, which may be given in `rates`."""
        widths = {state: window.width for window in basis.windows for state in window.states}
        weights = np.column_stack([structure.offset, structure.matrix * structure.required])
        for cell, column in np.argwhere(weights):
            term, state = basis.terms[cell // len(basis.states)], basis.states[cell % len(basis.states)]
            coefficient = {structure.names[column - 1]: 1.0} if column else {}
            supplied = _combined((self._size(term), 1), (coefficient, 1), (_of(abs(weights[cell, column])), 1))
            rate = _combined((self._size(Symbol(state)), 1), (_of(widths.get(state, time_scale)), -1))
            self._alike(supplied, _of(rates[state]) if state in rates else rate, FIRM if state in widths else USUAL)

    @property
    def names(self) -> list[str]:
        """Those that some condition is about."""
        return list(dict.fromkeys(name for condition in self._conditions for name in condition if name != _ONE))

    def solve(self, fallback: Mapping[str, float]) -> dict[str, float]:
        """The size of each of the `names`. What the conditions leave open stays near its `fallback`, or near 1."""
        names = self.names
        table = np.reshape(
            [[each.get(name, 0) for name in (*names, _ONE)] for each in self._conditions], (-1, len(names) + 1)
        )
        resort = _LAST_RESORT * np.diag([1 if name in fallback else _LAST_RESORT for name in names])
        targets = np.append(-table[:, -1], resort @ np.log([fallback.get(name, 1) for name in names]))
        return dict(zip(names, np.exp(np.linalg.lstsq(np.vstack([table[:, :-1], resort]), targets)[0]), strict=True))

    def _alike(self, first: LogSize, second: LogSize, firmness: float = USUAL) -> None:
        self._conditions.append(_combined((first, firmness), (second, -firmness)))

    def _size(self, term: Expression) -> LogSize:
        match term:
            case Number(value):
                return _of(value)
            case Symbol(name):
                return _of(self._known[name]) if name in self._known else {name: 1.0}
            case Product(factors):
                return _combined(*((self._size(base), power) for base, power in factors))
            case Call("abs" | "sqrt" as function, argument):
                return _combined((self._size(argument), 1 if function == "abs" else 0.5))
            case Call(function, argument):
                self._alike(self._size(argument), {}, 0 if function == "sign" else USUAL)
                return {}
            case Power(base, exponent):
                self._alike(self._size(exponent), {}, FIRM)
                # 10**logk may have any size, whatever that of logk.
                return self._size(base) if any(symbols_in(base)) else {str(term): 1.0}
            case Operation("delay", (signal, lag)):
                self._alike(self._size(lag), _of(self._known["t"] / 10))
                return self._size(signal)
        summands = [part for part, _ in term.parts] if isinstance(term, Sum) else term.arguments
        parts = [self._size(part) for part in summands if part != Number(0)]
        mean = _combined(*((part, 1 / len(parts)) for part in parts))
        for part in parts:
            self._alike(part, mean)
        return mean
