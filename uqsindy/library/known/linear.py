"""Read an expression as a linear combination of given terms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from ...data.names import listed
from ...errors import ModelError
from ..expressions import Expression, Sum, Symbol, factors_of, multiply, name_of, normal_form, symbols_in
from ..parsing import parse


class Part(NamedTuple):
    """weight * coefficient * term, where the coefficient is a name, or None for 1."""

    term: int
    weight: float
    coefficient: str | None = None


class TermIndex:
    """Finds terms however they are spelled: "I*S/763" is 1/763 of the term "S*I"."""

    def __init__(self, names: Sequence[str], variables: Sequence[str], place: str = "the library") -> None:
        self.names, self.place = names, place
        terms = [parse(name) for name in names]
        self.variables = {*variables, "pi", *(name for term in terms for name in symbols_in(term))}
        self._forms: dict[str, list[tuple[int, float]]] = {}
        for index, (multiplier, key) in enumerate(map(normal_form, terms)):
            self._forms.setdefault(key, []).append((index, multiplier))

    def find(self, name: str) -> int:
        """The position of exactly this term."""
        term = parse(name)
        if (part := self._match(term)) is None or not math.isclose(part.weight, 1):
            raise self._missing(term)
        return part.term

    def combination(self, given: Any) -> list[Part]:
        """The parts of a text such as "2*x - y", of a number, or of a mapping from term to number."""
        if isinstance(given, Mapping):
            return [Part(self.find(name), finite(value, name)) for name, value in given.items()]
        return list(self._expand(parse(str(given) if isinstance(given, Real) else given), named=False))

    def with_coefficients(self, given: Any) -> list[Part]:
        """The parts of a text such as "-(k1 + k2)*y", in which new names are coefficients."""
        return list(self._expand(parse(given), named=True)) if isinstance(given, str) else self.combination(given)

    def _expand(self, term: Expression, named: bool) -> Iterator[Part]:
        factors = factors_of(term)
        unknown = [f for f in factors if named and not self.variables.issuperset(symbols_in(f[0]))]
        rest = multiply(factor for factor in factors if factor not in unknown)
        match unknown:
            case [] if normal_form(term)[0] == 0:
                return
            case [] if part := self._match(term):
                yield part
                return
            case [(Symbol(coefficient), 1)]:
                yield from (part._replace(coefficient=coefficient) for part in self._expand(rest, named=False))
                return
        for base, exponent in unknown or factors:
            if isinstance(base, Sum) and exponent == int(exponent) and 0 < exponent <= 5:
                for summand, sign in base.parts:
                    parts = self._expand(multiply([*factors, (base, -1), (summand, 1)]), named)
                    yield from (part._replace(weight=sign * part.weight) for part in parts)
                return
        raise self._not_linear(term) if unknown else self._missing(term)

    def _match(self, term: Expression) -> Part | None:
        multiplier, key = normal_form(term)
        parts = [Part(index, multiplier / own) for index, own in self._forms.get(key, [])]
        return min(parts, key=lambda part: abs(part.weight - 1), default=None)

    def _missing(self, term: Expression) -> ModelError:
        return ModelError(
            f"Known mentions {name_of(term)!r}, which is not in {self.place}. Correct it, or add it there. "
            f"The valid names are: {listed(self.names)}."
        )

    def _not_linear(self, term: Expression) -> ModelError:
        new = dict.fromkeys(name for name in symbols_in(term) if name not in self.variables)
        return ModelError(
            f"{name_of(term)!r} is not one coefficient times a term: {listed(new)} are not among the variables "
            f"{listed(sorted(self.variables - {'pi'}))}. Correct the name, write known constants as numbers, or "
            "declare an unknown inside a term with Terms(..., parameters=...)."
        )


def finite(value: Any, name: str) -> float:
    """A number that the user gave for `name`, checked."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ModelError(f"Known needs a finite number for {name!r}, not {value!r}.")
    return float(value)
