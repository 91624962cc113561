"""Turn what is known into a fixed part of Ξ and groups of cells that move as one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.names import as_list, listed
from ...errors import ModelError
from .. import distributions
from ..basis import equation_index
from .linear import Part, TermIndex
from .statements import Known

Cell = tuple[int, int]  # (term, equation)
_SIGNS = {"+": 1, "positive": 1, 1: 1, "-": -1, "negative": -1, -1: -1}


@dataclass(eq=False)
class Group:
    """One free parameter, and its weight in each cell that it feeds."""

    name: str
    weights: dict[Cell, float]
    named: bool = False
    required: bool = False
    sign: int = 0
    prior: dict[str, Any] | None = None

    def set_prior(self, prior: dict[str, Any]) -> None:
        """Give the group its own prior, which takes over its sign and makes it required."""
        self.prior = distributions.with_sign(prior, self.sign, self.name)
        self.required, self.sign = True, 0


class Grouping:
    """The fixed part of Ξ and the groups, before any total is conserved."""

    def __init__(self, basis: Any, known: Known) -> None:
        self.basis, self.rates = basis, basis.rates
        variables = (*basis.states, *basis.inputs, *basis.parameters, "t")
        self.index = TermIndex(basis.names, variables)
        self.offset = np.zeros(basis.allowed.shape)
        self._fixed = np.zeros(basis.allowed.shape, dtype=bool)
        self._open = np.array(basis.allowed, dtype=bool)
        self._named: dict[str, Group] = {}

        self._state_values(known)
        self._share(known.shared or {})
        self._ban(known.banned)
        cells = [(int(term), int(equation)) for term, equation in np.argwhere(self._open)]
        self.groups = [*self._named.values(), *(Group(self.cell_name(cell), {cell: 1.0}) for cell in cells)]
        self._require(known.required)
        self._set_signs(known.signs)
        self._set_priors(known.priors)

    def cell_name(self, cell: Cell) -> str:
        """A cell as "v': x", the term x in the equation for v."""
        return f"{self.basis.states[cell[1]]}': {self.basis.names[cell[0]]}"

    def _equation(self, name: str) -> int:
        return equation_index(name, self.basis.states, self.rates)

    def _state_values(self, known: Known) -> None:
        for state, rate in self.rates.items():
            self._fix(self.basis.states.index(state), self.index.combination(rate), whole=True)
        for name, text in (known.equations or {}).items():
            self._fix(self._equation(name), self.index.with_coefficients(text), whole=True)
        for name, given in (known.fixed or {}).items():
            self._fix(self._equation(name), self.index.combination(given), whole=not isinstance(given, Mapping))
        for group in self._named.values():
            group.required = True

    def _fix(self, equation: int, parts: list[Part], whole: bool) -> None:
        stated = slice(None) if whole else [part.term for part in parts]
        if self._fixed[stated, equation].any():
            raise ModelError(
                f"The equation {self.basis.states[equation]!r} is given twice in Known. "
                "State it once, in equations or in fixed."
            )
        self._place(equation, parts)
        self._fixed[stated, equation], self._open[stated, equation] = True, False

    def _place(self, equation: int, parts: list[Part]) -> None:
        for term, weight, coefficient in parts:
            cell = (term, equation)
            if weight and not self.basis.allowed[cell]:
                raise ModelError(
                    f"Known gives {self.cell_name(cell)}, but that equation's library lacks the term. Add it there."
                )
            if coefficient is None:
                self.offset[cell] += weight
            elif weight:
                weights = self._named.setdefault(coefficient, Group(coefficient, {}, named=True)).weights
                weights[cell] = weights.get(cell, 0.0) + weight
            self._open[cell] = False

    def _share(self, shared: Mapping[str, Mapping[str, Any]]) -> None:
        for coefficient, uses in shared.items():
            if coefficient in self.index.variables:
                raise ModelError(f"The shared coefficient {coefficient!r} has a variable's name. Rename it.")
            for name, given in uses.items():
                equation, parts = self._equation(name), self.index.combination(given)
                if stated := [part.term for part in parts if self._fixed[part.term, equation]]:
                    cell = self.cell_name((stated[0], equation))
                    raise ModelError(f"{cell} is both stated and part of the shared {coefficient!r}. Keep one.")
                self._place(equation, [part._replace(coefficient=coefficient) for part in parts])

    def _targets(self, given: Any) -> Iterator[tuple[Group | Cell, Any]]:
        """Each named coefficient or cell that a statement is about, with the value given for it."""
        for name, value in _as_mapping(given).items():
            if isinstance(value, Mapping):
                yield from (((self.index.find(t), self._equation(name)), each) for t, each in value.items())
            elif name in self._named:
                yield self._named[name], value
            else:
                if (
                    (unknowns := [*self._named, *self.basis.parameters])
                    and name.isidentifier()
                    and name not in self.index.variables
                ):
                    raise ModelError(
                        f"Known mentions {name!r}, which is in no equation. The unknowns are: {listed(unknowns)}."
                    )
                term = self.index.find(name)
                fed = {cell for group in self._named.values() for cell in group.weights}
                cells = [(term, equation) for equation in range(len(self.basis.states))]
                yield from ((cell, value) for cell in cells if self._open[cell] or cell in fed)

    def _listed_targets(self, given: Any) -> list[Group | Cell]:
        if isinstance(given, Mapping):
            given = {equation: _as_mapping(terms) for equation, terms in given.items()}
        return [target for target, _ in self._targets(given)]

    def _ban(self, banned: Any) -> None:
        for target in self._listed_targets(banned):
            if isinstance(target, Group) or self.offset[target] or self._feeders(target, self._named.values()):
                name = target.name if isinstance(target, Group) else self.cell_name(target)
                raise ModelError(f"{name} is banned, but Known also gives it a value or a name. Keep one.")
            self._open[target] = False

    @staticmethod
    def _feeders(cell: Cell, groups: Any) -> list[Group]:
        return [group for group in groups if cell in group.weights]

    def _sole_group(self, target: Group | Cell, what: str) -> tuple[Group, float]:
        """The one group behind a target, and its weight there."""
        if isinstance(target, Group):
            return target, 1.0
        feeders = self._feeders(target, self.groups)
        if len(feeders) == 1 and not self.offset[target]:
            return feeders[0], feeders[0].weights[target]
        cause = (
            f"it is made of {', '.join(group.name for group in feeders)}. Say so of those names"
            if feeders
            else "it is fixed, banned or not in that equation's library. Remove one of the statements"
        )
        raise ModelError(f"{self.cell_name(target)} cannot {what}, since {cause}.")

    def _require(self, required: Any) -> None:
        for target in self._listed_targets(required):
            if isinstance(target, Group) or not self.offset[target]:
                self._sole_group(target, "be required")[0].required = True

    def _set_signs(self, signs: Any) -> None:
        for target, given in self._targets(signs):
            sign = sign_given(given)
            if isinstance(target, tuple) and not self._feeders(target, self.groups) and self.offset[target] * sign >= 0:
                continue  # banned, or fixed at a value that agrees
            group, weight = self._sole_group(target, "take that sign")
            if group.sign * sign * weight < 0:
                raise ModelError(f"The signs given make {group.name} both positive and negative. Correct one.")
            group.sign = sign if weight > 0 else -sign

    def _set_priors(self, priors: Any) -> None:
        for target, prior in self._targets(priors):
            group, weight = self._sole_group(target, "take a prior")
            if weight != 1 or group.prior:
                raise ModelError(f"Give {group.name} one prior, under that name.")
            group.set_prior(distributions.encode(prior))


def sign_given(given: Any) -> int:
    """+1 or -1, from a sign as the user wrote it."""
    if not isinstance(given, str | int | float | np.number) or given not in _SIGNS:
        raise ModelError(f'A sign is "+" or "-" (or 1 or -1), not {given!r}.')
    return _SIGNS[given]


def _as_mapping(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else dict.fromkeys(as_list(given or ()))
