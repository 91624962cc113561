"""Read an expression as a linear combination of given terms."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from ...data.names import listed
from ...errors import ModelError
from ..expressions import Expression, Number, Sum, Symbol, factors_of, multiply, name_of, normal_form, symbols_in
from ..parsing import parse

_MOST_SUMMANDS = 1024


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
        self._terms: list[Expression] = []
        self._whole: Collection[str] | None = None
        for term in terms:
            self._add(term)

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

    def absorb(self, expression: Expression, whole: Collection[str]) -> list[Expression]:
        """The terms that make up an expression. Any that are missing join the index.

        Brackets are multiplied out, except in a product that holds one of the names `whole`.
        """
        self._whole = whole
        return [self._terms[part.term] for part in self._expand(expression, named=True)]

    def _add(self, term: Expression) -> None:
        multiplier, key = normal_form(term)
        self._forms.setdefault(key, []).append((len(self._terms), multiplier))
        self._terms.append(term)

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
        kept = not unknown and not isinstance(term, Sum) and set(symbols_in(term)) & set(self._whole or ())
        if not kept and (summands := multiplied_out(term, unknown or factors)):
            for summand, sign in summands:
                yield from (part._replace(weight=sign * part.weight) for part in self._expand(summand, named))
        elif unknown or self._whole is None:
            raise self._not_linear(term) if unknown else self._missing(term)
        else:
            self._add(multiply(factor for factor in factors if not isinstance(factor[0], Number)))
            yield from self._expand(term, named)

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


def multiplied_out(term: Expression, among: Sequence[tuple[Expression, float]]) -> list[tuple[Expression, int]]:
    """The signed summands of a product once the first bracket `among` its factors is opened, if there is one."""
    brackets = [(base, power) for base, power in among if isinstance(base, Sum) and power in range(1, 6)]
    if math.prod(len(base.parts) ** power for base, power in brackets) > _MOST_SUMMANDS:
        raise ModelError(f"{name_of(term)!r} multiplies out to over {_MOST_SUMMANDS} terms. Write it more simply.")
    return [
        (multiply([*factors_of(term), (base, -1), (summand, 1)]), sign)
        for base, _ in brackets[:1]
        for summand, sign in base.parts
    ]


def finite(value: Any, name: str) -> float:
    """A number that the user gave for `name`, checked."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ModelError(f"Known needs a finite number for {name!r}, not {value!r}.")
    return float(value)
